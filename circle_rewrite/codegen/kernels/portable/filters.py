"""Portable convolutions, dense layers and matrix products."""

import numpy as np

from circle_rewrite.codegen.c.syntax import c_type
from circle_rewrite.codegen.kernels.interface import Call, Core, Cost, Kernel
from circle_rewrite.codegen.layers import Depthwise, Filter, Limits, MatrixProduct, Requantization
from circle_rewrite.codegen.rows import Layer
from circle_rewrite.ir import Array, DType

_LANES = 4
_FINISH = {DType.FLOAT32: 14, DType.INT8: 27, DType.INT16: 45}
"""Instructions that turn one sum into a result."""
_FOUR_PRODUCTS = {DType.FLOAT32: 14, DType.INT8: 10, DType.INT16: 19}


def with_types(call: Call, layer: Layer, scaling: Requantization | None, weight: DType) -> Call:
    """The parameters of `filters.c`."""
    data = layer.input.tensor.dtype
    if not scaling:
        channel, finish = "float_channel", "add_bias"
    elif scaling.is_wide:
        channel, finish = "wide_channel", "requantize_wide"
    else:
        channel, finish = "channel", "requantize"
    return call.given(
        DATA=c_type(data),
        WEIGHT=c_type(weight),
        SUM={DType.FLOAT32: "float", DType.INT8: "int32_t", DType.INT16: "int64_t"}[data],
        RESULT=c_type(layer.output.tensor.dtype),
        LIMIT="int32_t" if scaling else "float",
        CHANNEL=channel,
        FINISH=finish,
    )


def bounds(limits: Limits, scaling: Requantization | None) -> tuple[float, float, float]:
    """A `struct range`."""
    if not scaling:
        return float(limits[0]), float(limits[1]), 0.0
    return limits[0] - scaling.zero_point, limits[1] - scaling.zero_point, scaling.zero_point


def channel_records(call: Call, bias: Array, scaling: Requantization | None) -> str:
    columns = {"bias": bias}
    if scaling:
        columns["multiplier"] = np.broadcast_to(scaling.multipliers, bias.shape).astype(np.int32)
        columns["shift"] = np.broadcast_to(scaling.shifts, bias.shape).astype(np.int32)
    return call.records(call.parameters["CHANNEL"], **columns)


def _call_filter(name: str, layer: Filter, call: Call, packed: Array, runs: int) -> list[str]:
    call = with_types(call, layer, layer.requantization, DType.of(packed))
    count, height, width, depth = layer.weights.shape
    shape = call.record(
        "filter",
        groups=layer.groups,
        results=count // layer.groups,
        height=height,
        runs=runs,
        run=width * depth // runs,
        run_step=layer.dilation * layer.channels,
        pixels=layer.pixels,
        pixel_step=layer.stride * layer.channels,
        bounds=bounds(layer.limits, layer.requantization),
    )
    weights = call.array("weights", packed)
    channels = channel_records(call, layer.folded_bias, layer.requantization)
    return [f"{call.c(name)}({shape}, {weights}, {channels}, {call.inputs[0]}, {call.outputs[0]});"]


class AnyConvolution(Kernel[Filter]):
    computes = Filter

    def cost(self, layer: Filter, core: Core) -> Cost:
        count, height, width, depth = layer.weights.shape
        dtype = layer.input.tensor.dtype
        blocks = layer.groups * -(-count // layer.groups // _LANES)
        runs = self._runs(layer)
        run = width * depth // runs
        inner = run * _FOUR_PRODUCTS[dtype] + 6 * (run % 4)
        window = 29 + height * (24 + inner if runs == 1 else 27 + runs * (25 + inner))
        return Cost(
            30 + blocks * (24 + layer.pixels * window) + layer.pixels * count * _FINISH[dtype], 760
        )

    def emit(self, layer: Filter, call: Call) -> list[str]:
        weights = layer.weights.reshape(layer.groups, len(layer.weights) // layer.groups, -1)
        padded = np.pad(weights, [(0, 0), (0, -weights.shape[1] % _LANES), (0, 0)])
        packed = padded.reshape(-1, _LANES, weights.shape[2]).swapaxes(1, 2)
        call = call.given(RUNS=1 if self._runs(layer) == 1 else "f->runs")
        return _call_filter("convolution", layer, call, packed, self._runs(layer))

    @staticmethod
    def _runs(layer: Filter) -> int:
        """The taps of a row are one run if nothing lies between them."""
        return 1 if layer.dilation == 1 and layer.groups == 1 else int(layer.weights.shape[2])


class AnyDepthwise(Kernel[Depthwise]):
    computes = Depthwise

    def accepts(self, layer: Depthwise) -> bool:
        return layer.channels >= _LANES

    def cost(self, layer: Depthwise, core: Core) -> Cost:
        _, height, width, _ = layer.weights.shape
        dtype = layer.input.tensor.dtype
        window = 19 + height * (8 + width * (25 if dtype is DType.INT16 else 16.5))
        block = 24 + layer.pixels * (window + _LANES * _FINISH[dtype])
        return Cost(30 + -(-layer.channels // _LANES) * block, 680)

    def emit(self, layer: Depthwise, call: Call) -> list[str]:
        firsts = np.minimum(np.arange(0, layer.channels, _LANES), layer.channels - _LANES)
        packed = np.moveaxis(layer.weights[firsts[:, None] + np.arange(_LANES)], 1, -1)
        return _call_filter("depthwise", layer, call, packed, layer.weights.shape[2])


class AnyMatrixProduct(Kernel[MatrixProduct]):
    computes = MatrixProduct

    def cost(self, layer: MatrixProduct, core: Core) -> Cost:
        each = 12 + 8 * layer.input.row_size + _FINISH[layer.input.tensor.dtype]
        return Cost(30 + layer.output.row_size * each, 280)

    def emit(self, layer: MatrixProduct, call: Call) -> list[str]:
        scaling, depth, results = layer.requantization, layer.input.row_size, layer.output.row_size
        call = with_types(call, layer, scaling, layer.inputs[1].tensor.dtype)
        call = call.given(BIAS=c_type(layer.inputs[-1].tensor.dtype))
        shape = call.record(
            "matrix",
            depth=depth,
            results=results,
            depth_step=1 if layer.is_transposed else results,
            result_step=depth if layer.is_transposed else 1,
            row_zero=layer.zero_points[0],
            matrix_zero=layer.zero_points[1],
            factor=(0, int(scaling.multipliers), int(scaling.shifts)) if scaling else (0.0,),
            bounds=bounds(layer.limits, scaling),
        )
        operands = ", ".join([*call.inputs, "NULL"][:3])
        return [f"{call.c('row_times_matrix')}({shape}, {operands}, {call.outputs[0]});"]
