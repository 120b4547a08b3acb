"""Holds a streamed result to its contract: the results of the latest window."""

from dataclasses import replace
from pathlib import Path

from circle_rewrite.pipeline.candidate import Candidate
from circle_rewrite.pipeline.checking import samples_by_position, verify_result
from circle_rewrite.pipeline.options import Options
from circle_rewrite.runtime import LiteRT, Series, Tensors
from circle_rewrite.streaming.verifying import Stream, verify_stream
from circle_rewrite.verification.on_target import Device, device_for, reference_kernels
from circle_rewrite.verification.subject import Subject
from circle_rewrite.verification.verdict import Verification, combined


def verify_streamed(
    result: Candidate, source: Path, written: Path | None, options: Options
) -> tuple[Verification, Verification | None]:
    """The stages up to the model over windows, and then all later ones together against that."""
    verdict, on_target = verify_result(result.windowed, source, None, options)
    if verdict.failed:
        return verdict, on_target
    target = device_for(result.metrics.platform.target, options.timeout, options.runner)
    if isinstance(target, Device) and (options.runner or not result.metrics.blockers):
        found = _on(target, result, written, options)
        if found.status != "unverified":
            own = found if on_target is None else combined([on_target, found])
            return combined([verdict, found]), own
    return combined([verdict, _on_litert(result, written, options)]), on_target


def _on_litert(result: Candidate, written: Path | None, options: Options) -> Verification:
    """On the kernels that the first state is from. Optimized ones may round by a tensor's size."""
    devices = [Device(LiteRT(options.timeout), "LiteRT"), reference_kernels(options.timeout)]
    if result.metrics.platform.memory:
        devices.reverse()
    first = _on(devices[0], result, written, options)
    if first.failed and first.error is not None:
        second = _on(devices[1], result, written, options)
        if second.passed:
            remark = f"{second.message}; on {devices[0].name} they differ by {first.error:.2g}"
            return replace(second, message=f"{remark} of an output's range, as those round by size")
    return first


def _on(device: Device, result: Candidate, written: Path | None, options: Options) -> Verification:
    windowed = Subject.of(result.windowed.model, device.runtime)
    streamed = Subject.of(written or result.model, device.runtime)
    return verify_stream(windowed, streamed, device, options.tolerance, _windows(result, options))


def _windows(result: Candidate, options: Options) -> list[Tensors]:
    series = samples_by_position(options, result.windowed.model)
    return [call for _, calls in series for call in calls]


def long_stream(result: Candidate, options: Options) -> list[Series]:
    """Calls that take every ring round several times."""
    windowed, model = result.windowed.model, result.model
    if len(windowed.main.inputs) != len(model.main.inputs):
        return []
    stream = Stream(windowed, model, _windows(result, options))
    return [Series(None, [stream.frames(hop) for hop in range(stream.hops)])]
