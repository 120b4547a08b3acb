"""Turns floats into integers, or stores them in fewer bits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, islice

from circle_rewrite.ir import Model
from circle_rewrite.pipeline.budget import Budget, Limit
from circle_rewrite.pipeline.candidate import Candidate, Choice, Contract, Stage, Trace
from circle_rewrite.quantization.judge import Judge
from circle_rewrite.quantization.quantizer import Quantized, Quantizer
from circle_rewrite.quantization.request import Quantizing
from circle_rewrite.rewrite import Pass
from circle_rewrite.rewrite.options import PassOptions
from circle_rewrite.targets import Target


@dataclass
class _Offers:
    """What the quantizer has made of one parent so far, and what it may still make."""

    judge: Judge
    coming: Iterator[Quantized]
    made: list[Quantized] = field(default_factory=list)

    def nearest(self, number: int) -> Quantized:
        self.made += islice(self.coming, max(number + 1 - len(self.made), 0))
        return self.made[: number + 1][-1]


@dataclass(frozen=True, eq=False)
class Quantize(Stage):
    """Its setting is the number of a choice. Each is more precise, and dearer, than the last."""

    request: Quantizing
    options: PassOptions
    target: Target | None
    float_passes: Sequence[Pass]
    io_type: str | None
    _offers: dict[Candidate, _Offers] = field(default_factory=dict)

    contract = Contract.ACCURACY

    def choices(
        self, parent: Candidate, aim: Budget, siblings: Sequence[Candidate]
    ) -> Iterator[Choice]:
        """Only a search shows whether there is another, so none is run before one is wanted."""
        for number in count():
            yield Choice(number, {Limit.ACCURACY})
            if min(len(siblings), len(self._offers[parent].made)) <= number:
                return

    def run(self, model: Model, parent: Candidate, setting: int) -> Trace:
        offers = self._offers[parent] = self._offers.get(parent) or self._begin(parent)
        chosen = offers.nearest(setting)
        vars(model).update(vars(chosen.model.clone()))
        is_idle = not any(rewrite.pass_name == "quantize" for rewrite in chosen.rewrites)
        idle = ["warning: no operator could be quantized"] if is_idle else []
        return Trace(
            rewrites=chosen.rewrites,
            notes=[*chosen.notes, *idle],
            judge=offers.judge,
            worst_layers=chosen.worst_layers,
            objections=chosen.failures,
        )

    def _begin(self, parent: Candidate) -> _Offers:
        judges = (offers.judge for offers in self._offers.values())
        judge = next(judges, None) or Judge(
            parent.as_edited.model, self.request, self.target, self.options.timeout
        )
        settings = self.request, self.target, self.float_passes, self.options, self.io_type
        return _Offers(judge, Quantizer(parent.model, judge, *settings).choices())
