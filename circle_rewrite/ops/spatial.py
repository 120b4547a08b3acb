"""Convolutions, pools and resizing, all on NHWC."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from circle_rewrite.ir import Array, Dim, DType, Inferred, Node, Padding
from circle_rewrite.ops.matmul import is_hybrid, weights_of
from circle_rewrite.ops.registry import FLOAT, REAL, describe
from circle_rewrite.ops.shapes import entries, expect, shape_of
from circle_rewrite.ops.versions import I8, I16, INT8_THEN_INT16, versions


def window_count(size: Dim, span: Dim, stride: int, padding: int) -> Dim:
    """How many positions a window of `span` input elements takes along one axis."""
    expect(stride > 0, "a stride is not positive")
    return (size + stride - (1 if padding == Padding.SAME else span)) // stride


def same_padding(size: int, span: int, stride: int) -> tuple[int, int]:
    """What SAME adds before and after one axis."""
    total = max(0, (-(-size // stride) - 1) * stride + span - size)
    return total // 2, total - total // 2


def spans(node: Node) -> tuple[Any, Any]:
    """The height and width that the window of a convolution or pool covers."""
    if "filter_height" in node.options:
        return node.filter_height, node.filter_width
    _, height, width, _ = shape_of(node.filter, 4)
    return (height - 1) * node.dilation_h_factor + 1, (width - 1) * node.dilation_w_factor + 1


def _windowed_shape(node: Node, channels: Dim) -> Inferred:
    (batch, height, width, _), (span_h, span_w) = shape_of(node.x, 4), spans(node)
    rows = window_count(height, span_h, node.stride_h, node.padding)
    columns = window_count(width, span_w, node.stride_w, node.padding)
    return batch, rows, columns, channels


def _conv_shape(node: Node) -> Inferred:
    channels, (count, _, _, depth) = shape_of(node.x, 4)[3], shape_of(node.filter, 4)
    if isinstance(channels, int) and isinstance(depth, int):
        expect(
            depth and channels % depth == 0, f"a filter of depth {depth} meets {channels} channels"
        )
    return _windowed_shape(node, count)


def _depthwise_shape(node: Node) -> Inferred:
    channels, count = shape_of(node.x, 4)[3], shape_of(node.filter, 4)[3]
    if isinstance(channels, int) and isinstance(count, int):
        expect(channels and count % channels == 0, f"{count} filters meet {channels} channels")
    return _windowed_shape(node, count)


def _taps(node: Node, x: Array, fill: float = 0) -> Iterator[tuple[int, int, Array]]:
    """For each position in the window, the input elements that it meets."""
    span_h, span_w = spans(node)
    if node.padding == Padding.SAME:
        rows = same_padding(x.shape[1], span_h, node.stride_h)
        columns = same_padding(x.shape[2], span_w, node.stride_w)
        x = np.pad(x, [(0, 0), rows, columns, (0, 0)], constant_values=fill)
    windows = np.lib.stride_tricks.sliding_window_view(x, (span_h, span_w), (1, 2))
    dilation_h, dilation_w = (node.options.get(f"dilation_{axis}_factor", 1) for axis in "hw")
    windows = windows[:, :: node.stride_h, :: node.stride_w, :, ::dilation_h, ::dilation_w]
    for row, column in np.ndindex(windows.shape[4:]):
        yield row, column, windows[..., row, column]


def _conv(node: Node, x: Array, weights: Array, bias: Array | None = None) -> Any:
    groups = x.shape[3] // weights.shape[3]
    weights = weights.reshape(groups, -1, *weights.shape[1:]).astype(np.float64)
    total: Any = sum(
        np.einsum("nhwgi,goi->nhwgo", tap.reshape(*tap.shape[:3], groups, -1), weights[:, :, r, c])
        for r, c, tap in _taps(node, x)
    )
    return total.reshape(*total.shape[:3], -1) + (0 if bias is None else bias)


def _depthwise(node: Node, x: Array, weights: Array, bias: Array | None = None) -> Any:
    x = np.repeat(x, weights.shape[3] // x.shape[3], axis=3).astype(np.float64)
    total = sum(tap * weights[0, row, column] for row, column, tap in _taps(node, x))
    return total + (0 if bias is None else bias)


def _per_channel_hybrid(node: Node) -> bool:
    quantization = node.filter.quantization
    return is_hybrid(node) and bool(quantization) and len(quantization.scales) > 1


def _has_bias_type(node: Node) -> bool:
    return node.x.dtype is I16 and bool(node.quantized_bias_type)


def _is_grouped(node: Node) -> bool:
    return bool(node.x.shape) and node.x.shape[3] != node.filter.shape[3]


def _depth_multiplier(node: Node) -> dict[str, Any]:
    multiplier = shape_of(node.filter)[3] // shape_of(node.x)[3]
    return {"depth_multiplier": multiplier} if isinstance(multiplier, int) else {}


describe(
    "CONV_2D",
    "x filter bias?",
    "Conv2DOptions",
    shape=_conv_shape,
    evaluate=_conv,
    types=REAL,
    version=versions(
        {
            _has_bias_type: 8,
            _is_grouped: 6,
            I16: 4,
            weights_of(DType.INT4): 7,
            I8: 3,
            _per_channel_hybrid: 5,
            is_hybrid: 2,
        }
    ),
)
describe(
    "DEPTHWISE_CONV_2D",
    "x filter bias?",
    "DepthwiseConv2DOptions",
    shape=_depthwise_shape,
    evaluate=_depthwise,
    implied_options=_depth_multiplier,
    types=REAL,
    version=versions(
        {
            I16: 5,
            _per_channel_hybrid: 6,
            is_hybrid: 4,
            weights_of(DType.INT4): 7,
            I8: 3,
            lambda n: (n.dilation_h_factor, n.dilation_w_factor) != (1, 1): 2,
        }
    ),
)


def _transpose_conv_shape(node: Node) -> Inferred:
    # The kernel takes the batch from `shape`, and then requires the input to have it.
    batch, height, width, _ = entries(node.shape)
    if isinstance(batch, int) and isinstance(given := shape_of(node.x, 4)[0], int):
        expect(batch == given, f"the result is fixed to a batch of {batch}")
    return batch, height, width, shape_of(node.filter, 4)[0]


describe(
    "TRANSPOSE_CONV",
    "shape filter x bias?",
    "TransposeConvOptions",
    shape=_transpose_conv_shape,
    dtype=lambda node: node.x.dtype,
    types=REAL,
    version=versions(
        {_has_bias_type: 5, lambda node: node.activation: 4, lambda node: node.bias: 3, I8: 2}
    ),
)


def _pool_shape(node: Node) -> Inferred:
    return _windowed_shape(node, shape_of(node.x, 4)[3])


def _max_pool(node: Node, x: Array) -> Any:
    return np.max([tap for _, _, tap in _taps(node, x, -np.inf)], axis=0)


def _average_pool(node: Node, x: Array) -> Any:
    total, count = (sum(tap for _, _, tap in _taps(node, a)) for a in (x, np.ones_like(x)))
    return total / count


_POOLS: dict[str, Any] = {"shape": _pool_shape, "types": REAL, "version": INT8_THEN_INT16}
describe("MAX_POOL_2D", "x", "Pool2DOptions", evaluate=_max_pool, **_POOLS)
describe("AVERAGE_POOL_2D", "x", "Pool2DOptions", evaluate=_average_pool, **_POOLS)
describe("L2_POOL_2D", "x", "Pool2DOptions", shape=_pool_shape, types=FLOAT)


def _resized_shape(node: Node) -> Inferred:
    (batch, _, _, channels), (height, width) = shape_of(node.x, 4), entries(node.size)
    return batch, height, width, channels


describe(
    "RESIZE_BILINEAR",
    "x size",
    "ResizeBilinearOptions",
    shape=_resized_shape,
    types=REAL,
    version=versions({I16: 4, lambda node: node.half_pixel_centers: 3, I8: 2}),
)
describe(
    "RESIZE_NEAREST_NEIGHBOR",
    "x size",
    "ResizeNearestNeighborOptions",
    shape=_resized_shape,
    moves_data=True,
    types=REAL,
    version=versions({I16: 4, lambda n: n.half_pixel_centers or n.align_corners: 3, I8: 2}),
)
