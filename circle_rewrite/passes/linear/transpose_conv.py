"""Crops and paddings around TRANSPOSE_CONV, which exporters use where SAME and VALID do not fit."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from circle_rewrite.ir import Array, DType, Node, Padding, Value, quantized_alike
from circle_rewrite.passes.linear.padding import PADDED
from circle_rewrite.passes.linear.weights import (
    dense_storage,
    own_numbers,
    require_plain_float,
    stored_like,
)
from circle_rewrite.passes.linear.windows import padding_for, transposed_crop
from circle_rewrite.passes.shared.pads import require_zero_fill
from circle_rewrite.passes.shared.parts import part_of
from circle_rewrite.passes.shared.values import static_size
from circle_rewrite.rewrite import (
    ANY,
    ANY_SCALE,
    Builder,
    Pass,
    Var,
    Weights,
    known_shape,
    require,
    static_shape,
)
from circle_rewrite.rewrite.operators import Pack, Slice, StridedSlice, TransposeConv

fuse_slice_with_tconv = Pass(
    "fuse_slice_with_tconv",
    "A crop after TRANSPOSE_CONV, and a PAD before it, go into its padding.",
)

replace_tconv_with_conv = Pass(
    "replace_tconv_with_conv",
    "TRANSPOSE_CONV of stride 1 that keeps the size becomes CONV_2D, whose kernels are faster.",
)

_UINT8_BLOCK = 16
"""LiteRT requantizes this many results at a time, and breaks ties differently in the rest."""

_tconv = TransposeConv(
    Var("shape"), Var("filter"), PADDED | Var("x"), ..., options=ANY, activation=ANY
).node("tconv")


@fuse_slice_with_tconv.rule(
    (Slice | StridedSlice)(_tconv, ..., options=ANY).node("crop"), quantized=ANY_SCALE
)
def crop_after_transpose_conv(
    b: Builder, crop: Node, tconv: Node, x: Value, pad: Node | None, paddings: Array | None
) -> Value:
    """slice(tconv(pad(x))) → tconv(x), if SAME or VALID crops like that, or else slice(tconv(x))"""
    require(quantized_alike(crop.x, crop.output), "the scale changes")
    *sizes, channels = _ranges(crop)
    kernel, strides = static_shape(tconv.filter)[1:3], np.array([tconv.stride_h, tconv.stride_w])
    starts = np.array([size.start for size in sizes]) + transposed_crop(tconv)
    if pad and paddings is not None:
        require_zero_fill(pad)
        is_spatial = not paddings[[0, 3]].any() and paddings.min() >= 0
        require(is_spatial, f"{pad} pads more than the height and the width")
        starts -= paddings[1:3, 0] * strides

    # TRANSPOSE_CONV is the gradient of a convolution from its result to x, and pads as that does.
    counts, wanted = _item_shape(x)[:2], [len(size) for size in sizes]
    padding = padding_for(tconv, wanted, kernel, starts.tolist(), counts)
    if padding is not None:
        weights = _output_channels(b, tconv, channels)
        return _resized(b, tconv, _item_shape(crop.output), x=x, padding=padding, **weights)

    require(pad, "neither SAME nor VALID crops like that")
    full = (np.array(counts) - 1) * strides + kernel
    require(starts.min() >= 0 and all(starts + wanted <= full), "it keeps some of the padding")
    whole = _resized(b, tconv, [*full, _item_shape(crop.x)[2]], x=x, padding=Padding.VALID)
    return b.Slice(whole, [0, *starts, channels.start], [-1, *_item_shape(crop.output)])


_unstrided = TransposeConv(Var("shape"), Weights("w"), Var("x"), ..., padding=ANY, activation=ANY)


@replace_tconv_with_conv.rule(_unstrided.node("tconv"))
def unstrided_transpose_conv(b: Builder, tconv: Node, w: Value, x: Value) -> Value:
    """tconv(x, w) → conv(x, w rotated by 180°), at stride 1 and with the window centred"""
    require_plain_float(tconv)
    count, height, width, _ = static_shape(w)
    is_centred = [2 * crop + 1 for crop in transposed_crop(tconv)] == [height, width]
    require(is_centred, "the window is not centred")
    if height * width > 1:
        require(not dense_storage(w).quantization, f"{w.name!r} is quantized")
        w = stored_like(b, w, own_numbers(w)[:, ::-1, ::-1])
    return b.Conv2D(x, w, tconv.bias or np.zeros(count), activation=tconv.activation)


def _item_shape(images: Value) -> tuple[int, ...]:
    """The height, the width and the channels. Only the batch may be unknown."""
    return tuple(static_size(images, axis) for axis in (1, 2, 3))


def _resized(b: Builder, tconv: Node, item: Sequence[int], **changes: Any) -> Value:
    """The same operator with another height, width and depth of its result."""
    if tconv.output.dtype is DType.UINT8:
        rests = [math.prod(shape) % _UINT8_BLOCK for shape in (item, _item_shape(tconv.output))]
        require(not any(rests), "the uint8 kernel rounds its last few results differently")
    return b.like(tconv, _shape_operand(b, tconv, item), **changes)


def _shape_operand(b: Builder, tconv: Node, item: Sequence[int]) -> Value:
    """For the batch of `tconv`. Keras packs a batch that is not known with three constants."""
    if isinstance(batch := known_shape(tconv.output)[0], int):
        return b.constant([batch, *item])
    pack = tconv.shape.producer
    require(Pack.matches(pack), f"the shape of {tconv} does not come from PACK")
    return b.like(pack, pack.values[0], *map(b.constant, item))


def _ranges(crop: Node) -> list[range]:
    """The rows, columns and channels that a slice keeps."""
    part = part_of(crop.output)
    require(part.is_unstrided and part.shape == crop.output.shape, f"{crop} is no plain crop")
    require(0 not in part.cut_axes, f"{crop} takes a part of the batch")
    return [part.along(axis) for axis in (1, 2, 3)]


def _output_channels(b: Builder, tconv: Node, channels: range) -> dict[str, Value]:
    """The filter and the bias that compute only these channels."""
    if len(channels) == static_shape(tconv.filter)[0]:
        return {}
    require_plain_float(tconv)
    operands = {name: value for name in ("filter", "bias") if (value := getattr(tconv, name))}
    return {name: _rows(b, value, channels) for name, value in operands.items()}


def _rows(b: Builder, value: Value, rows: range) -> Value:
    require(not dense_storage(value).quantization, f"{value.name!r} is quantized")
    return stored_like(b, value, own_numbers(value)[rows.start : rows.stop])
