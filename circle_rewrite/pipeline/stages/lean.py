"""Writes the file as lean as the flash needs. It comes last, in the place of `Strip`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from circle_rewrite.compression.lean import drop_names, drop_unread_on_micro, share_vectors
from circle_rewrite.ir import Model
from circle_rewrite.pipeline.budget import Budget
from circle_rewrite.pipeline.candidate import Candidate, Choice, Contract, Stage, Trace
from circle_rewrite.pipeline.metrics import Metrics, Platform
from circle_rewrite.pipeline.stages.strip import strip
from circle_rewrite.targets import Target
from circle_rewrite.targets.target import MICRO_RUNTIME

Step = Callable[[Model], None]

_NOTES: dict[Step, str] = {
    drop_names: "for the flash, inner tensors have lost their names",
    drop_unread_on_micro: "for the flash, inner tensors have lost their names, and the biases of "
    "int8 convolutions their scales, which TFLite Micro does not read",
}


def _keep(model: Model) -> None:
    pass


@dataclass(frozen=True, eq=False)
class Lean(Stage):
    contract = Contract.GRAPH

    steps: Sequence[Step]
    """Each does all that the ones before it do."""

    @staticmethod
    def of(target: Target | None, strips: bool) -> "Lean":
        steps: list[Step] = [strip, drop_names] if strips else [_keep, share_vectors, drop_names]
        if target and target.runtime == MICRO_RUNTIME and not target.compiler:
            steps.append(drop_unread_on_micro)
        return Lean(steps)

    def choices(
        self, parent: Candidate, aim: Budget, siblings: Sequence[Candidate]
    ) -> Iterator[Choice]:
        """Steps cost neither time nor RAM, so the first one that fits is the only choice."""

        def fits(step: Step) -> bool:
            platform = replace(parent.metrics.platform, strip=step)
            return platform.file_bytes(parent.model) <= aim.flash

        is_within_reach = parent.metrics.flash <= aim.flash
        yield Choice(next(filter(fits, self.steps)) if is_within_reach else self.steps[-1])

    def run(self, model: Model, parent: Candidate, setting: Step) -> Trace:
        setting(model)
        return Trace(notes=[_NOTES[setting]] if setting in _NOTES else [])

    def metrics(self, model: Model, platform: Platform, trace: Trace) -> Metrics:
        return Metrics(model, replace(platform, strip=None))
