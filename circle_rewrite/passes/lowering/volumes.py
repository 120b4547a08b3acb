"""Three-dimensional convolutions and pools become two-dimensional ones."""

from typing import Any

import numpy as np

from circle_rewrite.ir import Array, Node, Padding, Value
from circle_rewrite.ops.functions import ACTIVATION_BOUNDS
from circle_rewrite.ops.spatial import same_padding
from circle_rewrite.ops.volumes import dilations_of, strides_of
from circle_rewrite.passes.custom.attributes import attributes, pool_options, tensorflow
from circle_rewrite.passes.lowering import lowering
from circle_rewrite.passes.lowering.arithmetic import between
from circle_rewrite.passes.lowering.merge_axes import sliced, viewed_as
from circle_rewrite.passes.shared.channels import concatenated
from circle_rewrite.passes.shared.values import numbers_of, require_float
from circle_rewrite.rewrite import SAME_SCALE, Builder, require, static_shape
from circle_rewrite.rewrite.operators import Conv3D, Conv3DTranspose

_POOL = {"ksize": [], "strides": [], "padding": "", "data_format": "NDHWC"}


@lowering(Conv3D.any("conv"))
def convolve_stacked_planes(b: Builder, conv: Node) -> Value:
    """conv_3d(x) → conv_2d of the planes that each window covers, stacked as channels"""
    require_float(conv.x)
    batch, depth, height, width, channels = static_shape(conv.x)
    weights, shape = numbers_of(conv.data[1]), static_shape(conv.output)
    strides, gaps = strides_of(conv), dilations_of(conv)
    x = viewed_as(b, conv.x, [batch, depth, height * width, channels])
    if weights.shape[1:3] == (1, 1) and strides[1:] == [1, 1]:  # Depth alone: it is the height.
        options = _options(conv, [strides[0], 1], [gaps[0], 1])
        y = b.Conv2D(x, weights[:, 0].transpose(3, 0, 1, 2), _bias(conv), **options)
        return viewed_as(b, y, shape)
    taps, count = len(weights), shape[1]
    margins = same_padding(depth, (taps - 1) * gaps[0] + 1, strides[0])
    if conv.padding == Padding.SAME and any(margins):
        x = b.Pad(x, [(0, 0), margins, (0, 0), (0, 0)])
    planes = []
    for start in range(0, taps * gaps[0], gaps[0]):
        taken = sliced(b, x, {1: range(start, start + (count - 1) * strides[0] + 1, strides[0])})
        planes.append(viewed_as(b, taken, [batch, count, height * width, channels]))
    stacked = concatenated(b, planes, 3)
    stacked = viewed_as(b, stacked, [batch * count, height, width, taps * channels])
    flat = _side_by_side(weights.transpose(4, 1, 2, 0, 3))
    y = b.Conv2D(stacked, flat, _bias(conv), **_options(conv, strides[1:], gaps[1:]))
    return viewed_as(b, y, shape)


@lowering(Conv3DTranspose.any("conv"))
def spread_stacked_planes(b: Builder, conv: Node) -> Value:
    """conv_3d_transpose(x) → transpose_conv of the planes that reach each one, stacked"""
    require_float(conv.x)
    batch, depth, height, width, channels = static_shape(conv.x)
    weights, shape = numbers_of(conv.data[0]), static_shape(conv.output)
    strides, gaps = strides_of(conv), dilations_of(conv)
    require(gaps[1:] == [1, 1], "TRANSPOSE_CONV has no dilation")
    taps, count = len(weights), shape[1]
    before, _ = same_padding(count, (taps - 1) * gaps[0] + 1, strides[0])
    places = np.arange(count) + (before if conv.padding == Padding.SAME else 0)
    sources, rests = np.divmod(places - gaps[0] * np.arange(taps)[:, None], strides[0])
    # Where no plane lies under a tap, it takes one of zeros.
    sources[(rests != 0) | (sources < 0) | (sources >= depth)] = depth
    x = viewed_as(b, conv.x, [batch, depth, height * width, channels])
    x = b.Pad(x, [(0, 0), (0, 1), (0, 0), (0, 0)])
    planes = concatenated(b, [b.Gather(x, each, axis=1) for each in sources], 3)
    y = b.TransposeConv(
        [batch * count, *shape[2:]],
        _side_by_side(weights.transpose(3, 1, 2, 0, 4)),
        viewed_as(b, planes, [batch * count, height, width, taps * channels]),
        _bias(conv),
        padding=conv.padding,
        stride_h=strides[1],
        stride_w=strides[2],
    )
    if conv.activation:  # Older kernels of TRANSPOSE_CONV ignore a fused one.
        require(conv.activation in ACTIVATION_BOUNDS, "its activation is no clamp")
        y = between(b, y, *ACTIVATION_BOUNDS[conv.activation])
    return viewed_as(b, y, shape)


@lowering(tensorflow("MaxPool3D", "AvgPool3D").any("pool"), quantized=SAME_SCALE)
def pool_planes_then_depth(b: Builder, pool: Node) -> Value:
    """pool_3d(x) → a pool of each plane, and then one along the depth"""
    require(len(pool.inputs) == len(pool.outputs) == 1, "it does not take and give one tensor")
    (x,), settings = pool.operands, attributes(pool, _POOL)
    require(settings["data_format"] == "NDHWC" and x.rank == 5, "its data is not NDHWC")
    is_max = pool.kind.endswith("MaxPool3D")
    require(is_max or x.dtype.is_float, "two averages of integers would round twice")
    pool_2d = b.MaxPool2D if is_max else b.AveragePool2D

    def pooled(x: Value, rows: int, columns: int) -> Value:
        """`rows` and `columns` are axes of the volume."""
        options = pool_options(settings, 5, rows, columns)
        is_idle = all(size == 1 for name, size in options.items() if name != "padding")
        return x if is_idle else pool_2d(x, quantization=x.quantization, **options)

    batch, depth, height, width, channels = static_shape(x)
    y = pooled(viewed_as(b, x, [batch * depth, height, width, channels]), 2, 3)
    _, height, width, _ = static_shape(y)
    y = pooled(viewed_as(b, y, [batch, depth, height * width, channels]), 1, 4)
    return viewed_as(b, y, [batch, static_shape(y)[1], height, width, channels])


def _side_by_side(weights: Array) -> Array:
    """From results, rows, columns, planes and channels to a filter for stacked planes."""
    return weights.reshape(*weights.shape[:3], -1)


def _bias(conv: Node) -> Value | Array:
    return conv.bias or np.zeros(static_shape(conv.output)[4])


def _options(conv: Node, strides: list[int], gaps: list[int]) -> dict[str, Any]:
    return {
        "padding": conv.padding,
        "activation": conv.activation,
        "stride_h": strides[0],
        "stride_w": strides[1],
        "dilation_h_factor": gaps[0],
        "dilation_w_factor": gaps[1],
    }
