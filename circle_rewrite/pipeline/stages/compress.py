"""Packs as many filters as the flash needs, and as time and RAM allow."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from circle_rewrite.analysis.memory.decoding import DECODE
from circle_rewrite.compression.packing import Packing, pack_weights, packable_filters
from circle_rewrite.ir import Model
from circle_rewrite.pipeline.budget import Budget, Limit
from circle_rewrite.pipeline.candidate import Candidate, Choice, Contract, Trace
from circle_rewrite.pipeline.metrics import Metrics
from circle_rewrite.pipeline.stages.file_allowance import FileAllowance, Means
from circle_rewrite.pipeline.stages.rewrite import PassStage
from circle_rewrite.rewrite.pricing import RunLimits
from circle_rewrite.support.sizes import format_size
from circle_rewrite.targets.kernel_code import int8_kernels, kernel_bytes
from circle_rewrite.targets.target import CMSIS_NN

_WORTH_A_NEWER_RUNTIME = 0.02
"""Of the file. A few small numbers, as in a filter that only selects, are no reason for int4."""
_INT4_NOTE = "int4 filters need TFLite 2.12 or a TFLite Micro from 2024, and Vela takes none"


@dataclass(frozen=True, eq=False)
class Compress(PassStage):
    """Its setting is a `Packing` for each filter to pack."""

    contract = Contract.TARGET_BITS

    is_planned: bool
    """Whether a memory plan follows."""
    may_decode: bool
    has_resolver: bool
    """Whether a C array follows, whose resolver has smaller kernels for int8 alone."""
    may_round: bool
    """Whether a budget for accuracy lets the results change."""

    def allowances(self, parent: Candidate, aim: Budget) -> list[FileAllowance]:
        """The least code comes first. Empty unless it runs on the target, and is too large."""
        metrics = parent.metrics
        if metrics.blockers or (needed := _file_bytes(parent) - aim.flash) <= 0:
            return []
        target = metrics.platform.target
        lean = int8_kernels(parent.model, target) if self.has_resolver else {}
        layers = lean.keys() & {"CONV_2D", "FULLY_CONNECTED"}
        int4_code = sum(kernel_bytes(kind) - kernel_bytes(lean[kind]) for kind in layers)
        # ESP-NN leaves int4 to the reference kernels, which are far slower than their price.
        has_int4 = not target or CMSIS_NN in target.libraries
        worth = max(int4_code, round(_WORTH_A_NEWER_RUNTIME * metrics.flash))
        choices = [Means(True, False, worth, self.may_round)] if has_int4 else []
        if self.may_decode:
            code = 0 if DECODE in metrics.operators else kernel_bytes(DECODE)
            choices.append(Means(has_int4 and not int4_code, True, code, self.may_round))
        return [FileAllowance(parent, aim, needed, means, self.is_planned) for means in choices]

    def choices(
        self, parent: Candidate, aim: Budget, siblings: Sequence[Candidate]
    ) -> Iterator[Choice]:
        yield Choice(())
        best, chosen = 0, None
        for allowance in self.allowances(parent, aim):
            code = allowance.code_bytes
            if best < allowance.needed and (found := self._chosen(parent, allowance, best + code)):
                best, chosen = found[0] - code, found[1]
        if chosen:
            yield Choice(chosen, set(Limit) - {Limit.ACCURACY}, parent.metrics.instructions)

    def run(self, model: Model, parent: Candidate, setting: Any, stop: int | None = None) -> Trace:
        if not setting:
            return Trace()
        filters, code = packable_filters(model), kernel_bytes(DECODE)
        packed = [each.among(filters) for each in setting]
        notes = [_INT4_NOTE] if any(each.is_int4 for each in packed) else []
        if saved := sum(each.saved_bytes for each in packed if not each.is_int4):
            notes.append(
                f"{'warning: ' if saved < code else ''}packed filters save about "
                f"{format_size(saved)}. The file only runs on a TFLite Micro that has {DECODE}, "
                f"whose code takes about {format_size(code)}"
            )
        packing = replace(self, passes=[pack_weights(setting)])
        return replace(PassStage.run(packing, model, parent, RunLimits(), stop), notes=notes)

    def _chosen(
        self, parent: Candidate, allowance: FileAllowance, least: int
    ) -> tuple[int, tuple[Packing, ...]] | None:
        """Takes the filters that save most for an instruction, if that is more than `least` bytes.

        A placement can exceed its forecast, so the filter that unpacks at the highest load gets
        more parts, or is given up, until the real figures hold.
        """
        filters = packable_filters(parent.model)
        places = {each.readers[0]: place for place, each in enumerate(filters)}
        prices = allowance.prices(filters)
        while True:
            taken = allowance.best_value(prices)
            if (saved := sum(each.saved_bytes for each in taken)) <= least:
                return None
            forms = (Packing(places[e.readers[0]], e.is_int4, e.parts, e.plain_rows) for e in taken)
            chosen = tuple(sorted(forms))
            self.run(trial := parent.model.clone(), parent, chosen)
            if allowance.holds(Metrics(trial, parent.metrics.platform)):
                return saved, chosen
            del prices[worst := max(taken, key=allowance.load)]
            if finer := allowance.fitted(worst, worst.parts + 1 + worst.parts // 2):
                prices[finer] = allowance.price(finer)


def _file_bytes(candidate: Candidate) -> int:
    metrics, platform = candidate.metrics, candidate.metrics.platform
    return platform.planned_file_bytes(candidate.model) if platform.memory else metrics.flash
