"""What an evaluation found."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from circle_rewrite.evaluation.intervals import Estimate
from circle_rewrite.evaluation.noise import OutputQuality

_WIDEST_SHARE, _WIDEST_DB = 0.05, 3
"""An interval that reaches further from its figure says that the samples are too few."""
_FEWEST_FOR_AN_INTERVAL = 8


class ClassAccuracy(NamedTuple):
    name: str
    samples: int
    scores: list[Estimate]
    """One for each model."""


class ChangedSample(NamedTuple):
    """One that two models put into different classes."""

    number: int
    name: str
    label: int | str | None
    before: int | str
    after: int | str


@dataclass
class Evaluation:
    """Shares go from 0 to 1, and intervals are for 95% confidence."""

    samples: int
    device: str
    metric: str = "accuracy"
    scores: list[Estimate] = field(default_factory=list)
    """One for each model, or none without labels."""
    classes: list[ClassAccuracy] = field(default_factory=list)
    chance: float | None = None
    is_at_chance: bool = False
    """Whether the first model does no better, which means that the samples are wrong for it."""

    change: Estimate | None = None
    """The second model's score less the first's."""
    agreement: float | None = None
    changed: list[ChangedSample] = field(default_factory=list)
    expected_loss: Estimate | None = None
    """The first's probability of its own answer, less its probability of the second's answer."""
    outputs: list[OutputQuality] = field(default_factory=list)

    failures: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def accuracy(self) -> list[float]:
        return [score.value for score in self.scores]

    @property
    def has_too_few_samples(self) -> bool:
        if self.samples < _FEWEST_FOR_AN_INTERVAL:
            return True
        if self.scores and self.metric == "accuracy":
            figure = self.change or self.scores[0]
            return (figure.high - figure.low) / 2 > _WIDEST_SHARE / len(self.scores)
        bounds = (piece.snr_interval for output in self.outputs for piece in output.pieces())
        return any(each and (each[1] - each[0]) / 2 > _WIDEST_DB for each in bounds)

    def shown(self, score: Estimate) -> str:
        form = ".1%" if self.metric == "accuracy" else ".4g"
        return f"{score.value:{form}} ({score.low:{form}} to {score.high:{form}})"

    def lines(self, what: str = "samples") -> Iterator[str]:
        place = f"on {self.samples:,} {what}, on {self.device}"
        if self.scores:
            yield f"{self.metric} {place}: {' -> '.join(map(self.shown, self.scores))}"
        if self.change:
            value, low, high = (100 * each for each in self.change)
            same = "" if self.agreement is None else f"; {self.agreement:.1%} of the answers agree"
            yield f"difference: {value:+.2f} points ({low:+.2f} to {high:+.2f}){same}"
        for output in self.outputs:
            yield f"output {output.name!r} {place}: {output}"
            for part in output.parts:
                yield f"  its part {part.name.removeprefix(output.name)}: {part}"
        if self.has_too_few_samples:
            yield f"warning: {self.samples:,} {what} are too few for a firm figure; give more"
        yield from self.notes

    def as_json(self) -> dict[str, Any]:
        found: dict[str, Any] = {"samples": self.samples, "runtime": self.device}
        found |= {"metric": self.metric, **_scores_as_json(self.scores), "chance": self.chance}
        found["classes"] = [
            {"name": name, "samples": count, **_scores_as_json(scores)}
            for name, count, scores in self.classes
        ]
        if self.outputs:
            found["difference"] = self.change and self.change.value
            found["difference_interval"] = self.change and list(self.change[1:])
            found["agreement"] = self.agreement
            found["changed"] = [sample._asdict() for sample in self.changed]
            found["outputs"] = [output.as_json() for output in self.outputs]
        found["too_few_samples"] = self.has_too_few_samples
        return found | {"failures": self.failures, "notes": self.notes}


def _scores_as_json(scores: list[Estimate]) -> dict[str, Any]:
    return {
        "accuracy": [score.value for score in scores],
        "accuracy_intervals": [[score.low, score.high] for score in scores],
    }
