"""Finds the input that is an image, and how pixels become its numbers."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from circle_rewrite.edits.io_type import holds_reals
from circle_rewrite.errors import UsageError
from circle_rewrite.evaluation.images import Frame, frame_of
from circle_rewrite.evaluation.scaling import WHITE, PixelScaling
from circle_rewrite.formats.task_metadata import normalization_of
from circle_rewrite.ir import Dim, DType, Model, Value, hint, is_static, marked


class Image(NamedTuple):
    port: Value
    batch: Dim
    frame: Frame


def image_input(model: Model, camera: Sequence[int]) -> Image:
    """Raises UsageError unless exactly one input can take this camera's frames."""
    if model.entry_graphs()[1:]:
        raise UsageError("the model has several signatures: choose the camera's with --signature")
    inputs = list(dict.fromkeys(model.main.inputs))
    found = [image for port in inputs if (image := _as_image(port, camera, not inputs[1:]))]
    if len(found) != 1:
        shown = [image.port for image in found] or inputs
        listed = ", ".join(f"{v.name!r} is {v.dtype} {marked(v.shape or ())}" for v in shown)
        what = "several inputs are images" if found else "no input is an image of a fixed size"
        advice = "" if found else ". --input-shape fixes a size"
        raise UsageError(f"camera needs one image, and {what}: {listed or 'it has none'}{advice}")
    (image,), channels = found, camera[2]
    if channels != image.frame.channels and {channels, image.frame.channels} != {1, 3}:
        raise UsageError(
            f"the input {image.port.name!r} takes {image.frame.channels} channels, "
            f"which cannot be made of the camera's {channels}"
        )
    return image


def _as_image(port: Value, camera: Sequence[int], is_alone: bool) -> Image | None:
    if not (holds_reals(port) and port.shape and is_static(sizes := port.shape[1:])) or 0 in sizes:
        return None
    batch = port.shape[0]
    if len(sizes) == 3 and sizes[2] == camera[2]:
        return Image(port, batch, Frame(*sizes, is_planar=False))
    if len(sizes) == 3 or (is_alone and len(sizes) == 2):
        has_batch = len(sizes) == 3 or batch == 1 or not isinstance(batch, int)
        frame = frame_of((1 if has_batch else hint(batch), *sizes))
        return frame and Image(port, batch if has_batch else 1, frame)
    if is_alone and sizes == (math.prod(camera),):  # A flat input says nothing of its own.
        return Image(port, batch, Frame(camera[0], camera[1], camera[2], is_planar=False))
    return None


def scaling_for(model: Model, image: Image, given: PixelScaling) -> PixelScaling:
    """What the user gave, or else what the file says. Raises UsageError if neither does."""
    port, scales = image.port, image.port.quantization
    stated = normalization_of(model, model.main.inputs.index(port))
    if not given and stated:
        (given := PixelScaling((0, WHITE), *stated)).check()
    if not given and scales:
        low, high = (scales.scale * (n - scales.zero_point) for n in port.dtype.limits)
        if port.dtype is not DType.UINT8:
            raise UsageError(
                "camera needs --pixel-range, or --mean and --std: the input "
                f"{port.name!r} holds numbers from {low:.3g} to {high:.3g}"
            )
        given = PixelScaling((low, high))  # Apps copy pixels into such an input.
    if not given:
        raise UsageError("camera needs --pixel-range, such as 0,1 or -1,1, or --mean and --std")
    if given.channels not in (1, image.frame.channels):
        raise UsageError(
            f"mean and std are for {given.channels} channels, "
            f"and the input {port.name!r} has {image.frame.channels}"
        )
    return given
