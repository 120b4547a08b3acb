"""Convolutions, pools and resizing, all on NHWC."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from circle_rewrite.ir import (
    Array,
    Dim,
    DType,
    Inferred,
    Node,
    Padding,
    Read,
    Reads,
    hint,
    unresized,
)
from circle_rewrite.ops.axes import parallel, parallel_except
from circle_rewrite.ops.bounds import hull
from circle_rewrite.ops.matmul import bias_reads, is_hybrid, weights_of
from circle_rewrite.ops.registry import DESCRIBED, FLOAT, LAYER, REAL, SELECTING, describe
from circle_rewrite.ops.shapes import element_count, entries, expect, shape_of
from circle_rewrite.ops.versions import I8, I16, INT8_THEN_INT16


def window_count(size: Dim, span: Dim, stride: int, padding: int) -> Dim:
    """How many positions a window of `span` input elements takes along one axis."""
    expect(not isinstance(span, int) or span > 0, "the window is empty")
    return (size + stride - (1 if padding == Padding.SAME else span)) // stride


def same_padding(size: int, span: int, stride: int) -> tuple[int, int]:
    """What SAME adds before and after one axis."""
    total = max(0, (-(-size // stride) - 1) * stride + span - size)
    return total // 2, total - total // 2


def spans(node: Node) -> tuple[Any, Any]:
    """The height and width that the window of a convolution or pool covers."""
    if node.op.is_pool:
        return node.filter_height, node.filter_width
    _, height, width, _ = shape_of(node.filter, 4)
    return (height - 1) * node.dilation_h_factor + 1, (width - 1) * node.dilation_w_factor + 1


def window_start(padding: int, size: Dim, span: int, stride: int) -> int | None:
    """How far before the data the first window starts, if that is known before run time."""
    if padding == Padding.VALID or span <= 2:
        return 0
    if isinstance(size, int):
        return same_padding(size, span, stride)[0]
    return (span - 1) // 2 if stride == 1 else None


def window_axes(node: Node) -> list[tuple[Dim, int, int]]:
    """For the height and the width: the input's size, the window's span, and the stride."""
    strides = node.stride_h, node.stride_w
    return list(zip(shape_of(node.x, 4)[1:3], spans(node), strides, strict=True))


def adds_padding(node: Node) -> bool:
    """Whether a window may reach beyond the input."""
    if not node.op.has_window or node.padding != Padding.SAME:
        return False
    return any(
        span > 1 and (not isinstance(size, int) or any(same_padding(size, span, stride)))
        for size, span, stride in window_axes(node)
    )


def _window_reads(node: Node) -> Reads:
    reads = parallel_except(node, {})
    for axis, (size, span, stride) in enumerate(window_axes(node), 1):
        start = window_start(node.padding, size, span, stride)
        reads[0][axis] = Read(axis) if start is None else Read(axis, span, stride, -start)
    if node.kind == "CONV_2D":
        reads[0][3] = Read() if shape_of(node.x)[3] == shape_of(node.filter)[3] else Read(3)
        reads[1] = [parallel(3), Read(), Read(), Read()]
    elif node.kind == "DEPTHWISE_CONV_2D":
        reads[1] = [Read(), Read(), Read(), parallel(3)]
        if (multiplier := shape_of(node.filter)[3] // shape_of(node.x)[3]) != 1:
            is_known = isinstance(multiplier, int) and multiplier
            reads[0][3] = Read(3, 1, repeat=hint(multiplier)) if is_known else Read(3)
    return reads | bias_reads(node)


def _windowed_shape(node: Node, channels: Dim) -> Inferred:
    rows, columns = (window_count(*axis, node.padding) for axis in window_axes(node))
    return shape_of(node.x)[0], rows, columns, channels


def _conv_shape(node: Node) -> Inferred:
    (count, _, _, depth), channels = shape_of(node.filter, 4), shape_of(node.x, 4)[3]
    if isinstance(channels, int) and isinstance(depth, int):
        divides = depth and channels % depth == 0
        expect(divides, f"a filter of depth {depth} meets {channels} channels")
    return _windowed_shape(node, count)


def _depthwise_shape(node: Node) -> Inferred:
    count, channels = shape_of(node.filter, 4)[3], shape_of(node.x, 4)[3]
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
    return bool(is_hybrid(node) and quantization and len(quantization.scales) > 1)


def _has_bias_type(node: Node) -> bool:
    return node.x.dtype is I16 and bool(node.quantized_bias_type)


def _is_grouped(node: Node) -> bool:
    data, weights = node.x.shape, node.filter.shape
    return bool(data and weights and unresized(data[3]) != unresized(weights[3]))


def _depth_multiplier(node: Node) -> dict[str, Any]:
    multiplier = unresized(shape_of(node.filter)[3] // shape_of(node.x)[3])
    return {"depth_multiplier": multiplier} if isinstance(multiplier, int) else {}


_CONVOLUTION: dict[str, Any] = LAYER | {"nhwc_only": True}
describe(
    "CONV_2D",
    "x filter bias?",
    shape=_conv_shape,
    evaluate=_conv,
    reads=_window_reads,
    macs=lambda node: element_count(node.output) * element_count(node.filter, slice(1, 4)),
    version={
        _has_bias_type: 8,
        _is_grouped: 6,
        I16: 4,
        weights_of(DType.INT4): 7,
        I8: 3,
        _per_channel_hybrid: 5,
        is_hybrid: 2,
    },
    **_CONVOLUTION,
)
describe(
    "DEPTHWISE_CONV_2D",
    "x filter bias?",
    shape=_depthwise_shape,
    evaluate=_depthwise,
    reads=_window_reads,
    macs=lambda node: element_count(node.output) * element_count(node.filter, slice(1, 3)),
    implied_options=_depth_multiplier,
    filter_axis=3,
    depthwise=True,
    vector_width=8,
    version={
        I16: 5,
        _per_channel_hybrid: 6,
        is_hybrid: 4,
        weights_of(DType.INT4): 7,
        I8: 3,
        lambda n: (n.dilation_h_factor, n.dilation_w_factor) != (1, 1): 2,
    },
    **_CONVOLUTION,
)


def _transpose_conv_shape(node: Node) -> Inferred:
    # The kernel takes the batch from `shape`, and then requires the input to have it.
    count, (batch, height, width, _) = shape_of(node.filter, 4)[0], entries(node.shape)
    if isinstance(batch, int) and isinstance(given := shape_of(node.x, 4)[0], int):
        expect(batch == given, f"the result is fixed to a batch of {batch}")
    return batch, height, width, count


describe(
    "TRANSPOSE_CONV",
    "shape filter x bias?",
    shape=_transpose_conv_shape,
    macs=lambda node: element_count(node.x) * element_count(node.filter, slice(3)),
    reads=lambda node: parallel_except(node, {1: Read(1), 2: Read(2), 3: Read()}),
    dtype=lambda node: node.x.dtype,
    version={_has_bias_type: 5, lambda node: node.activation: 4, lambda node: node.bias: 3, I8: 2},
    **_CONVOLUTION,
)


def _pool_shape(node: Node) -> Inferred:
    return _windowed_shape(node, shape_of(node.x, 4)[3])


def _max_pool(node: Node, x: Array) -> Any:
    return np.max([tap for _, _, tap in _taps(node, x, -np.inf)], axis=0)


def _average_pool(node: Node, x: Array) -> Any:
    total, count = (sum(tap for _, _, tap in _taps(node, a)) for a in (x, np.ones_like(x)))
    return total / count


def _pool(name: str, **traits: Any) -> None:
    traits |= {"reads": _window_reads, "activates": True, "nhwc_only": True}
    describe(name, "x", "Pool2DOptions", shape=_pool_shape, **traits)


_WITHIN_THE_DATA: dict[str, Any] = {
    "bounds": hull,
    "types": REAL,
    "version": INT8_THEN_INT16,
    **SELECTING,
}
_pool("MAX_POOL_2D", evaluate=_max_pool, exact=True, **_WITHIN_THE_DATA)
_pool("AVERAGE_POOL_2D", evaluate=_average_pool, **_WITHIN_THE_DATA)
_pool("L2_POOL_2D", types=FLOAT)


def _resized_shape(node: Node) -> Inferred:
    (batch, _, _, channels), (height, width) = shape_of(node.x, 4), entries(node.size)
    return batch, height, width, channels


def _resize_reads(node: Node) -> Reads:
    """Kernels round the ratio of the sizes, so only a power of two gives regular positions."""
    reads = {1: Read(1), 2: Read(2)}
    before = int(node.half_pixel_centers and not node.op.moves_data)
    for axis in () if node.align_corners else reads:
        old, new = shape_of(node.x)[axis], shape_of(node.output)[axis]
        if factor := next((n for n in (1, 2, 4, 8, 16) if old * n == new), None):
            reads[axis] = Read(axis, 1 if node.op.moves_data else 2 + before, 1, -before, factor)
    return parallel_except(node, reads)


_resize = partial(describe, shape=_resized_shape, reads=_resize_reads, types=REAL, nhwc_only=True)
_resize(
    "RESIZE_BILINEAR",
    "x size",
    version={I16: 4, lambda node: node.half_pixel_centers: 3, I8: 2},
    **SELECTING,
)
_resize(
    "RESIZE_NEAREST_NEIGHBOR",
    "x size",
    moves_data=True,
    version={I16: 4, lambda n: n.half_pixel_centers or n.align_corners: 3, I8: 2},
)
RESIZES = frozenset(name for name, op in DESCRIBED.items() if op.reads is _resize_reads)
