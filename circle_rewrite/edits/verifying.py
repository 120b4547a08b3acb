"""Verification across an edit.

The original's own operators give the answers. It runs on its own inputs, and exposes the tensors
that the edited model starts and ends at. The edited model is fed the former, converted with NumPy
as an app would, and has to reproduce the latter.

At other sizes the original is resized by the interpreter, or runs on each part of a batch. None of
its constants is ever changed, so where the edit had to change some there may be no reference.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from circle_rewrite.edits.apply import apply_edits
from circle_rewrite.edits.cutting import set_ends
from circle_rewrite.edits.in_parts import InParts
from circle_rewrite.edits.liveness import prune
from circle_rewrite.edits.ports import Applied
from circle_rewrite.edits.request import Edits
from circle_rewrite.errors import UsageError
from circle_rewrite.evaluation.entries import Entry, entries
from circle_rewrite.formats import StrPath, load
from circle_rewrite.ir import Array, Graph, Model, Value, hint, is_static
from circle_rewrite.ir.walks import upstream
from circle_rewrite.ops import declare
from circle_rewrite.passes.layout.nchw import TO_NCHW, TO_NHWC
from circle_rewrite.runtime import LiteRT, Outcome, Runtime, Series, Tensors
from circle_rewrite.runtime.base import PLAIN, RunOptions
from circle_rewrite.verification.interface import interface_differences
from circle_rewrite.verification.subject import Subject
from circle_rewrite.verification.verdict import Verification
from circle_rewrite.verification.verifier import Verifier


def verify_edited(
    source: StrPath,
    candidate: StrPath,
    edits: Edits,
    tolerance: float | None = None,
    runtime: Runtime | None = None,
    samples: Sequence[Series] = (),
    sizes_fixed: bool = False,
    **settings: Any,
) -> Verification:
    """Check that `candidate` is `source` with these edits.

    `samples` are inputs for `source`. With `sizes_fixed`, a pass has fixed dynamic sizes too.
    Other keywords are those of Verifier.
    """
    runtime = runtime or LiteRT()
    verifier: Callable[..., Verifier] = partial(Verifier, tolerance=tolerance, **settings)
    if not edits.changes_interface:
        subjects = Subject.of(source, runtime), Subject.of(candidate, runtime)
        return verifier(*subjects, samples=samples, sizes_fixed=sizes_fixed).verify()
    expected = load(source)
    numbers = {graph: number for number, graph in enumerate(expected.graphs)}
    applied = apply_edits(expected, edits)
    actual = load(candidate)
    if problem := next(interface_differences(expected, actual, sizes_fixed), None):
        return Verification("failed", f"the interface is not the one asked for: {problem}")
    graphs = {signature.key: signature.graph for signature in expected.signatures}
    verdicts = []
    for entry in entries(expected):
        graph = expected.main if entry.signature is None else graphs[entry.signature]
        bridge = _Bridge(source, graph, numbers[graph], entry, edits, applied, runtime)
        if sizes_fixed:
            bridge.narrow(next(e for e in entries(actual) if e.signature == entry.signature))
        verdicts.append(bridge.verify(Subject.of(candidate, runtime), verifier, samples))
    worst = max(verdicts, key=lambda v: (v.failed, not v.passed, v.error or 0))
    if worst.passed or not applied.followed:
        return replace(worst, message=f"{worst.message}; compared across the edit")
    takes_samples = not (edits.cuts or edits.io_type or edits.channels_last or edits.rename)
    subjects = Subject.of(expected, runtime), Subject.of(candidate, runtime)
    own = samples if takes_samples else ()
    return _without_reference(verifier(*subjects, samples=own, sizes_fixed=sizes_fixed).verify())


def _without_reference(passes: Verification) -> Verification:
    """The verdict where only the passes could be checked, against the edit alone."""
    if not passes.passed:
        return replace(passes, message=f"compared with the edit alone: {passes.message}")
    message = (
        "nothing confirms the constants that followed the new size: the original states its "
        "former size, and gives other results or none when LiteRT resizes it. The edited model "
        f"runs, and compared with the edit alone, {passes.message}"
    )
    return replace(passes, status="unverified", message=message)


@dataclass
class _Bridge:
    """One way into the edited model. `graph` is its edited graph, and `number` the original's."""

    source: StrPath
    graph: Graph
    number: int
    entry: Entry
    edits: Edits
    applied: Applied
    runtime: Runtime
    _is_narrowed: bool = False

    def narrow(self, actual: Entry) -> None:
        """Run the original only at the sizes that the candidate takes."""
        fed = dict(zip(self.graph.inputs, self.applied.fed[self.graph], strict=True))
        for key, port in self.entry.inputs.items():
            if (shape := actual.inputs[key].shape) is not None and not is_static(port.shape):
                order = TO_NCHW if port in self.applied.transposed else range(len(shape))
                fed[port].shape, fed[port].declared = tuple(shape[axis] for axis in order), None
                self._is_narrowed = True

    def verify(
        self, candidate: Subject, verifier: Callable[..., Verifier], samples: Sequence[Series]
    ) -> Verification:
        """The verdict of the first reference that agrees, or else the worst."""
        verdicts = []
        for runtime, remark in self._references():
            verdict = self._compare(runtime, candidate, verifier, samples)
            verdicts.append(replace(verdict, message=verdict.message + remark))
            if verdict.passed:
                return verdicts[-1]
        return max(verdicts, key=lambda verdict: verdict.failed)

    def _references(self) -> Iterator[tuple[Runtime, str]]:
        """The ways to run the original on the edited model's inputs."""
        if not (self.edits.batch or self.edits.input_shapes):
            yield self.runtime, ""
            return
        original = load(self.source).graphs[self.number]
        twins = {value.position: value for value in original.values()}
        stored, is_fixed = {}, False
        for number, value in enumerate(self.applied.fed[self.graph]):
            old, new = twins[value.position].shape, value.shape
            if not (old and new) or (len(new) == 1 and not self.edits.batch):
                continue
            size, was_fixed = max(hint(old[0]), 1), isinstance(old[0], int)
            if new[0] != size and (was_fixed or isinstance(new[0], int)):
                stored[number] = size
                is_fixed |= was_fixed
        if len(set(stored.values())) == 1:
            sources = map(self.applied.source, self.entry.outputs.values())
            in_parts = InParts(
                runtime=self.runtime,
                size=min(stored.values()),
                batched=list(stored),
                results=[value.shape for value in sources],
                has_state=any(node.has_effects for node in original),
            )
            yield in_parts, "; the original ran on each part of the batch"
        if not (is_fixed and self.edits.batch):
            yield self.runtime, "; LiteRT resized the original"

    def _compare(
        self,
        runtime: Runtime,
        candidate: Subject,
        verifier: Callable[..., Verifier],
        samples: Sequence[Series],
    ) -> Verification:
        original = Subject.of(self._exposing(list(self.entry.outputs.values())), runtime)
        feeder = Subject.of(self._exposing(list(self.entry.inputs.values())), self.runtime)
        adapter = _InterfaceAdapter(
            runtime=self.runtime,
            to_inputs=partial(self._feed, feeder),
            from_outputs=partial(self._back, original),
        )
        # Seen through that runtime, the candidate has the interface of the original.
        adapted, shown = candidate.model.clone(), original.model.main
        adapted.main.inputs, adapted.main.outputs = shown.inputs, shown.outputs
        adapted.signatures = []
        own = self._by_position(samples) if samples else []
        return verifier(
            original, replace(candidate, model=adapted, runtime=adapter), samples=own
        ).verify()

    def _exposing(self, ports: list[Value]) -> Model:
        """The original, with the sources of these ports as its outputs."""
        model, fed = load(self.source), self.applied.fed[self.graph]
        graph = model.graphs[self.number]
        model.set_graphs([graph, *(other for other in model.graphs if other is not graph)])
        twins = {value.position: value for value in graph.values()}
        starts = [twins[value.position] for value in fed]
        is_resized = bool(self.edits.batch or self.edits.input_shapes or self._is_narrowed)
        # The operators before a cut are run too, unless they cannot be.
        follows_custom = any(node.op.is_custom for node in upstream(starts))
        inputs = starts if is_resized or follows_custom else graph.inputs
        set_ends(model, inputs, [twins[self.applied.source(port).position] for port in ports])
        model.signatures = []
        prune(model, graph, keep_state=inputs is not starts)
        for start, value in zip(starts, fed, strict=True) if is_resized else ():
            start.shape, start.declared = value.shape, value.declared or declare(value)
        return model

    def _feed(
        self, feeder: Subject, series: Sequence[Series], delegate: bool
    ) -> list[Series] | str:
        """The edited model's inputs, from the original's."""
        graph = feeder.model.main
        if all(value.is_input for value in graph.outputs):
            places = [graph.inputs.index(value) for value in graph.outputs]
            outcomes: list[Outcome] = [
                [{i: call[place] for i, place in enumerate(places)} for call in each.calls]
                for each in series
            ]
        else:
            outcomes = feeder.run(series, delegate)
        fed = []
        for outcome in outcomes:
            if isinstance(outcome, str):
                return outcome
            calls = [
                {
                    key: self._mapped(call[i], port, graph.outputs[i], port, TO_NHWC)
                    for i, (key, port) in enumerate(self.entry.inputs.items())
                }
                for call in outcome
            ]
            fed.append(Series(self.entry.signature, calls))
        return fed

    def _back(self, original: Subject, call: Tensors) -> Tensors:
        sources = original.model.main.outputs
        return call | {
            i: self._mapped(call[key], port, port, sources[i], TO_NCHW)
            for i, (key, port) in enumerate(self.entry.outputs.items())
        }

    def _mapped(
        self, array: Array, port: Value, given: Value, wanted: Value, perm: Sequence[int]
    ) -> Array:
        if port in self.applied.transposed and array.ndim == len(perm):
            array = np.ascontiguousarray(array.transpose(perm))
        if given.dtype is wanted.dtype:
            return array
        reals = given.quantization.dequantize(array) if given.quantization else array
        return wanted.quantization.quantize(reals, wanted.dtype) if wanted.quantization else reals

    def _by_position(self, samples: Sequence[Series]) -> list[Series]:
        ways = {entry.signature: entry for entry in entries(load(self.source))}
        inputs, found = self._exposing([]).main.inputs, []
        for signature, calls in (s for s in samples if s.signature == self.entry.signature):
            keys = {value.position: key for key, value in ways[signature].inputs.items()}
            order = [keys.get(value.position) for value in inputs]
            if None in order:
                raise UsageError("the samples do not hold the tensors that the model is cut at")
            found.append(Series(None, [dict(enumerate(c[k] for k in order)) for c in calls]))
        return found


@dataclass(frozen=True, kw_only=True)
class _InterfaceAdapter(Runtime):
    """Runs the edited model on the original's inputs, and gives the original's outputs."""

    runtime: Runtime
    to_inputs: Callable[[Sequence[Series], bool], list[Series] | str]
    from_outputs: Callable[[Tensors], Tensors]

    def run(
        self, model: str | bytes, series: Sequence[Series], options: RunOptions = PLAIN
    ) -> list[Outcome]:
        if isinstance(fed := self.to_inputs(series, options.delegate), str):
            return [fed] * len(series)
        return [
            outcome if isinstance(outcome, str) else list(map(self.from_outputs, outcome))
            for outcome in self.runtime.run(model, fed, options)
        ]
