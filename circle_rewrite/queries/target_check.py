"""What a target cannot run, and whether optimizing for it would help."""

import os
from contextlib import suppress
from typing import NamedTuple

from circle_rewrite.errors import ModelError, UsageError
from circle_rewrite.formats import StrPath
from circle_rewrite.ir import DType, Model, Node
from circle_rewrite.passes.circle.conversion import convert
from circle_rewrite.pipeline.options import Options
from circle_rewrite.pipeline.run import rewrite_model
from circle_rewrite.rewrite.editor import require_model
from circle_rewrite.targets import Blocker, blockers, load_target

_REALS = {DType.FLOAT32, DType.INT8}


class Finding(NamedTuple):
    """`operator` and `node` are empty for a fault of the whole file."""

    subgraph: int
    operator: str
    node: str
    reason: str
    fixable: bool

    def __str__(self) -> str:
        return str(Blocker(self.subgraph, self.operator, self.node, self.reason))


def check(
    model: Model, target: StrPath | None = None, *, runtime: str | None = None
) -> list[Finding]:
    """Each operator that the target or that TFLite release cannot run. The model is not changed."""
    require_model(model, "check")
    options = Options(target=os.fspath(target) if target else None, runtime=runtime)
    if not (loaded := options.loaded_target()):
        raise UsageError("check needs a target or a runtime")
    if not blockers(model, loaded):
        return []
    # Really lower a copy. A blocker is fixable if none that remains descends from it.
    trial = model.clone()
    found = [(blocker, _sources(blocker.culprit)) for blocker in blockers(trial, loaded)]
    with suppress(ModelError):  # What cannot be converted remains as a blocker.
        convert(trial, "tflite")
    remaining = rewrite_model(trial, options).blockers
    stuck = set().union(*(_sources(blocker.culprit) for blocker in remaining))
    return [
        Finding(
            b.subgraph, b.kind, b.node, b.reason, b not in remaining and stuck.isdisjoint(sources)
        )
        for b, sources in found
    ]


def _sources(node: Node | None) -> set[int]:
    return set(node.origin) if node else set()


def is_cured_by_quantizing(model: Model, target: StrPath) -> bool:
    """Whether the target lacks float operators of the model that it has for integers."""
    loaded = load_target(target)
    culprits = (each.culprit for each in blockers(model, loaded) if each.culprit)
    return any(
        any(value.dtype is DType.FLOAT32 for value in node.outputs)
        and (kernel := loaded.kernels.get(node.kind))
        and {t for rule in kernel.types or () for t in rule.results[0]} & _REALS == {DType.INT8}
        for node in culprits
    )
