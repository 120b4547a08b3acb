"""Runs two models on the same inputs and judges the difference."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from circle_rewrite.evaluation.entries import entries
from circle_rewrite.evaluation.samples import load_samples
from circle_rewrite.evaluation.scaling import PixelScaling
from circle_rewrite.formats import StrPath
from circle_rewrite.formats.metadata import compiled_operators
from circle_rewrite.ir import Model
from circle_rewrite.runtime import InterpreterDied, LiteRT, Series, Tensors
from circle_rewrite.support.limits import DEFAULT_TIMEOUT, check_verification
from circle_rewrite.verification.comparison import (
    Runs,
    differences_by_series,
    has_numbers,
    where_defined,
)
from circle_rewrite.verification.inner import differences, telling_tensor
from circle_rewrite.verification.inputs import in_turn
from circle_rewrite.verification.interface import interface_differences
from circle_rewrite.verification.reference import Reference, add_resized, find_reference
from circle_rewrite.verification.sensitivity import sensitivity_reason
from circle_rewrite.verification.spread import KernelSpread
from circle_rewrite.verification.subject import Subject
from circle_rewrite.verification.verdict import LOOSEST_PASS, Verification


class _Mismatch(Exception):
    def __init__(self, message: str, error: float | None = None) -> None:
        super().__init__(message)
        self.error = error


@dataclass
class Verifier:
    original: Subject
    candidate: Subject
    tolerance: float | None = None
    """For passes that change numerics: the share of its range that any output may move."""
    seed: int = 0
    samples: Sequence[Series] = ()
    sizes_fixed: bool = False
    """Whether the candidate was asked to take only some of the sizes and signatures."""
    tolerance_is_firm: bool = False
    """Whether the user gave it, so that nothing measured on the original may widen it."""
    may_be_resized: bool = False
    """Whether the candidate has to suit an app that resizes static inputs."""
    _remarks: list[str] = field(default_factory=list)
    _error: float = 0.0
    _calls: int = 0

    def verify(self) -> Verification:
        found = self._verdict()
        return replace(found, ran_on=("LiteRT",)) if self._calls else found

    def _verdict(self) -> Verification:
        models = self.original.model, self.candidate.model
        if problem := next(interface_differences(*models, self.sizes_fixed), None):
            return Verification("failed", f"the interfaces differ: {problem}")
        if obstacle := self.original.obstacle or self.candidate.obstacle:
            return Verification("unverified", obstacle)
        if _names(self.original.model) != _names(self.candidate.model):
            self._remarks.append("inputs or outputs have other names")
        try:
            gaps = [gap for reference in self._references() if (gap := self._check(reference))]
        except _Mismatch as mismatch:
            return Verification("failed", str(mismatch), mismatch.error)
        except InterpreterDied as death:
            return Verification("failed", str(death), interpreter_died=True)
        if gaps:
            return Verification("unverified", "; ".join(gaps))
        if self.samples:
            count = sum(len(series.calls) for series in self.samples)
            self._remarks.insert(0, f"{count} of them with the given samples")
        closeness = (
            f"within {self._error:.2g} of each output's range" if self._error else "bit-identical"
        )
        summary = f"results are {closeness} over {self._calls} calls"
        if is_loose := self._error > max(LOOSEST_PASS, self.tolerance or 0):
            summary = (
                f"results differ by {self._error:.2g} of an output's range, which shows nothing"
            )
        message = "; ".join([summary, *dict.fromkeys(self._remarks)])
        return Verification("unverified" if is_loose else "passed", message, self._error)

    def _references(self) -> list[Reference]:
        found = entries(self.original.model)
        twins = {entry.signature: entry for entry in entries(self.candidate.model)}
        if self.sizes_fixed:
            shared = (entry for entry in found if entry.signature in twins)
            found = [entry._replace(inputs=twins[entry.signature].inputs) for entry in shared]
            found = found or list(twins.values())
        if len(found) > 1 and any(n.kind == "ASSIGN_VARIABLE" for n in self.original.model.nodes()):
            found.append(in_turn(found))
        find = partial(find_reference, self.original, seed=self.seed, samples=self.samples)
        # A pass's tolerance is stated for ordinary inputs, and not for those of any scale.
        find = partial(find, any_scale=self.tolerance_is_firm or not self.tolerance)
        return [find(entry, twin=twins.get(entry.signature, entry)) for entry in found]

    def _check(self, reference: Reference) -> str | None:
        """Raise if the results differ. Return why there is no evidence, if there is none."""
        entry = reference.entry
        if not reference.series:
            if reference.crashed:
                raise _Mismatch(f"{reference.problem} on the original")
            return f"LiteRT cannot run {entry.title} of the original: {reference.problem}"
        if compiled := compiled_operators(self.candidate.model):
            return (
                f"the result is compiled for an accelerator ({min(compiled)}), which LiteRT lacks"
            )
        if self.may_be_resized and not reference.silent_outputs():
            add_resized(reference, self.original, self.seed)
        actual = self._run_candidate(reference)
        self._calls += sum(map(len, actual))
        spread = KernelSpread(self.original, reference)
        for key in entry.outputs:
            self._judge(reference, key, actual, spread)
        self._check_default_delegate(reference)
        if reference.crashed:
            self._remarks.append("the original crashes the interpreter on some inputs")
        if entry.is_dynamic and not reference.has_second_size:
            self._remarks.append("the original runs at no second size")
        silent = reference.silent_outputs()
        if len(silent) < len(entry.outputs):
            if silent:
                self._remarks.append(f"{len(silent)} of {len(entry.outputs)} outputs never varied")
            return None
        if self._inner_tensors_agree(reference):
            return None
        return f"every output of {entry.title} stays constant or NaN, which proves nothing"

    def _run_candidate(self, reference: Reference) -> list[list[Tensors]]:
        runs = []
        for number, outcome in enumerate(self.candidate.run(reference.series, reference.delegate)):
            if isinstance(outcome, str) and number in reference.resized:
                self._remarks.append(
                    "the result refuses a size that the original can be resized to"
                )
                outcome = reference.outputs[number]
            if isinstance(outcome, str):
                raise _Mismatch(f"the original runs and the result does not: {outcome}")
            is_extreme = number in reference.extreme
            runs.append(
                where_defined(reference.outputs[number], outcome) if is_extreme else outcome
            )
        if reference.delegate:
            self._remarks.append("run with XNNPACK, since the builtin kernels reject the original")
        return runs

    def _judge(self, reference: Reference, key: Any, actual: Runs, spread: KernelSpread) -> None:
        found = differences_by_series(key, reference.outputs, actual)
        beyond = [number for number, each in enumerate(found) if not each.within(self.tolerance)]
        if beyond:
            if not (reason := self._tolerance_reason(reference, key, actual, spread, beyond)):
                name, worst = reference.entry.outputs[key].name, max(found[n] for n in beyond)
                raise _Mismatch(f"output {name!r} {worst.detail}", worst.error)
            self._remarks.append(reason)
        elif not all(each.within(None) for each in found):
            self._remarks.append(f"numerics change on request, and {self.tolerance:g} is allowed")
        self._error = max(self._error, max(found).error)

    def _tolerance_reason(
        self, reference: Reference, key: Any, actual: Runs, spread: KernelSpread, series: list[int]
    ) -> str | None:
        """What the original itself shows that accounts for a difference beyond the tolerance."""
        if self.tolerance_is_firm:
            return None
        if self.tolerance is not None and (reason := spread.tolerance_reason(key, actual)):
            return reason
        return sensitivity_reason(self.original, reference, key, actual, series)

    def _check_default_delegate(self, reference: Reference) -> None:
        """Most apps get XNNPACK without asking, and it can reject what the builtin kernels take."""
        if reference.delegate:
            return
        once = Series(reference.entry.signature, reference.series[0].calls[:1])
        problem = _problem_with_delegate(self.candidate, once)
        if problem and not _problem_with_delegate(self.original, once):
            raise _Mismatch(f"the original runs with XNNPACK and the result does not: {problem}")

    def _inner_tensors_agree(self, reference: Reference) -> bool:
        """Outputs that saturate show nothing, but the last tensor before them may."""
        if not any(map(has_numbers, (call for run in reference.outputs for call in run))):
            return False
        name = telling_tensor(self.original, self.candidate, reference, self.tolerance)
        if name:
            self._remarks.append(f"the outputs never varied, so tensor {name!r} was compared too")
        return name is not None

    def first_differing_tensor(self) -> str | None:
        """The earliest tensor of the main graph that both models have, with other contents."""
        for reference in self._references():
            found = differences(self.original, self.candidate, reference)
            for name, (_, gap) in found.items():
                if not gap.within(self.tolerance):
                    return name
        return None


def _names(model: Model) -> list[str]:
    return [value.name for value in (*model.main.inputs, *model.main.outputs)]


def _problem_with_delegate(subject: Subject, series: Series) -> str | None:
    try:
        (outcome,) = subject.run([series], delegate=True)
    except InterpreterDied as death:
        return str(death)
    return outcome if isinstance(outcome, str) else None


def verify(
    original: StrPath | Model,
    candidate: StrPath | Model,
    *,
    data: StrPath | None = None,
    pixel_range: Sequence[float] = (),
    mean: Sequence[float] = (),
    std: Sequence[float] = (),
    tolerance: float | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> Verification:
    """Run both models on the same seeded inputs and compare every output.

    Integers must be identical and floats within 1e-4 of the output's range, unless `tolerance`
    gives another share of the range. `timeout` is in seconds for each run of the interpreter.
    `data` adds the user's own samples, whose pixels the next three options scale.
    """
    check_verification(timeout, tolerance)
    runtime = LiteRT(timeout)
    first, second = Subject.of(original, runtime), Subject.of(candidate, runtime)
    (scaling := PixelScaling(pixel_range, mean, std)).check()
    samples = load_samples(os.fspath(data), first.model, scaling=scaling) if data else ()
    return Verifier(
        first, second, tolerance, samples=samples, tolerance_is_firm=tolerance is not None
    ).verify()
