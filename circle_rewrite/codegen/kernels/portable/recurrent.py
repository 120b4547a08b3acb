"""Portable LSTM and SVDF, around the core's best kernel for a dense layer."""

import math

from circle_rewrite.codegen.c.syntax import block, c_type
from circle_rewrite.codegen.kernels.interface import Call, Core, Cost, Kernel
from circle_rewrite.codegen.kernels.portable.curves import logistic_curve
from circle_rewrite.codegen.kernels.portable.filters import bounds, channel_columns, with_types
from circle_rewrite.codegen.layers import Convolution, Lstm, Svdf
from circle_rewrite.codegen.lowering.scales import type_limits
from circle_rewrite.ir import DType


def _room(part: Convolution) -> int:
    return -(-part.output.tensor.bytes // 8) * 8


def _with_parts(own: float, parts: list[Convolution], core: Core) -> Cost:
    """The scratch holds the result of each part, and then the parts' own."""
    costs = [core.cost(part) for part in parts]
    return Cost(
        own + sum(cost.instructions for cost in costs),
        sum(map(_room, parts)) + max(cost.scratch for cost in costs),
        sum(cost.inline_code + 24 for cost in costs),
    )


def _products(call: Call, parts: dict[str, tuple[Convolution, str]]) -> list[str]:
    """Each part reads its row into a variable of its name."""
    lines, offset = [], 0
    rest = f"({call.scratch} + {sum(_room(part) for part, _ in parts.values())})"
    for name, (part, row) in parts.items():
        data, result = (c_type(access.tensor.dtype) for access in part.accesses)
        lines.append(
            f"{result} *{name} = ({result} *){call.c('row_at')}({call.scratch} + {offset});"
        )
        window = f"const {data} *const window[1] = {{{row}}};"
        lines += block("", [window, *call.delegate(part, ["window"], [name], rest)])
        offset += _room(part)
    return lines


class AnyLstm(Kernel[Lstm]):
    computes = Lstm
    cell_instructions, cell_code = 215, 640

    def cost(self, layer: Lstm, core: Core) -> Cost:
        own = layer.output.row_size * (self.cell_instructions if layer.products else 520)
        return _with_parts(own, [layer.from_input, layer.from_hidden], core)

    def emit(self, layer: Lstm, call: Call) -> list[str]:
        (row,), (result, hidden, cell) = call.inputs, call.outputs
        parts = {"from_input": (layer.from_input, row), "from_hidden": (layer.from_hidden, hidden)}
        lines, count = _products(call, parts), layer.output.row_size
        rest, size = [*parts, hidden, cell, result], self.cell_code
        if not (products := layer.products):
            limit = float(layer.cell_limit)
            return [*lines, call.of("lstm_cell_float", count, limit, *rest, size=size)]
        dtype, shift = layer.output.tensor.dtype, layer.cell_exponent + 12
        call = call.given(DATA=c_type(dtype), LIMIT="int32_t")
        kept, added, shown = zip(products.multipliers, products.shifts, strict=True)
        is_clipped = math.isfinite(layer.cell_limit)
        shape = call.record(
            "lstm",
            count=count,
            cell_low=-layer.cell_limit if is_clipped else -32768,
            cell_high=layer.cell_limit if is_clipped else 32767,
            cell_factor=3 << max(shift, 0),
            cell_bits=max(-shift, 0),
            kept=kept,
            added=added,
            shown=shown,
            bounds=bounds(type_limits(dtype), products),
            curve=logistic_curve(),
        )
        return [*lines, call.of("lstm_cell", shape, *rest, size=size)]


class AnySvdf(Kernel[Svdf]):
    computes = Svdf
    tap_instructions: float = 13

    def cost(self, layer: Svdf, core: Core) -> Cost:
        own = 45 * len(layer.times) + self.tap_instructions * layer.times.size
        return _with_parts(own + 30 * layer.output.row_size, [layer.features], core)

    def emit(self, layer: Svdf, call: Call) -> list[str]:
        lines = _products(call, {"newest": (layer.features, call.inputs[0])})
        (result, state), units = call.outputs, layer.output.row_size
        call = with_types(call, layer, layer.requantization, DType.of(layer.times))
        if layer.requantization:
            call = call.given(SUM="int64_t")
        shape = call.record(
            "svdf",
            units=units,
            rank=len(layer.times) // units,
            memory=layer.times.shape[1],
            state_zero=layer.state_zero,
            bounds=bounds(layer.limits, layer.requantization),
        )
        times = call.array("times", layer.times)
        columns = channel_columns(layer.bias, layer.requantization)
        channels = call.records(call.parameters["CHANNEL"], **columns)
        return [
            *lines,
            call.of("svdf_memory", shape, times, channels, "newest", state, result, size=320),
        ]
