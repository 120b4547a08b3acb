"""Compares a result on the target's own runtime with the original."""

import pickle
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from circle_rewrite.analysis.memory.sizes import elements
from circle_rewrite.formats import StrPath
from circle_rewrite.formats.metadata import compiled_operators
from circle_rewrite.ir import Model
from circle_rewrite.runtime import InterpreterDied, LiteRT, Micro, Series, completed
from circle_rewrite.runtime.base import Runtime
from circle_rewrite.runtime.gpu import Gpu
from circle_rewrite.runtime.runner import Runner
from circle_rewrite.targets.checks.vendor_kernels import vendor_kernels
from circle_rewrite.targets.target import GPU_RUNTIME, MICRO_RUNTIME, Target, blockers
from circle_rewrite.verification.comparison import Runs, differences_by_series
from circle_rewrite.verification.inputs import main_entry
from circle_rewrite.verification.reference import Reference, find_reference, main_reference
from circle_rewrite.verification.spread import KernelSpread
from circle_rewrite.verification.subject import Subject
from circle_rewrite.verification.verdict import LOOSEST_PASS, Verification, closeness

RUNTIME_TOLERANCE = 5e-3
"""The share of an output's range by which kernels of two runtimes may differ."""
_MANY_ELEMENTS = 4_000_000


def device_for(target: Target | None, timeout: float, runner: str | None) -> "Device | str | None":
    """Where the result is to be run besides LiteRT, or the name of what is missing and why."""
    if runner:
        return Device(Runner(timeout, command=runner), "the runner")
    if target and target.runtime == MICRO_RUNTIME:
        if find_spec("tflite_micro"):
            return Device(Micro(timeout), "TFLite Micro")
        return "TFLite Micro, as the package tflite-micro is not installed"
    if target and target.runtime == GPU_RUNTIME:
        if Gpu(timeout).is_available():
            return Device(Gpu(timeout), "the GPU accelerator")
        return "the GPU accelerator, which finds no Vulkan driver"
    if target and target.compiler:
        return "the NPU, of which there is none here"
    return f"{target.name} itself, which --runner could start" if target else None


def reference_kernels(timeout: float) -> "Device":
    """Unlike the optimized kernels, they round an element alike wherever it lies in its tensor."""
    return Device(LiteRT(timeout, reference_kernels=True), "LiteRT's reference kernels")


class Device(NamedTuple):
    runtime: Runtime
    name: str

    def compare(
        self,
        target: Target | None,
        original: Subject,
        candidate_path: StrPath,
        tolerance: float | None = None,
        called: str = "the original",
    ) -> Verification:
        """The candidate here, against the original wherever that runs."""
        candidate = Subject.of(candidate_path, self.runtime)
        compiled = compiled_operators(candidate.model)
        if compiled and not isinstance(self.runtime, Runner):
            return Verification("unverified", f"{self.name} here has no NPU to run {min(compiled)}")
        allowed = max(tolerance or 0, RUNTIME_TOLERANCE)
        return self._verdict(_sources(target, original, self), candidate, allowed, called)

    def same_bits(self, before: Path, after: Path, allowed: float = 0) -> Verification:
        """Both models run here, and may not differ at all, or only by this share of a range."""
        first, second = (Subject.of(path, self.runtime) for path in (before, after))
        return self._verdict([first], second, allowed, "the model without tuning and tiles")

    def _verdict(
        self, sources: Iterable[Subject], candidate: Subject, allowed: float, called: str
    ) -> Verification:
        try:
            return self._best_verdict(sources, candidate, allowed, called)
        except InterpreterDied as death:
            return Verification("failed", f"on {self.name}, {death}", interpreter_died=True)

    def _best_verdict(
        self, sources: Iterable[Subject], candidate: Subject, allowed: float, called: str
    ) -> Verification:
        entry = main_entry(candidate.model)
        # Most sources take the same inputs, and the runtime is slow. Pickled, they can be a key.
        run_once = cache(lambda pickled_series: candidate.run(pickle.loads(pickled_series)))
        verdicts, problem = [], ""
        for source in sources:
            reference = find_reference(source, entry, seed=0, at_stored_sizes=True)
            if not reference.series:
                problem = problem or reference.problem
                continue
            if _is_slow_and_stateless(candidate.model):
                reference.series = [Series(None, calls[:1]) for _, calls in reference.series]
                reference.outputs = [outputs[:1] for outputs in reference.outputs]
            outcomes = run_once(pickle.dumps(reference.series))
            if (runs := completed(outcomes)) is None:
                return self._does_not_run(next(each for each in outcomes if isinstance(each, str)))
            is_there = source.runtime is self.runtime
            words = f"on {self.name},", f"{called} {'there' if is_there else 'on LiteRT'}"
            verdicts.append(judged(source, reference, runs, allowed, *words, is_firm=is_there))
            if (verdicts[-1].error or 0) <= allowed:
                break
        if verdicts:
            best = min(verdicts, key=lambda each: (each.failed, each.error))
            return replace(best, ran_on=(self.name,))
        if not (alone := main_reference(candidate)).series:
            return self._does_not_run(alone.problem)
        remark = f"it runs on {self.name}, but the original runs nowhere: {problem:.300}"
        return Verification("unverified", remark)

    def _does_not_run(self, problem: str) -> Verification:
        return Verification("failed", f"{self.name} does not run the result: {problem:.300}")


def judged(
    source: Subject,
    reference: Reference,
    runs: Runs,
    allowed: float,
    whose: str,
    basis: str,
    *,
    is_firm: bool,
    exact_integers: bool = False,
) -> Verification:
    """Of runs on another runtime than LiteRT. `whose` and `basis` name the sides in a message.

    Unless `allowed` is firm, an output may also differ as much as LiteRT's own kernels do.
    """
    spread, error, remarks = KernelSpread(source, reference), 0.0, []
    for key, value in reference.entry.outputs.items():
        found = max(differences_by_series(key, reference.outputs, runs))
        if found.error > (0 if exact_integers and not value.dtype.is_float else allowed):
            if is_firm or not (reason := spread.tolerance_reason(key, runs)):
                detail = f"{whose} output {value.name!r} {found.detail}, against {basis}"
                return Verification("failed", detail, found.error)
            remarks.append(reason)
        error = max(error, found.error)
    if len(reference.silent_outputs()) == len(reference.entry.outputs):
        return Verification("unverified", f"{whose} outputs never vary, which shows nothing", error)
    if error > max(LOOSEST_PASS, allowed):
        summary = f"{whose} results differ by {error:.2g} of an output's range, which shows nothing"
        return Verification("unverified", "; ".join([summary, *remarks]), error)
    summary = f"{whose} results are {closeness(error)} {basis}"
    return Verification("passed", "; ".join([summary, *remarks]), error)


def _is_slow_and_stateless(model: Model) -> bool:
    """The reference kernels take many seconds for a call of such a model, and one call tells."""
    if any(node.has_effects and not node.subgraphs for node in model.nodes()):
        return False
    results = (value for node in model.main for value in node.outputs)
    return sum(map(elements, results)) > _MANY_ELEMENTS


def _sources(target: Target | None, original: Subject, device: Device) -> Iterator[Subject]:
    """The ways to run the original. It is enough to agree with one of them."""
    if any(value.quantization for node in original.model.nodes() for value in node.outputs):
        # Most of these round exactly as TFLite Micro's kernels do. The optimized ones do not.
        yield replace(original, runtime=LiteRT(original.runtime.timeout, reference_kernels=True))
    yield original
    # The wheel has the reference kernels, which also take what only the vendors' get wrong.
    found = blockers(original.model, target) if target else []
    is_wheel = isinstance(device.runtime, Micro)
    if all(is_wheel and b.culprit and b.reason == vendor_kernels(b.culprit) for b in found):
        yield replace(original, runtime=device.runtime)
