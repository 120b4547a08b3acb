"""LSTM and SVDF. Their matrix products are dense layers, for which a core has its best kernel."""

import math
from typing import Any

import numpy as np

from circle_rewrite.codegen.layers import Convolution, Lstm, Requantization, Svdf
from circle_rewrite.codegen.lowering.context import Lowering, known, require, sizes
from circle_rewrite.codegen.lowering.moves import settle_readers
from circle_rewrite.codegen.lowering.scales import (
    limits,
    requantization,
    require_types,
    scale,
    type_limits,
    zero,
)
from circle_rewrite.codegen.rows import Access, Tensor
from circle_rewrite.ir import Activation, Array, DType, Node, Value
from circle_rewrite.targets.checks.micro_kernels import plain_lstm

_GATE_SCALE = 2**-12
_UNIT_SCALE = 2**-15


def lstm(lowering: Lowering, node: Node) -> None:
    require(not plain_lstm(node), "it has peepholes, a projection, normalization or coupled gates")
    require(node.activation == Activation.TANH, "its activation is not TANH")
    operands: list[Any] = node.inputs
    x, (hidden, cell) = node.x, operands[18:20]
    require_types([x, hidden, node.output], DType.FLOAT32, DType.INT8, DType.INT16)
    gate_type = DType.FLOAT32 if x.dtype.is_float else DType.INT16
    require_types([cell], gate_type)
    require(hidden.is_variable and cell.is_variable, "its state is no variable")

    def gates(source: Value, filters: list[Value], bias: Array) -> Convolution:
        weights = np.concatenate([_weights(value, source) for value in filters])
        scaling = None
        if not x.dtype.is_float:
            factors = [scale(source) * scale(value) / _GATE_SCALE for value in filters]
            is_wide = x.dtype is DType.INT16
            scaling = requantization(np.repeat(factors, len(weights) // 4), is_wide=is_wide)
        return _dense(source, gate_type, weights, bias, scaling)

    bias = np.concatenate([known(value, "bias").ravel() for value in operands[12:16]])
    outer, inner = sizes(x)[:2]
    steps, batch = outer * inner, inner if node.time_major else outer
    entries = np.arange(steps) % batch if node.time_major else np.arange(steps) // inner
    states = [Access(lowering.tensor(value), batch, entries[:, None]) for value in (hidden, cell)]
    layer = Lstm(
        inputs=[Access.by_row(lowering.tensor(x), steps)],
        outputs=[Access.by_row(lowering.new(node.output, steps), steps), *states],
        from_input=gates(x, operands[1:5], bias),
        from_hidden=gates(hidden, operands[5:9], np.zeros_like(bias)),
        cell_limit=node.cell_clip if node.cell_clip > 0 else math.inf,
        has_effects=len(hidden.uses) + len(cell.uses) > 2,
    )
    require(all(each.row_size * 4 == len(bias) for each in states), "its state does not fit")
    if not x.dtype.is_float:
        layer.cell_exponent = round(math.log2(scale(cell)))
        require(-27 <= layer.cell_exponent <= 0, "the scale of its cell state is out of range")
        if node.cell_clip > 0:
            layer.cell_limit = min(int(node.cell_clip / scale(cell)), 32767)
        factors = [_UNIT_SCALE, _UNIT_SCALE**2 / scale(cell), _UNIT_SCALE**2 / scale(hidden)]
        layer.products = requantization(factors, zero(hidden))
    settle_readers(lowering)
    lowering.add(layer, node)


def svdf(lowering: Lowering, node: Node) -> None:
    x, (bias, state) = node.x, node.rest
    require_types([x, node.output], DType.FLOAT32, DType.INT8)
    is_float = x.dtype.is_float
    require_types(
        [node.times, state], *([DType.FLOAT32] if is_float else [DType.INT8, DType.INT16])
    )
    require(state.is_variable, "its state is no variable")
    require(node.activation <= Activation.RELU6, "its activation is no clamp")
    weights, (batch, units) = _weights(node.features, x), sizes(node.output)
    first = second = None
    if not is_float:
        first = requantization(scale(x) * scale(node.features) / scale(state))
        factor = scale(state) * scale(node.times) / scale(node.output)
        second = requantization(factor, zero(node.output))
    none = np.zeros(len(weights), np.float32 if is_float else np.int32)
    layer = Svdf(
        inputs=[Access.by_row(lowering.tensor(x), batch)],
        outputs=[
            Access.by_row(lowering.new(node.output, batch), batch),
            Access.by_row(lowering.tensor(state), batch),
        ],
        features=_dense(x, state.dtype, weights, none, first),
        times=known(node.times, "time filter"),
        bias=known(bias, "bias").ravel() if bias else none[:units],
        state_zero=zero(state),
        requantization=second,
        # The interpreter's integer kernel has no activation.
        limits=limits(node.output, node.activation if is_float else None),
        has_effects=len(state.uses) > 1,
    )
    require(layer.outputs[1].row_size == layer.times.size, "its state does not fit")
    settle_readers(lowering)
    lowering.add(layer, node)


def _weights(value: Value, source: Value) -> Array:
    fitting = DType.FLOAT32 if source.dtype.is_float else DType.INT8
    require(value.dtype is fitting, f"{value.dtype} weights meet {source.dtype} data")
    require(not zero(value), "its weights have a zero point")
    require(sizes(value)[-1] == sizes(source)[-1], "its weights do not fit their input")
    return known(value, "weights")


def _dense(
    source: Value, dtype: DType, weights: Array, bias: Array, scaling: Requantization | None
) -> Convolution:
    count, depth = weights.shape
    if scaling:
        multipliers, shifts = (np.broadcast_to(each, count) for each in scaling[:2])
        scaling = scaling._replace(multipliers=multipliers, shifts=shifts)
    return Convolution(
        inputs=[Access(Tensor("", source.dtype, depth), 1, np.zeros((1, 1), int), is_window=True)],
        outputs=[Access.whole(Tensor("", dtype, count))],
        weights=weights[:, None, None],
        bias=bias,
        input_zero=zero(source),
        requantization=scaling,
        limits=type_limits(dtype),
        channels=depth,
        pixels=1,
    )
