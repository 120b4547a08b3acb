"""Holds each stage of a result to its contract, and gives one verdict for the run."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from circle_rewrite.edits.request import Edits
from circle_rewrite.edits.verifying import verify_edited
from circle_rewrite.evaluation.names import Purpose
from circle_rewrite.evaluation.samples import find_samples, load_samples
from circle_rewrite.formats import load, save
from circle_rewrite.ir import Model
from circle_rewrite.passes.lowering.repairs import copy_handed_on_variables, with_repaired_loops
from circle_rewrite.pipeline.bisection import with_fault
from circle_rewrite.pipeline.candidate import Candidate, Contract
from circle_rewrite.pipeline.options import Options
from circle_rewrite.pipeline.stages.edit import Edit
from circle_rewrite.pipeline.stages.rewrite import PassStage
from circle_rewrite.rewrite import Pass, Phase
from circle_rewrite.runtime import LiteRT, Series
from circle_rewrite.verification.comparison import FLOAT_TOLERANCE
from circle_rewrite.verification.on_target import Device, device_for, reference_kernels
from circle_rewrite.verification.subject import Subject
from circle_rewrite.verification.verdict import Verification, combined, either
from circle_rewrite.verification.verifier import Verifier

_EXACT = (Contract.TARGET_BITS, Contract.BITS)


def verify_result(
    result: Candidate, source: Path, written: Path | None, options: Options
) -> tuple[Verification, Verification | None]:
    """The verdict of the run, and the part of it that the target's own runtime gave.

    `written` is the result's file, if it has one.
    """
    if result.windowed is not result:
        from circle_rewrite.pipeline.checking_stream import verify_streamed

        return verify_streamed(result, source, written, options)
    with TemporaryDirectory() as folder:
        files = {result.lineage[0]: source} | ({result: written} if written else {})
        return _Checker(result, options, files, Path(folder)).verdicts()


def samples_by_position(options: Options, model: Model) -> list[Series]:
    """The user's samples for the main graph, with its inputs by their positions."""
    if not options.verify_data or options.changes_interface or options.quantize:
        return []
    found = []
    for key, calls in load_samples(options.verify_data, model, scaling=options.scaling):
        signature = next((each for each in model.signatures if each.key == key), None)
        if signature and set(signature.inputs.values()) == set(model.main.inputs):
            places = {name: model.main.inputs.index(v) for name, v in signature.inputs.items()}
            found.append(Series(None, [{places[k]: a for k, a in call.items()} for call in calls]))
        elif key is None:
            found.append(Series(None, calls))
    return found


@dataclass
class _Span:
    """Stages in a row that one comparison covers."""

    links: list[Candidate]
    contract: Contract

    @property
    def start(self) -> Candidate:
        assert self.links[0].parent
        return self.links[0].parent

    @property
    def edits(self) -> Edits:
        stage = self.links[0].stage
        return stage.edits if isinstance(stage, Edit) else Edits()

    def fired_passes(self) -> Iterator[Pass]:
        for link in self.links:
            if isinstance(link.stage, PassStage):
                names = {rewrite.pass_name for rewrite in link.trace.rewrites}
                yield from (each for each in link.stage.passes if each.name in names)


def _spans(result: Candidate) -> list[_Span]:
    spans: list[_Span] = []
    for link in result.lineage[1:]:
        assert link.stage
        contract, last = link.stage.contract, spans[-1].contract if spans else None
        if (
            contract is Contract.GRAPH
            or link.is_idle
            or (contract in _EXACT and not link.trace.rewrites)
        ):
            spans[-1].links.append(link)
        elif (last, contract) == (Contract.INTERFACE, Contract.TOLERANCE):
            spans[-1] = _Span([*spans[-1].links, link], contract)
        elif (last, contract) == _EXACT:  # The weaker contract covers both.
            spans[-1].links.append(link)
        else:
            spans.append(_Span([link], contract))
    return spans


@dataclass
class _Checker:
    result: Candidate
    options: Options
    files: dict[Candidate, Path]
    folder: Path

    def __post_init__(self) -> None:
        options = self.options
        self._litert = LiteRT(options.timeout)
        self._target = self.result.metrics.platform.target
        self._device = device_for(self._target, options.timeout, options.runner)
        self._on_target: list[Verification] = []

    def verdicts(self) -> tuple[Verification, Verification | None]:
        found = []
        for verification in self._checks(_spans(self.result)):
            found.append(verification)
            if verification.failed:
                break
        verdict = combined(found)
        if isinstance(self._device, str):
            verdict = replace(verdict, not_run_on=(*verdict.not_run_on, self._device))
        return verdict, combined(self._on_target) if self._on_target else None

    def _checks(self, spans: list[_Span]) -> Iterator[Verification]:
        """The target only runs what follows the last lossy stage, which was lowered for it."""
        keeps_inputs = not self.options.camera  # Samples are then for the camera's stage.
        for span in spans:
            later = spans[spans.index(span) + 1 :]
            if span.contract is Contract.ACCURACY:
                yield self._loss(span)
            elif span.contract is Contract.PIXELS:
                yield self._against_numpy(span.links[0])
                keeps_inputs = True
            elif span.contract in _EXACT:
                check = partial(self._same_bits, span)
                yield with_fault(check(self._file(span.links[-1])), span.links, check)
            else:
                found = self._on_litert(span, self._samples(span) if keeps_inputs else ())
                is_lowered = all(each.contract in _EXACT for each in later)
                yield self._with_target(span, found) if is_lowered and not found.failed else found
                keeps_inputs &= not span.edits.changes_interface

    def _loss(self, span: _Span) -> Verification:
        """The judge has measured it on the samples. Without any, random inputs have to do."""
        said = "the quantization itself changes the results"
        if self.options.calibrate or self.options.data:
            return Verification("measured", said)
        pair = (Subject.of(self._file(each), self._litert) for each in (span.start, span.links[-1]))
        found = Verifier(next(pair), next(pair), sys.float_info.max).verify()
        if not found.passed:
            return replace(found, status="unverified", message=f"once quantized, {found.message}")
        said += f", on random inputs by {found.error:.2g} of an output's range"
        return replace(found, status="measured", message=said)

    def _against_numpy(self, link: Candidate) -> Verification:
        from circle_rewrite.edits.camera.verifying import verify_camera

        assert link.parent
        data, scaling = self.options.verify_data, self.options.scaling
        found = find_samples(data, link.model, Purpose.VERIFICATION, scaling) if data else []
        calls = [call for each in found for call in each.for_inputs(link.model.main.inputs)]
        return verify_camera(
            link.parent.model, link.model, link.twins, scaling, self._litert, calls
        )

    def _on_litert(self, span: _Span, samples: Sequence[Series]) -> Verification:
        options, source = self.options, self._reference(span)
        is_open = not (options.fixed_shapes or span.edits.changes_interface)
        settings: dict[str, Any] = {
            "samples": samples,
            "sizes_fixed": any(link.trace.changes_interface for link in span.links),
            "tolerance_is_firm": options.tolerance is not None or options.exact,
            "may_be_resized": is_open and all(each.allows_resizing for each in span.fired_passes()),
        }

        def check(path: Path) -> Verification:
            tolerance = self._tolerance(span)
            return verify_edited(source, path, span.edits, tolerance, self._litert, **settings)

        def differing_tensor(path: Path) -> str | None:
            if span.edits.changes_interface:
                return None
            first, second = (Subject.of(each, self._litert) for each in (source, path))
            verifier = Verifier(first, second, self._tolerance(span), **settings)
            return verifier.first_differing_tensor()

        found = check(written := self._file(span.links[-1]))
        if found.passed and is_open and not settings["may_be_resized"]:
            # A pass for the stored sizes was asked for, so other numbers elsewhere are no failure.
            settings["may_be_resized"] = True
            if check(written).failed:
                remark = "an app that resizes an input gets other numbers"
                return replace(found, message=f"{found.message}; but {remark}")
        return with_fault(found, span.links, check, differing_tensor)

    def _with_target(self, span: _Span, on_litert: Verification) -> Verification:
        """The file that is written runs there, against the model that the span started from."""
        if not isinstance(device := self._device, Device):
            return on_litert
        skipped = replace(on_litert, not_run_on=(f"{device.name}, which lacks some operators",))
        is_partial = bool(self.result.metrics.blockers) and not self.options.runner
        if is_partial and not (self._target and self._target.falls_back):
            return skipped
        # Across an edit the target cannot run the original, so LiteRT's verdict has to carry.
        is_edited = span.edits.changes_interface
        expected = Subject.of(
            self._file(span.links[-1]) if is_edited else self._reference(span), self._litert
        )
        called = "the edited model" if is_edited or self.options.camera else "the original"
        check = partial(
            device.compare, self._target, expected, tolerance=self._tolerance(span), called=called
        )
        lineage = self.result.lineage
        links = lineage[lineage.index(span.links[0]) :]
        found = with_fault(check(self._file(self.result)), links, check)
        if is_partial and not found.ran_on:
            return skipped
        self._on_target.append(found)
        # The target only runs the main graph, so it cannot stand in for another signature.
        needs_both = is_edited or len(self.result.model.entry_graphs()) > 1
        return combined([on_litert, found]) if needs_both else either(on_litert, found)

    def _same_bits(self, span: _Span, path: Path) -> Verification:
        source, allowed = self._file(span.start), self._rounding(span)
        if isinstance(self._device, Device) and not self.result.metrics.blockers:
            found = self._device.same_bits(source, path, allowed)
            if found.ran_on:  # A board may have no room for the model before it was tiled.
                self._on_target += [found] if path == self._file(self.result) else []
                return found
        found = reference_kernels(self.options.timeout).same_bits(source, path, allowed)
        if found.failed and span.contract is Contract.TARGET_BITS:
            reason = "the tuned operators need a run on TFLite Micro: install tflite-micro"
            return Verification("unverified", reason)
        return found

    def _rounding(self, span: _Span) -> float:
        """Tuning lets the earlier passes go on, and what they do to floats need not keep bits."""
        earlier = {each.name for each in span.fired_passes() if each.phase < Phase.TUNE}
        rewrites = (rewrite for link in span.links for rewrite in link.trace.rewrites)
        if all(each.is_exact or each.pass_name not in earlier for each in rewrites):
            return 0
        has_floats = any(value.dtype.is_float for value in span.start.model.values())
        return self._tolerance(span) or (FLOAT_TOLERANCE if has_floats else 0)

    def _tolerance(self, span: _Span) -> float | None:
        if self.options.tolerance is not None or self.options.exact:
            return self.options.tolerance or 0
        stated = (link.trace.tolerance for link in span.links)
        return max((each for each in stated if each is not None), default=None)

    def _samples(self, span: _Span) -> Sequence[Series]:
        if not (data := self.options.verify_data):
            return ()
        return load_samples(data, load(self._file(span.start)), scaling=self.options.scaling)

    def _reference(self, span: _Span) -> Path:
        """LiteRT itself is wrong on a loop that hands a variable on, so that gets its repair."""
        source = self._file(span.start)
        rules = (each.rule for link in span.links for each in link.trace.rewrites)
        if copy_handed_on_variables.__name__ in rules:
            save(with_repaired_loops(load(source)), source := self.folder / "repaired")
        return source

    def _file(self, candidate: Candidate) -> Path:
        if candidate not in self.files:
            self.files[candidate] = self.folder / str(len(self.files))
            save(candidate.model, self.files[candidate])
        return self.files[candidate]
