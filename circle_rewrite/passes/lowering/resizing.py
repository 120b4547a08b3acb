"""Resizing without a kernel that knows `half_pixel_centers`, or that can shrink."""

from fractions import Fraction

import numpy as np

from circle_rewrite.ir import Array, DType, Node, Padding, Quantization, Value
from circle_rewrite.passes.lowering import lowering
from circle_rewrite.passes.lowering.integers import keep_integers
from circle_rewrite.passes.lowering.merge_axes import accepted, viewed_as
from circle_rewrite.passes.shared.channels import concatenated, zero_bias
from circle_rewrite.rewrite import SAME_SCALE, Builder, require, static_shape
from circle_rewrite.rewrite.operators import ResizeBilinear, ResizeNearestNeighbor

_SYMMETRIC = 1
_MOST_PHASES = 32


def _factors(node: Node) -> list[int]:
    pairs = list(zip(static_shape(node.x)[1:3], static_shape(node.output)[1:3], strict=True))
    require(node.half_pixel_centers and not node.align_corners, "its pixels have no centres")
    are_whole = all(old and new % old == 0 for old, new in pairs)
    require(are_whole, "it does not enlarge by whole factors")
    return [new // old for old, new in pairs]


def _repeated(b: Builder, node: Node) -> Value:
    """The kernel rounds the ratio, and so may take the wrong pixel unless it is a power of two."""
    x, shape = node.x, static_shape(node.output)
    if all(factor.bit_count() == 1 for factor in _factors(node)):
        return b.ResizeNearestNeighbor(x, shape[1:3])
    for axis, factor in enumerate(_factors(node), 1):
        x = b.Gather(x, np.arange(shape[axis]) // factor, axis=axis)
    return x


@lowering(ResizeNearestNeighbor.any("node"), quantized=SAME_SCALE)
def nearest_without_centres(b: Builder, node: Node) -> list[Value]:
    """resize_nearest(x, half_pixel_centers) → resize_nearest(x), which takes the same pixels"""
    return accepted(b, _repeated(b, node))


@lowering(ResizeBilinear.any("node"))
@lowering(ResizeBilinear.any("node"), into=keep_integers, quantized=SAME_SCALE)
def bilinear_by_filter(b: Builder, node: Node) -> list[Value]:
    """resize_bilinear(x, half_pixel_centers) → an average over the repeated pixels"""
    require(node.x.dtype is not DType.UINT8, "uint8 layers take no int8 filter")
    factors, x = _factors(node), _repeated(b, node)
    rows, columns = (
        np.full(n, 2) if n % 2 else np.pad(np.full(n - 1, 2), 1, constant_values=1) for n in factors
    )
    steps = np.outer(rows, columns)[None, :, :, None].repeat(static_shape(x)[3], 3)
    margins = [(0, 0), *((n // 2, n // 2) for n in factors), (0, 0)]
    scale = 1 / (rows.sum() * columns.sum())
    return accepted(b, _averaged(b, b.MirrorPad(x, margins, mode=_SYMMETRIC), steps, scale))


@lowering(ResizeBilinear.any("node"))
@lowering(ResizeBilinear.any("node"), into=keep_integers, quantized=SAME_SCALE)
def shrink_by_phases(b: Builder, node: Node) -> list[Value]:
    """resize_bilinear(x, half_pixel_centers) to a smaller size → for each axis, and each place in
    the ratio's period, a depthwise filter of two taps"""
    require(node.x.dtype is not DType.UINT8, "uint8 layers take no int8 filter")
    require(node.half_pixel_centers and not node.align_corners, "its pixels have no centres")
    (batch, height, width, channels), (_, rows, columns, _) = map(static_shape, (node.x, b.result))
    require(0 < rows <= height and 0 < columns <= width, "it does not shrink")
    x = _shrunk(b, node.x, batch * height, Fraction(height, rows), width * channels)
    return accepted(b, _shrunk(b, x, batch * rows * width, Fraction(width, columns), channels))


def _shrunk(b: Builder, x: Value, size: int, ratio: Fraction, inner: int) -> Value:
    """No result reads beyond its own period, so the periods of all rows can stand in one column."""
    if ratio == 1:
        return x
    period, phases = ratio.as_integer_ratio()
    require(phases <= _MOST_PHASES, "the ratio of its sizes is too irregular")
    x, parts = viewed_as(b, x, [1, size // period, period, inner]), []
    for phase in range(phases):
        first, share = divmod((2 * phase + 1) * period - phases, 2 * phases)
        taps = b.Slice(x, [0, 0, first, 0], [1, size // period, 1 + bool(share), inner])
        if share:
            steps = np.array([2 * phases - share, share])[None, None, :, None].repeat(inner, 3)
            taps = _averaged(b, taps, steps, 1 / (2 * phases))
        parts.append(taps)
    return concatenated(b, parts, 2)


def _averaged(b: Builder, x: Value, steps: Array, scale: float) -> Value:
    """A depthwise filter of `steps * scale`."""
    if x.quantization:
        kernel = b.constant(steps, DType.INT8, Quantization.of(scale))
    else:
        kernel = b.constant(steps * scale)
    bias = zero_bias(x, kernel, steps.shape[3])
    return b.DepthwiseConv2D(x, kernel, bias, padding=Padding.VALID, quantization=x.quantization)
