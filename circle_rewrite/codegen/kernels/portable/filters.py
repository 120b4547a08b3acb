"""Portable convolutions, dense layers and matrix products."""

from bisect import bisect_right
from collections.abc import Iterator
from functools import partial

import numpy as np

from circle_rewrite.codegen.c.indices import narrowest
from circle_rewrite.codegen.c.syntax import c_type
from circle_rewrite.codegen.kernels.interface import Call, Core, Cost, Kernel
from circle_rewrite.codegen.kernels.packed import Bundle, Field, Slice, Slicing, slice_sizes
from circle_rewrite.codegen.kernels.plans import Plan, overlapping
from circle_rewrite.codegen.layers import (
    Convolution,
    Depthwise,
    Filter,
    Limits,
    MatrixProduct,
    Requantization,
    Runs,
)
from circle_rewrite.codegen.rows import Layer
from circle_rewrite.ir import Array, DType

_LANES = 4
_CODE = {"convolution": 760, "single_convolution": 330, "depthwise": 680}
_MOST_OFFSET = 255
_FINISH = {DType.FLOAT32: 14, DType.INT8: 27, DType.INT16: 45}
"""Instructions that turn one sum into a result."""
_FOUR_PRODUCTS = {DType.FLOAT32: 14, DType.INT8: 10, DType.INT16: 19}


def with_types(
    call: Call, layer: Layer, scaling: Requantization | None, weight: DType, is_short: bool = False
) -> Call:
    """The parameters of `filters.c`."""
    data = layer.input.tensor.dtype
    kind = "short_" if is_short else ""
    if not scaling or scaling.is_wide:
        kind = "wide_" if scaling else "float_"
    return call.given(
        DATA=c_type(data),
        WEIGHT=c_type(weight),
        SUM={DType.FLOAT32: "float", DType.INT8: "int32_t", DType.INT16: "int64_t"}[data],
        RESULT=c_type(layer.output.tensor.dtype),
        LIMIT="int32_t" if scaling else "float",
        CHANNEL=f"{kind}channel",
        FINISH=f"{kind}finish",
    )


def bounds(limits: Limits, scaling: Requantization | None) -> tuple[float, float, float]:
    """A `struct range`."""
    if not scaling:
        return float(limits[0]), float(limits[1]), 0.0
    return limits[0] - scaling.zero_point, limits[1] - scaling.zero_point, scaling.zero_point


def channel_columns(bias: Array, scaling: Requantization | None) -> dict[str, Array]:
    if not scaling:
        return {"bias": bias}
    multiplier, shift = (np.broadcast_to(x, bias.shape).astype(np.int32) for x in scaling[:2])
    return {"bias": bias, "multiplier": multiplier, "shift": shift}


def _channels(layer: Filter) -> dict[str, Array]:
    """In two words each, where the biases allow it."""
    columns = channel_columns(bias := layer.folded_bias, layer.requantization)
    if bias.dtype != np.int32 or not -(2**23) <= bias.min() <= bias.max() < 2**23:
        return columns
    first = bias << 8 | columns["shift"] & 255
    return {"bias_and_shift": first, "multiplier": columns["multiplier"]}


def _typed(layer: Filter, call: Call) -> Call:
    scaling, runs = layer.requantization, Runs.of(layer).runs
    call = call.given(RUNS=1 if runs == 1 else "f->runs")
    return with_types(call, layer, scaling, DType.of(layer.weights), len(_channels(layer)) == 2)


def _records(layer: Filter, call: Call) -> str:
    return call.records(call.parameters["CHANNEL"], **_channels(layer))


def _shape(layer: Filter, call: Call, results: int, runs: int) -> str:
    count, height, width, depth = layer.weights.shape
    return call.record(
        "filter",
        groups=layer.groups,
        results=results,
        height=height,
        runs=runs,
        run=width * depth // runs,
        run_step=layer.dilation * layer.channels,
        pixels=layer.pixels,
        pixel_step=layer.stride * layer.channels,
        out_step=count,
        bounds=bounds(layer.limits, layer.requantization),
    )


def _call_filter(name: str, layer: Filter, call: Call, packed: Array, runs: int) -> list[str]:
    call = _typed(layer, call)
    shape = _shape(layer, call, len(layer.weights) // layer.groups, runs)
    weights = call.array("weights", packed)
    return [call.of(name, shape, weights, _records(layer, call), *call.operands, size=_CODE[name])]


class AnyConvolution(Kernel[Filter], Slicing):
    computes = Filter

    def cost(self, layer: Filter, core: Core) -> Cost:
        return Cost(self._instructions(layer, len(layer.weights)))

    def emit(self, layer: Filter, call: Call) -> list[str]:
        weights = layer.weights.reshape(layer.groups, len(layer.weights) // layer.groups, -1)
        padded = np.pad(weights, [(0, 0), (0, -weights.shape[1] % _LANES), (0, 0)])
        packed = padded.reshape(-1, _LANES, weights.shape[2]).swapaxes(1, 2)
        return _call_filter("convolution", layer, call, packed, Runs.of(layer).runs)

    def slices(self, layer: Convolution) -> Iterator[Slice]:
        """A bias of 64 bits stays in the flash."""
        if not (scaling := layer.requantization):
            return
        runs, weights = Runs.of(layer), layer.weights.reshape(len(layer.weights), -1)
        columns = [] if scaling.is_wide else list(_channels(layer).values())

        def emit(size: int, start: int, call: Call) -> list[str]:
            call, (rows, stream) = _typed(layer, call), call.inputs
            channels = f"({call.c('const struct CHANNEL *')})({stream} + {start})"
            channels = channels if columns else f"{_records(layer, call)} + first"
            constants = _shape(layer, call, size, runs.runs), f"(const int8_t *){stream}", channels
            name = "convolution" if size > 1 else "single_convolution"
            return [call.of(name, *constants, rows, *call.outputs, size=_CODE[name])]

        window = 50 + runs.height * runs.runs * (25 + 4 * runs.run + 2 * (runs.run % 4))
        costs = {_LANES: self._instructions(layer, _LANES), 1: 30 + layer.pixels * window}
        for size in costs.keys() & slice_sizes(layer):
            start = -(-size * runs.size // 4)
            fields = [Field(each, start + n, len(columns)) for n, each in enumerate(columns)]
            plan = Plan(costs[size], partial(emit, size, start))
            yield Slice(plan, size, size, weights, 1, 0, start + size * len(fields), fields)

    @staticmethod
    def _instructions(layer: Filter, count: int) -> float:
        (height, runs, run, _), dtype = Runs.of(layer), layer.input.tensor.dtype
        blocks = layer.groups * -(-count // layer.groups // _LANES)
        inner = run * _FOUR_PRODUCTS[dtype] + 6 * (run % 4)
        window = 29 + height * (24 + inner if runs == 1 else 27 + runs * (25 + inner))
        return 30 + blocks * (24 + layer.pixels * window) + layer.pixels * count * _FINISH[dtype]


def sparse_plan(layer: Convolution, bundle: Bundle) -> Plan | None:
    """Lists of the weights that are not 0."""
    (count, height, width, depth), scaling = layer.weights.shape, layer.requantization
    if not scaling or 2 * np.count_nonzero(layer.weights) >= layer.weights.size:
        return None
    spread = np.zeros((count, height, (width - 1) * layer.dilation + 1, depth), np.int8)
    spread[:, :, :: layer.dilation] = layer.weights
    lists = [_bundles(row, bundle.lanes) for row in spread.reshape(count * height, -1)]
    counts = narrowest(np.array([len(each) // (2 * bundle.lanes) for each in lists]))
    is_dense = layer.pixels == height == 1

    def emit(call: Call) -> list[str]:
        call = _typed(layer, call).given(
            ADD_BUNDLE=bundle.function, LANES=bundle.lanes, COUNT=c_type(DType.of(counts))
        )
        call = call.given(
            PIXELS=1 if is_dense else "f->pixels", HEIGHT=1 if is_dense else "f->height"
        )
        constants = [
            _shape(layer, call, count, 1),
            call.array("bundles", np.frombuffer(b"".join(lists) or b"\0", np.uint8)),
            call.array("counts", counts),
            _records(layer, call),
        ]
        size = 240 if is_dense else 370
        return [call.of("sparse_convolution", *constants, *call.operands, size=size)]

    each = _FINISH[layer.input.tensor.dtype] + (12 if is_dense else 10 + 25 * height)
    return Plan(40 + layer.pixels * (count * each + int(counts.sum()) * bundle.instructions), emit)


def _bundles(row: Array, lanes: int) -> bytes:
    """One that is not full has weights of 0, whose offset leads on towards the next weight."""
    places, weights = np.flatnonzero(row).tolist(), row[row != 0].tobytes()
    found, base, done = bytearray(), 0, 0
    while done < len(places):
        offsets = [place - base for place in places[done : done + lanes]]
        taken = bisect_right(offsets, _MOST_OFFSET)
        offsets = [min(each, _MOST_OFFSET) for each in offsets + offsets[-1:] * lanes][:lanes]
        found += bytes(offsets) + weights[done : done + taken].ljust(lanes, b"\0")
        base, done = base + offsets[-1], done + taken
    return bytes(found)


class AnyDepthwise(Kernel[Depthwise]):
    computes = Depthwise

    def accepts(self, layer: Depthwise) -> bool:
        return layer.channels >= _LANES

    def cost(self, layer: Depthwise, core: Core) -> Cost:
        _, height, width, _ = layer.weights.shape
        dtype = layer.input.tensor.dtype
        window = 19 + height * (8 + width * (25 if dtype is DType.INT16 else 16.5))
        block = 24 + layer.pixels * (window + _LANES * _FINISH[dtype])
        return Cost(30 + -(-layer.channels // _LANES) * block)

    def emit(self, layer: Depthwise, call: Call) -> list[str]:
        packed = np.moveaxis(layer.weights[overlapping(layer.channels, _LANES)], 1, -1)
        return _call_filter("depthwise", layer, call, packed, layer.weights.shape[2])


class AnyMatrixProduct(Kernel[MatrixProduct]):
    computes = MatrixProduct

    def cost(self, layer: MatrixProduct, core: Core) -> Cost:
        each = 12 + 8 * layer.input.row_size + _FINISH[layer.input.tensor.dtype]
        return Cost(30 + layer.output.row_size * each)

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
        operands = [*call.inputs, "NULL"][:3]
        return [call.of("row_times_matrix", shape, *operands, *call.outputs, size=280)]
