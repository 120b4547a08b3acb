"""Finds the rewrite at fault when a check fails, by replaying the stages up to a point."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from circle_rewrite.formats import save
from circle_rewrite.pipeline.candidate import Candidate
from circle_rewrite.pipeline.stages.rewrite import PassStage, Rewrite
from circle_rewrite.rewrite.pricing import RunLimits
from circle_rewrite.targets import blockers
from circle_rewrite.verification.verdict import Fault, Verification

Check = Callable[[Path], Verification]


def with_fault(
    found: Verification,
    links: Sequence[Candidate],
    check: Check,
    differing_tensor: Callable[[Path], str | None] | None = None,
) -> Verification:
    """Adds to a failure the first rewrite of these candidates after which the model fails."""
    if not found.failed or found.interpreter_died:
        return found
    steps = [
        (link, count)
        for link in links
        if isinstance(link.stage, PassStage)
        for count in range(len(link.trace.rewrites) + 1)
    ]
    with TemporaryDirectory() as folder:

        def replayed(step: tuple[Candidate, int]) -> Path:
            # Only LiteRT, which is asked for the tensor, runs a model that is half lowered.
            _replay(*step, path := Path(folder, "model"), lowered=not differing_tensor)
            return path

        place = bisect_left(steps, True, key=lambda step: check(replayed(step)).failed)
        if place == len(steps) or not steps[place][1]:
            return found  # It failed before any rewrite, or no replay does.
        link, count = steps[place]
        culprit = link.trace.rewrites[count - 1]
        tensor = differing_tensor(replayed(steps[place])) if differing_tensor else None
        return replace(found, fault=Fault(culprit.pass_name, culprit.rule, culprit.node, tensor))


def _replay(link: Candidate, count: int, path: Path, lowered: bool) -> None:
    stage, parent = link.stage, link.parent
    assert isinstance(stage, PassStage) and parent
    model, target = parent.model.clone(), stage.context.platform.target
    stage.run(model, parent, link.setting, stop=count)
    if lowered and target and not target.falls_back and blockers(model, target):
        lowerings = [each for each in stage.passes if not each.default]
        Rewrite(lowerings, stage.context).run(model, parent, RunLimits())
    save(model, path)
