"""A PAD before a sliding window becomes that operator's own padding."""

import numpy as np

from circle_rewrite.analysis.ranges import known_bounds
from circle_rewrite.ir import Array, Node, Shape, Value, quantized_alike
from circle_rewrite.ir.dims import only_resizable
from circle_rewrite.ops.spatial import spans
from circle_rewrite.passes.linear.windows import padding_before, padding_for
from circle_rewrite.passes.shared.pads import pad_fill, require_zero_fill
from circle_rewrite.passes.shared.patterns import AnyPad, maybe_reshaped
from circle_rewrite.passes.shared.values import with_unit_axis
from circle_rewrite.rewrite import (
    ANY,
    ANY_SCALE,
    Builder,
    Const,
    Pass,
    Var,
    known_shape,
    require,
    static_shape,
)
from circle_rewrite.rewrite.operators import Conv2D, DepthwiseConv2D, MaxPool2D

fuse_pad_with_conv = Pass(
    "fuse_pad_with_conv", "A PAD that adds what SAME would goes into the convolution."
)
fuse_pad_with_max_pool = Pass(
    "fuse_pad_with_max_pool",
    "A PAD that adds what SAME would, and never wins the maximum, goes into MAX_POOL_2D.",
)

x, paddings = Var("x"), Const("paddings")
PADDED = AnyPad(x, paddings, ...).node("pad").kept()
# Exporters give a one-dimensional convolution its fourth axis at the last moment.
_input = maybe_reshaped(PADDED)


@fuse_pad_with_conv.rule(
    (Conv2D | DepthwiseConv2D)(_input, ..., options=ANY, activation=ANY).node("window"),
    quantized=ANY_SCALE,
)
def pad_into_convolution(b: Builder, window: Node, pad: Node, paddings: Array) -> Value:
    """conv(pad(x), VALID) → conv(x, SAME), if every window stays where it is"""
    require_zero_fill(pad)
    static_shape(window.filter)  # Refuses a window of unknown size.
    return _without_pad(b, window, pad, paddings)


@fuse_pad_with_max_pool.rule(
    MaxPool2D(_input, options=ANY, activation=ANY).node("window"), quantized=ANY_SCALE
)
def pad_into_max_pool(b: Builder, window: Node, pad: Node, x: Value, paddings: Array) -> Value:
    """max_pool(pad(x), VALID) → max_pool(x, SAME), if no element of x is below the padding"""
    fill = pad_fill(pad)
    least = np.array(max(known_bounds(x)[0], np.finfo(np.float32).min))
    if x.quantization:
        least = x.quantization.quantize(least, x.dtype)
    require(fill <= least, "the padding takes part in the maximum, and SAME's does not")
    return _without_pad(b, window, pad, paddings)


def _without_pad(b: Builder, window: Node, pad: Node, paddings: Array) -> Value:
    padded, rank = known_shape(window.x), len(known_shape(pad.x))
    require(paddings.shape == (rank, 2) and paddings.min(initial=0) >= 0, "a padding is negative")
    require(quantized_alike(window.x, pad.x), "the scale changes")
    margins = [
        (0, 0) if axis is None else tuple(paddings[axis].tolist())
        for axis in _source_axes(known_shape(pad.output), padded)
    ]
    is_spatial = margins[0] == margins[3] == (0, 0) and np.sum(margins) == paddings.sum()
    require(is_spatial, f"{pad} pads more than the height and the width")
    shape = [size - sum(margin) for size, margin in zip(padded, margins, strict=True)]
    befores = [own + margins[axis][0] for axis, own in enumerate(padding_before(window), 1)]
    counts = known_shape(window.output)[1:3]
    padding = padding_for(window, shape[1:3], spans(window), befores, counts)
    when = ", at least in a resized image; see --fixed-shapes" if only_resizable(padded) else ""
    require(padding is not None, f"SAME would put the windows elsewhere{when}")
    x = pad.x if window.x is pad.output else with_unit_axis(b, pad.x, tuple(shape))
    return b.like(window, x, padding=padding)


def _source_axes(source: Shape, target: Shape) -> list[int | None]:
    """For a reshape that only adds and drops axes of size 1: where each axis comes from."""
    if source == target:
        return list(range(len(source)))
    kept = [axis for axis, size in enumerate(source) if size != 1]
    is_same = [source[axis] for axis in kept] == [size for size in target if size != 1]
    require(is_same, "the reshape does more than add and drop axes of size 1")
    return [None if size == 1 else kept.pop(0) for size in target]
