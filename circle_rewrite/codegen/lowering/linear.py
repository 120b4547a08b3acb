"""Convolutions, dense layers and matrix products."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from circle_rewrite.codegen.layers import Convolution, Depthwise, Filter, MatrixProduct
from circle_rewrite.codegen.lowering import moves
from circle_rewrite.codegen.lowering.context import Deferred, Lowering, known, require, sizes
from circle_rewrite.codegen.lowering.scales import (
    channel_scales,
    limits,
    requantization,
    require_types,
    scale,
    zero,
)
from circle_rewrite.codegen.lowering.windows import Window, windows_of
from circle_rewrite.codegen.rows import Access, Tensor
from circle_rewrite.ir import Array, DType, Node, Padding
from circle_rewrite.ops import constant
from circle_rewrite.ops.registry import TYPE_CODES
from circle_rewrite.ops.spatial import same_padding

_NUMBERS = (DType.FLOAT32, DType.INT8, DType.INT16)
_LONG_ROW = 64
_THIN = 8
"""A signal of fewer channels has rows too short for an inner loop."""


def convolution(lowering: Lowering, node: Node) -> None:
    weights, is_depthwise = known(node.filter, "filter"), node.kind == "DEPTHWISE_CONV_2D"
    arithmetic = _arithmetic(node, axis=3 if is_depthwise else 0)
    source, amounts = lowering.padded.get(node.x, (node.x, np.zeros((4, 2), int)))
    down, across = (
        window._replace(size=window.size - before - after, before=window.before + before)
        for window, (before, after) in zip(windows_of(node), amounts[1:3].tolist(), strict=True)
    )
    if is_depthwise:
        weights = weights.transpose(3, 1, 2, 0)
    result = lowering.new(node.output)
    _add_filter(lowering, node, lowering.tensor(source), result, weights, down, across, arithmetic)
    if source is not node.x:
        lowering.layers[-1].folded.append("PAD")


def transpose_convolution(lowering: Lowering, node: Node) -> None:
    """Each position modulo the stride is a plain convolution, and a move interleaves them."""
    weights, arithmetic = known(node.filter, "filter"), _arithmetic(node, axis=0)
    batch, *extents, count = sizes(node.output)
    require(weights.shape[3] == sizes(node.x)[3], "its filter does not fit its input")
    strides, windows, kept = (node.stride_h, node.stride_w), [], []
    for axis, (extent, stride) in enumerate(zip(extents, strides, strict=True), 1):
        span = weights.shape[axis]
        cropped = same_padding(extent, span, stride)[0] if node.padding == Padding.SAME else 0
        taps, first = -(-span // stride), cropped // stride
        kept.append(np.arange(extent) + cropped % stride)
        blocks = int(kept[-1][-1]) // stride + 1
        windows.append(Window(sizes(node.x)[axis], blocks, taps, before=taps - 1 - first))
    down, across = windows
    shape = (down.taps * strides[0], across.taps * strides[1])
    padding = [(0, new - old) for new, old in zip(shape, weights.shape[1:3], strict=True)]
    phases = np.pad(weights, [(0, 0), *padding, (0, 0)])
    phases = phases.reshape(count, down.taps, strides[0], across.taps, strides[1], -1)
    phases = phases[:, ::-1, :, ::-1].transpose(2, 4, 0, 1, 3, 5)
    repeats = math.prod(strides)
    arithmetic["bias"] = np.tile(arithmetic["bias"], repeats)
    if found := arithmetic["requantization"]:
        multipliers, shifts = np.tile(found.multipliers, repeats), np.tile(found.shifts, repeats)
        arithmetic["requantization"] = found._replace(multipliers=multipliers, shifts=shifts)

    size = batch * down.places * across.places * repeats * count
    blocked = replace(lowering.like(node.output), size=size)
    phases = phases.reshape(-1, *phases.shape[3:])
    _add_filter(lowering, node, lowering.tensor(node.x), blocked, phases, down, across, arithmetic)
    positions = np.arange(size).reshape(batch, down.places, across.places, *strides, count)
    image = positions.swapaxes(2, 3).reshape(batch, down.places * strides[0], -1, count)
    moves.define(lowering, node.output, Deferred((blocked,), image[:, kept[0]][:, :, kept[1]]))


def dense(lowering: Lowering, node: Node) -> None:
    require(not node.weights_format, "its weights are shuffled")
    weights, found = constant(node.filter), node.filter.quantization
    is_shifted = found and any(found.zero_points) and not node.x.dtype.is_float
    if weights is None or is_shifted or (node.bias and constant(node.bias) is None):
        return matrix_product(lowering, node)
    arithmetic = _arithmetic(node, axis=0)
    count = math.prod(sizes(node.x)) // weights.shape[1]
    rows = lowering.rows_for(node.x, count)
    source, result = lowering.tensor(node.x), lowering.new(node.output, rows)
    down, across = Window(rows, rows), Window(count // rows, count // rows)
    if count == 1 and source.turning and source.pitch >= _LONG_ROW:  # Its rows need no gathering.
        window, weights = (
            Window(source.rows, 1, source.rows),
            weights.reshape(len(weights), source.rows, 1, -1),
        )
        return lowering.add(_filter(source, result, weights, 1, window, across, arithmetic), node)
    weights = weights[:, None, None]
    lowering.add(
        _filter(source, result, weights, 1, down, across, arithmetic),
        node,
        _filter(source, result, weights, 1, Window(1, 1), Window(count, count), arithmetic),
    )
    return None


def _arithmetic(node: Node, axis: int) -> dict[str, Any]:
    """The fields of a filter that do not depend on its geometry."""
    require_types([node.x, node.output], *_NUMBERS)
    count, is_float = sizes(node.filter)[axis], node.x.dtype.is_float
    fitting = (DType.FLOAT32,) if is_float else (DType.INT8, DType.INT4)
    require(node.filter.dtype in fitting, f"{node.filter.dtype} weights meet {node.x.dtype} data")
    bias = np.zeros(count, np.float32 if is_float else np.int32)
    if node.bias:
        bias = known(node.bias, "bias").ravel()
        require(
            len(bias) == count and (bias.dtype.kind == "f") == is_float, "its bias does not fit"
        )
    scaling = None
    if not is_float:
        scales, found = channel_scales(node.filter, axis, count), node.filter.quantization
        require(found and not any(found.zero_points), "its filter has a zero point")
        factors = scale(node.x) * scales / scale(node.output)
        scaling = requantization(factors, zero(node.output), _is_wide(node))
    return {
        "source": node.filter.buffer,
        "bias": bias,
        "input_zero": zero(node.x),
        "requantization": scaling,
        "limits": limits(node.output, node.activation),
    }


def _is_wide(node: Node) -> bool:
    """Whether the interpreter sums in 64 bits."""
    if node.x.dtype is not DType.INT16 or node.kind not in ("CONV_2D", "FULLY_CONNECTED"):
        return node.x.dtype is DType.INT16
    if node.bias:
        return node.bias.dtype is not DType.INT32
    return bool(node.quantized_bias_type != TYPE_CODES["INT32"])


def _add_filter(
    lowering: Lowering,
    node: Node,
    source: Tensor,
    result: Tensor,
    weights: Array,
    down: Window,
    across: Window,
    arithmetic: dict[str, Any],
) -> None:
    batch, channels = sizes(node.x)[0], sizes(node.x)[3]
    (down, rows), (across, columns) = down.trimmed(), across.trimmed()
    weights = weights[:, rows, columns]
    if down.is_point:  # A signal along the width has the bytes of one along the height.
        down, across, weights = across, down, weights.swapaxes(1, 2)
    at_once, result.rows = None, batch * down.places
    is_signal = across.is_point and down.taps > 1
    if is_signal and channels == weights.shape[3] < _THIN and down.dilation == 1:
        source, down = _with_padding(lowering, node, source, down), _unpadded(down)
        point = Window(1, 1)  # The taps now lie along the row, which must not dilate them.
        layer = _filter(source, result, weights.swapaxes(1, 2), batch, down, point, arithmetic)
        layer.input.is_span = True
    else:
        layer = _filter(source, result, weights, batch, down, across, arithmetic)
    if not (down.is_padded or across.is_padded):
        if down.is_pointwise and across.is_pointwise:
            pixels = Window(*[batch * down.size * across.size] * 2)
            at_once = _filter(source, result, weights, 1, Window(1, 1), pixels, arithmetic)
        elif across.is_point and batch == 1:
            at_once = _filter(source, result, weights.swapaxes(1, 2), 1, across, down, arithmetic)
    lowering.add(layer, node, at_once)


def _unpadded(window: Window) -> Window:
    return window._replace(size=window.before + window.size + window.after, before=0)


def _with_padding(lowering: Lowering, node: Node, signal: Tensor, window: Window) -> Tensor:
    if not window.is_padded:
        return signal
    positions = np.arange(signal.size).reshape(sizes(node.x)[0], window.size, -1)
    amounts = [(0, 0), (window.before, window.after), (0, 0)]
    filler = moves.filler(zero(node.x), signal.dtype)
    padded = Deferred((signal, filler), np.pad(positions, amounts, constant_values=signal.size))
    return moves.materialize(lowering, padded, "PAD", signal.name)


def _filter(
    source: Tensor,
    result: Tensor,
    weights: Array,
    batch: int,
    down: Window,
    across: Window,
    arithmetic: dict[str, Any],
) -> Filter:
    channels = source.size // (batch * down.size * across.size)
    margins = across.before * channels, across.after * channels
    fill = arithmetic["input_zero"] & 0xFF
    is_depthwise = weights.shape[3] == 1 and len(weights) == channels > 1
    return (Depthwise if is_depthwise else Convolution)(
        inputs=[Access(source, batch * down.size, down.rows(batch), True, margins, fill)],
        outputs=[Access.by_row(result, batch * down.places)],
        weights=weights,
        channels=channels,
        pixels=across.places,
        stride=across.stride,
        dilation=across.dilation,
        **arithmetic,
    )


def matrix_product(lowering: Lowering, node: Node) -> None:
    """BATCH_MATMUL, and a dense layer whose weights cannot be packed ahead."""
    x, y, *bias = node.operands
    require_types([x, node.output], *_NUMBERS)
    is_dense, is_float = node.kind == "FULLY_CONNECTED", x.dtype.is_float
    fitting = DType.INT8 if is_dense and not is_float else x.dtype
    require(y.dtype is fitting, f"{y.dtype} weights meet {x.dtype} data")
    left, right = lowering.tensor(x), lowering.tensor(y)
    columns = sizes(node.output)[-1]
    depth = math.prod(sizes(y)[-2:]) // columns
    left_rows, matrices = np.arange(left.size // depth), np.arange(math.prod(sizes(y)[:-2]))
    if not is_dense:
        left_rows = left_rows.reshape(*sizes(x)[:-2], -1)
        matrices = matrices.reshape(*sizes(y)[:-2], 1)
        if node.adj_x:
            positions = np.arange(left.size).reshape(sizes(x)).swapaxes(-1, -2)
            left = moves.materialize(lowering, Deferred((left,), positions), "TRANSPOSE", x.name)
    steps = [each.reshape(-1, 1) for each in np.broadcast_arrays(left_rows, matrices)]
    inputs = [Access(left, left_rows.size, steps[0]), Access(right, matrices.size, steps[1])]
    inputs += [Access.whole(lowering.tensor(value), len(steps[0])) for value in bias]
    scaling = None
    if not is_float:
        factor = scale(x) * scale(y) / scale(node.output)
        scaling = requantization(factor, zero(node.output), _is_wide(node))
    layer = MatrixProduct(
        inputs=inputs,
        outputs=[Access.by_row(lowering.new(node.output, len(steps[0])), len(steps[0]))],
        is_transposed=is_dense or node.adj_y,
        zero_points=(zero(x), zero(y)),
        requantization=scaling,
        limits=limits(node.output, node.options.get("activation")),
    )
    lowering.add(layer, node)
