"""Samples for a model that takes a camera's frames: images of any size, as pixels or scaled."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from circle_rewrite.errors import UsageError
from circle_rewrite.evaluation.images import white_of
from circle_rewrite.evaluation.scaling import WHITE, PixelScaling
from circle_rewrite.evaluation.sources import Inputs, Source, Stack, mapped
from circle_rewrite.ir import Array, DType, Shape, Value, symbol


def resized(images: Array, height: int, width: int) -> Array:
    """Bilinear, between the centres of pixels. The images are NHWC."""
    images = images.astype(np.float64)
    for axis, size in ((1, height), (2, width)):
        old = images.shape[axis]
        places = np.clip((np.arange(size) + 0.5) * old / size - 0.5, 0, old - 1)
        first, second = (images.take(f(places).astype(int), axis) for f in (np.floor, np.ceil))
        images = first + (second - first) * (places % 1).reshape(-1, *[1] * (3 - axis))
    return images


def in_colours(images: Array, channels: int) -> Array:
    if images.shape[-1] == 3 and channels == 1:
        return images @ np.array([[0.299], [0.587], [0.114]])
    return np.broadcast_to(images, (*images.shape[:-1], channels))


def camera_stacks(source: Source, inputs: Inputs) -> list[Stack]:
    """Each image becomes the frame that the camera would have given of it."""
    scaling, plain = source.scaling, replace(source, scaling=PixelScaling())
    position, key = next(
        (position, key)
        for position, (key, value) in enumerate(inputs.items())
        if value.dtype is DType.UINT8 and (value.shape or ())[1:] == tuple(scaling.camera)
    )
    port, stacks, is_planar = inputs[key], None, False
    for shape in _shapes(port.shape or ()):
        with suppress(UsageError):
            stacks = plain.stacks({**inputs, key: Value(port.name, port.dtype, shape)})
            is_planar = shape is not port.shape and shape[1] == 3
            break
    stacks = stacks or plain.stacks(inputs)  # That says what is wrong.
    white = white_of(source.path, (s[position] for each in stacks for s in each.read()), scaling)
    convert = partial(_as_frames, source.path, scaling, white, is_planar)
    return [each._replace(read=partial(mapped, each.read, position, convert)) for each in stacks]


def _shapes(own: Shape) -> Iterator[Shape]:
    batch, height, width = own[0], symbol(), symbol()
    yield own
    yield from ((batch, height, width, channels) for channels in dict.fromkeys((own[3], 3, 1)))
    yield batch, 3, height, width
    yield batch, height, width


def _as_frames(
    place: Path, scaling: PixelScaling, white: int | None, is_planar: bool, images: Array
) -> Array:
    images = images.transpose(0, 2, 3, 1) if is_planar else images.reshape(*images.shape[:3], -1)
    if white:
        pixels = images * (WHITE / white)
    elif scaling and images.dtype != np.int8 and scaling.channels in (1, images.shape[3]):
        black, full = scaling.ends()
        pixels = (images - black) / (full - black) * WHITE
    else:
        raise UsageError(f"{place}: with camera, give these samples as pixels from 0 to 255")
    for axis, size in enumerate(scaling.camera[:2], 1):
        # Repeated pixels shrink back to the image itself.
        if size >= 2 * pixels.shape[axis]:
            pixels = pixels.take((2 * np.arange(size) + 1) * pixels.shape[axis] // (2 * size), axis)
    frames = in_colours(resized(pixels, *scaling.camera[:2]), scaling.camera[2])
    return np.rint(frames).clip(0, WHITE).astype(np.uint8)
