"""Checks a model that takes camera frames against the original, which NumPy feeds.

The two are compared where the new operators end, since integers are rounded at other places there,
and a deep network magnifies one step at its input beyond any useful tolerance. The operators after
that are the original's own.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from circle_rewrite.edits.camera.image import Image, image_input, scaling_for
from circle_rewrite.edits.cutting import ending_at
from circle_rewrite.evaluation.fitting import real_numbers
from circle_rewrite.evaluation.frames import in_colours, resized
from circle_rewrite.evaluation.scaling import WHITE, PixelScaling
from circle_rewrite.ir import Array, Model, Value, hint
from circle_rewrite.passes.shared.values import one_scale, real_numbers_of
from circle_rewrite.runtime import RunError, Runtime
from circle_rewrite.verification.inputs import GENTLER_STYLES, draw, main_entry
from circle_rewrite.verification.subject import Subject
from circle_rewrite.verification.verdict import Verification

_FLOAT_LEVELS, _INTEGER_LEVELS, _STEPS = 0.05, 1.1, 1.51
_POSITION_BITS = 10
"""Integer kernels hold the ratio of two sizes with so many bits of fraction."""


def verify_camera(
    original: Model,
    edited: Model,
    twins: Mapping[Any, Any],
    given: PixelScaling,
    runtime: Runtime,
    samples: Sequence[Sequence[Array]] = (),
) -> Verification:
    """`twins` has what the original's nodes were cloned to. `samples` are the edited model's."""
    image = image_input(original, given.camera)
    scaling, position = scaling_for(original, image, given), original.main.inputs.index(image.port)
    calls = [*_random_calls(edited, position), *samples]
    fed = [list(call) for call in calls]
    for call in fed:
        call[position] = _preprocessed(call[position], image, scaling)
    seam = _seam(original, edited, twins)

    def outputs(model: Model, inputs: Sequence[Sequence[Array]]) -> list[list[Array]]:
        if (subject := Subject.of(model, runtime)).obstacle:
            raise RunError(subject.obstacle)
        return runtime.outputs(subject.content, inputs)

    if not seam:
        return Verification("unverified", "nothing reads the image")
    try:
        wanted = outputs(ending_at(original, list(seam)), fed)
    except RunError as error:
        return Verification("unverified", f"LiteRT cannot run the original: {error}")
    try:
        got = outputs(ending_at(edited, list(seam.values())), calls)
    except RunError as error:
        return Verification("failed", f"the camera's operators do not run: {error}")
    gain = float(np.abs(np.subtract(*scaling.ends())).max()) / WHITE
    steps = 0.0
    for fed_frames, expected, actual in zip(calls, wanted, got, strict=True):
        for value, first, second in zip(seam, expected, actual, strict=True):
            gap = np.abs(real_numbers(first, value) - real_numbers(second, value)).max()
            if not gap <= (most := _allowed(value, image, fed_frames[position], gain)):
                message = f"{value.name!r} is {gap:.3g} from what NumPy makes of the camera's frame"
                return Verification("failed", f"{message}, where {most:.3g} is allowed")
            steps = max(steps, gap / value.quantization.scale if value.quantization else 0)
    message = f"over {len(calls)} frames, the camera's operators give what NumPy does"
    message += f" within {round(steps)} step{'s' * (round(steps) > 1)}" if steps else ""
    with suppress(RunError):  # The rest may have operators that only the firmware has.
        if gap := _largest_share(outputs(original, fed), outputs(edited, calls)):
            message += f", which moves the outputs by up to {gap:.2g} of their range"
    return Verification("passed", message, ran_on=("LiteRT",))


def _random_calls(model: Model, position: int) -> Iterator[list[Array]]:
    """Noise shows a misplaced pixel, and smooth waves show a wrong level."""
    call = list(draw(main_entry(model), GENTLER_STYLES[0], seed=0).calls[0].values())
    rng = np.random.default_rng(0)
    batch, height, width, channels = shape = call[position].shape
    for number in range(8):
        if number % 2:
            frames = np.asarray(rng.integers(0, WHITE + 1, shape))
        else:
            coarse = rng.uniform(-WHITE / 4, WHITE * 5 / 4, (batch, 3, 4, channels))
            frames = np.rint(resized(coarse, height, width)).clip(0, WHITE)
        yield [*call[:position], frames.astype(np.uint8), *call[position + 1 :]]


def _preprocessed(frames: Array, image: Image, scaling: PixelScaling) -> Array:
    """What an app did for the original."""
    port, frame = image.port, image.frame
    reals = scaling.applied(in_colours(resized(frames, frame.height, frame.width), frame.channels))
    reals = reals.transpose(0, 3, 1, 2) if frame.is_planar else reals
    reals = np.ascontiguousarray(reals).reshape(-1, *map(hint, (port.shape or ())[1:]))
    return port.quantization.quantize(reals, port.dtype) if port.quantization else reals


def _seam(original: Model, edited: Model, twins: Mapping[Any, Any]) -> dict[Value, Value]:
    """The tensors that new operators give to the original's, by those that they stand for."""
    kept = {twins[node]: node for node in original.main if twins[node].graph}
    others = {None, *(twins[value] for value in original.main.inputs)}
    pairs = list(zip(original.main.outputs, edited.main.outputs, strict=True))
    for twin, node in kept.items():
        pairs += zip(node.operands, twin.operands, strict=True)
    return {
        old: new
        for old, new in pairs
        if (new.producer not in kept if new.producer else new.is_input and new not in others)
    }


def _allowed(value: Value, image: Image, frames: Array, gain: float) -> float:
    """How far rounding can take the value's real numbers. `gain` is what one level stands for."""
    if not (own := value.quantization):
        return _FLOAT_LEVELS * gain
    levels = 0.0
    for axis, size in enumerate(image.frame[:2], 1):
        if size != frames.shape[axis]:
            slope = np.abs(np.diff(frames.astype(int), axis=axis)).max(initial=0)
            levels += _INTEGER_LEVELS + slope * (size + 2) / 2 ** (_POSITION_BITS + 1)
    if not (layer := value.producer) or not layer.op.is_layer:
        return levels * gain + _STEPS * own.scale
    weights = np.abs(real_numbers_of(layer.filter))
    weights = np.moveaxis(weights, layer.op.filter_axis, 0)
    reach = float(weights.reshape(len(weights), -1).sum(1).max())
    return reach * (levels * gain + _STEPS * one_scale(layer.x).scale) + _STEPS * own.scale


def _largest_share(wanted: list[list[Array]], got: list[list[Array]]) -> float:
    shares = [0.0]
    for first, second in zip(zip(*wanted, strict=True), zip(*got, strict=True), strict=True):
        if first[0].dtype.kind in "fiu" and [a.shape for a in first] == [a.shape for a in second]:
            a, b = (np.concatenate(each, None).astype(float) for each in (first, second))
            if a.size and (extent := np.ptp([a, b])):
                shares.append(float(np.abs(a - b).max() / extent))
    return max(shares)
