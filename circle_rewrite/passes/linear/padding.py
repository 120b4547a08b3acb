"""A PAD in front of a sliding window becomes that operator's own padding."""

from collections.abc import Sequence

import numpy as np

from circle_rewrite.ir import Array, Dim, Node, Padding, Shape, Value, same_quantization
from circle_rewrite.ops import constant
from circle_rewrite.ops.spatial import same_padding, spans, window_count
from circle_rewrite.passes.linear.activations import known_bounds
from circle_rewrite.passes.linear.affine import RESHAPING
from circle_rewrite.rewrite import (
    ANY,
    ANY_SCALE,
    Builder,
    Const,
    Pass,
    Pattern,
    Phase,
    Var,
    known_shape,
    refuse,
    require,
    static_shape,
)
from circle_rewrite.rewrite.operators import Conv2D, DepthwiseConv2D, MaxPool2D, Pad, PadV2

fuse_pad_with_conv = Pass(
    "fuse_pad_with_conv", "A PAD that adds what SAME would goes into the convolution.", Phase.FUSE
)
fuse_pad_with_max_pool = Pass(
    "fuse_pad_with_max_pool",
    "A PAD that adds what SAME would, and never wins the maximum, goes into MAX_POOL_2D.",
    Phase.FUSE,
)

x, paddings = Var("x"), Const("paddings")
PADDED = (Pad | PadV2)(x, paddings, ...).node("pad")


def maybe_reshaped(pattern: Pattern) -> Pattern:
    """Exporters give a one-dimensional convolution its fourth axis at the last moment."""
    return pattern | RESHAPING(pattern, ..., options=ANY)


_input = maybe_reshaped(PADDED.kept())


@fuse_pad_with_conv.rule(
    (Conv2D | DepthwiseConv2D)(_input, ..., options=ANY, activation=ANY).node("window"),
    quantized=ANY_SCALE,
)
def pad_into_convolution(b: Builder, window: Node, pad: Node, paddings: Array) -> Value:
    """conv(pad(x), VALID) → conv(x, SAME), if every window stays where it is"""
    require_zero_fill(pad)
    static_shape(window.filter)
    return _without_pad(b, window, pad, paddings)


@fuse_pad_with_max_pool.rule(
    MaxPool2D(_input, options=ANY, activation=ANY).node("window"), quantized=ANY_SCALE
)
def pad_into_max_pool(b: Builder, window: Node, pad: Node, x: Value, paddings: Array) -> Value:
    """max_pool(pad(x), VALID) → max_pool(x, SAME), if no element of x is below the padding"""
    fill = _fill(pad)
    least = np.array(max(known_bounds(x)[0], np.finfo(np.float32).min))
    if x.quantization:
        with np.errstate(all="ignore"):
            least = x.quantization.quantize(least, x.dtype)
    require(fill <= least, "the padding takes part in the maximum, and SAME's does not")
    return _without_pad(b, window, pad, paddings)


def _fill(pad: Node) -> float:
    """The stored number that is padded with."""
    quantization = pad.x.quantization
    for value in (*pad.data, pad.output):
        require(same_quantization(value.quantization, quantization), f"{pad} changes the scale")
    require(not quantization or quantization.per_tensor, f"{pad} does not have one scale")
    if len(pad.data) == 1:
        return quantization.zero_point if quantization else 0
    fill = constant(pad.value)
    if fill is None or fill.size != 1:
        refuse(f"{pad} does not pad with a constant")
    return float(fill.item())


def require_zero_fill(pad: Node) -> None:
    fill, quantization = _fill(pad), pad.x.quantization
    require(fill == (quantization.zero_point if quantization else 0), f"{pad} does not add zeros")


def _without_pad(b: Builder, window: Node, pad: Node, paddings: Array) -> Value:
    padded, rank = known_shape(window.x), len(known_shape(pad.x))
    require(paddings.shape == (rank, 2) and paddings.min(initial=0) >= 0, "a padding is negative")
    require(same_quantization(window.x.quantization, pad.x.quantization), "the scale changes")
    margins = [
        (0, 0) if axis is None else tuple(paddings[axis].tolist())
        for axis in source_axes(known_shape(pad.output), padded)
    ]
    is_spatial = margins[0] == margins[3] == (0, 0) and np.sum(margins) == paddings.sum()
    require(is_spatial, f"{pad} pads more than the height and the width")
    shape = [size - sum(margin) for size, margin in zip(padded, margins, strict=True)]
    befores = [
        own + margin[0] for own, margin in zip(padding_before(window), margins[1:3], strict=True)
    ]
    padding = padding_for(
        window, shape[1:3], spans(window), befores, known_shape(window.output)[1:3]
    )
    require(padding is not None, "SAME would put the windows elsewhere")
    return b.like(
        window, pad.x if window.x is pad.output else b.reshape(pad.x, shape), padding=padding
    )


def source_axes(source: Shape, target: Shape) -> list[int | None]:
    """For a reshape that only adds and drops axes of size 1: where each axis comes from."""
    if source == target:
        return list(range(len(source)))
    kept = [axis for axis, size in enumerate(source) if size != 1]
    is_same = [source[axis] for axis in kept] == [size for size in target if size != 1]
    require(is_same, "the reshape does more than add and drop axes of size 1")
    return [None if size == 1 else kept.pop(0) for size in target]


def window_start(padding: int, size: Dim, span: int, stride: int) -> int | None:
    """How far in front of the data the first window starts, if that is known before run time."""
    if padding == Padding.VALID or span <= 2:
        return 0
    if isinstance(size, int):
        return same_padding(size, span, stride)[0]
    return (span - 1) // 2 if stride == 1 else None


def padding_before(window: Node) -> list[int]:
    """What a convolution or pool adds above and to the left of its input."""
    axes = zip(known_shape(window.x)[1:3], spans(window), _strides(window), strict=True)
    befores = [window_start(window.padding, *axis) for axis in axes]
    require(None not in befores, f"the padding of {window} is not known before run time")
    return [before or 0 for before in befores]


def padding_for(
    window: Node,
    sizes: Sequence[Dim],
    extents: Sequence[int],
    befores: Sequence[int],
    counts: Sequence[Dim],
) -> Padding | None:
    """The padding with which windows start `befores` in front of the data, and number `counts`."""
    axes = list(zip(sizes, extents, _strides(window), strict=True))
    for padding in (Padding.VALID, Padding.SAME):
        starts = [window_start(padding, *axis) for axis in axes]
        found = [window_count(*axis, padding) for axis in axes]
        if starts == list(befores) and found == list(counts):
            return padding
    return None


def _strides(window: Node) -> tuple[int, int]:
    return window.stride_h, window.stride_w
