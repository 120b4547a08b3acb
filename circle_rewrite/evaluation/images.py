"""Image files and arrays of pixels, as a model's input takes them."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from circle_rewrite.errors import UsageError
from circle_rewrite.evaluation.scaling import WHITE, PixelScaling
from circle_rewrite.ir import Array, DType, Value, hint

IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
_WHITE_OF_16_BITS = 65535
_OVERSHOOT = 0.25
"""Resampling may leave numbers this share of the range beyond black and white."""


class Frame(NamedTuple):
    height: int
    width: int
    channels: int
    is_planar: bool


def frame_of(shape: tuple[int, ...]) -> Frame | None:
    if len(shape) == 4 and shape[3] in (1, 3):
        return Frame(*shape[1:], is_planar=False)
    if len(shape) == 4 and shape[1] in (1, 3):
        return Frame(shape[2], shape[3], shape[1], is_planar=True)
    if len(shape) == 3 and (shape[0] == 1 or shape[2] in (1, 3)):
        return Frame(*((*shape[1:], 1) if shape[0] == 1 else shape), is_planar=False)
    return None


def read_image(file: Path, value: Value, scaling: PixelScaling) -> Array:
    """Upright, as RGB or grey, and stretched to the input's size. Without scaling it is uint8."""
    try:
        from PIL import Image, ImageOps
    except ImportError as error:
        raise UsageError("images need Pillow: pip install 'circle-rewrite[images]'") from error
    shape = tuple(map(hint, value.shape or ()))
    if not (frame := frame_of(shape)):
        raise UsageError(f"{file}: the input {value.name!r} of shape {list(shape)} is no image")
    try:
        with Image.open(file) as image:
            upright = ImageOps.exif_transpose(image)
            # Pillow's conversion of 16-bit grey to 8 bits clips, and does not scale.
            is_deep = upright.mode.startswith("I")
            upright = upright.convert("F" if is_deep else "RGB" if frame.channels == 3 else "L")
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise UsageError(f"{file}: it cannot be read as an image: {error}") from error
    pixels = np.atleast_3d(np.asarray(upright.resize((frame.width, frame.height))))
    if is_deep:
        pixels = (pixels * (WHITE / _WHITE_OF_16_BITS)).clip(0, WHITE)
    pixels = np.broadcast_to(pixels, frame[:3])
    pixels = pixels.transpose(2, 0, 1) if frame.is_planar else pixels
    pixels = np.broadcast_to(pixels if len(shape) == 4 else pixels.reshape(shape), shape)
    return scaled(pixels, scaling, WHITE) if scaling else np.rint(pixels).astype(np.uint8)


def scaled(pixels: Array, scaling: PixelScaling, white: int) -> Array:
    if scaling.channels == 1:
        return scaling.applied(pixels, white)
    axes = [axis for axis in (-1, -3) if pixels.shape[axis:][:1] == (scaling.channels,)]
    if not axes:
        count, shape = scaling.channels, list(pixels.shape)
        raise UsageError(f"mean and std are for {count} channels, and a sample has shape {shape}")
    return np.moveaxis(scaling.applied(np.moveaxis(pixels, axes[0], -1), white), -1, axes[0])


def as_taken(array: Array, value: Value, scaling: PixelScaling) -> Array:
    """Scaled pixels are raw ones again for an input that holds only those, as `camera` makes it."""
    scales = value.quantization
    is_raw = not scales or (scales.per_tensor and (scales.scale, scales.zero_point) == (1, 0))
    if not (scaling and value.dtype is DType.UINT8 and is_raw and array.dtype.kind == "f"):
        return array
    black, white = np.broadcast_arrays(*scaling.ends())
    ends = np.concatenate([black, white])
    if ends.min() >= 0 and ends.max() <= WHITE and np.ptp(ends) > WHITE / 16:
        return array  # They are pixels themselves, if perhaps inverted.
    undoing = PixelScaling(mean=black.tolist(), std=((white - black) / WHITE).tolist())
    return np.rint(scaled(array, undoing, WHITE)).clip(0, WHITE)


def white_of(place: Path, arrays: Iterable[Array], scaling: PixelScaling) -> int | None:
    """What stands for white in these arrays, or None if they hold the model's numbers already."""
    low, high, is_whole = np.inf, -np.inf, True
    for array in arrays:
        if array.dtype.kind == "u" and array.itemsize <= 2:
            return int(np.iinfo(array.dtype).max)
        if array.dtype.kind not in "fiu" or array.dtype == np.int8 or not array.size:
            return None
        low, high = min(low, float(array.min())), max(high, float(array.max()))
        is_whole = is_whole and not np.any(array % 1)

    def lie_within(ends: Iterable[float]) -> bool:
        first, *_, last = sorted(ends)
        slack = _OVERSHOOT * (last - first)
        return bool(first - slack <= low and high <= last + slack)

    ends = np.concatenate(scaling.ends())
    is_scaled = lie_within(ends.tolist())
    # Scaled pixels would not all keep to one half of the model's range.
    if low >= 0 and high <= 1 and not is_whole and (np.ptp(ends) >= 2 or not is_scaled):
        return 1
    if is_scaled and not (is_whole and low >= 0 and high > 1):
        return None
    if lie_within((0, WHITE)) and high > WHITE / 16:
        return WHITE
    if is_scaled or not np.isfinite([low, high]).all():
        return None
    raise UsageError(
        f"{place}: numbers from {low:.3g} to {high:.3g} are neither pixels from 0 to 255 nor "
        "within the range that --pixel-range, --mean and --std give"
    )
