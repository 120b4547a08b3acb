"""Resizing by whole factors, for a kernel that does not know `half_pixel_centers`."""

import numpy as np

from circle_rewrite.ir import DType, Node, Padding, Quantization, Value
from circle_rewrite.passes.lowering import lowering
from circle_rewrite.passes.lowering.integers import keep_integers
from circle_rewrite.passes.lowering.merge_axes import accepted
from circle_rewrite.passes.shared.channels import zero_bias
from circle_rewrite.rewrite import SAME_SCALE, Builder, require, static_shape
from circle_rewrite.rewrite.operators import ResizeBilinear, ResizeNearestNeighbor

_SYMMETRIC = 1


def _factors(node: Node) -> list[int]:
    pairs = list(zip(static_shape(node.x)[1:3], static_shape(node.output)[1:3], strict=True))
    require(node.half_pixel_centers and not node.align_corners, "its pixels have no centres")
    require(
        all(old and new % old == 0 for old, new in pairs), "it does not enlarge by whole factors"
    )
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
    kernel = (
        b.constant(steps, DType.INT8, Quantization.of(scale))
        if x.quantization
        else b.constant(steps * scale)
    )
    padded, bias = b.MirrorPad(x, margins, mode=_SYMMETRIC), zero_bias(x, kernel, steps.shape[3])
    return accepted(
        b,
        b.DepthwiseConv2D(padded, kernel, bias, padding=Padding.VALID, quantization=x.quantization),
    )
