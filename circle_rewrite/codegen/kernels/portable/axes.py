"""Portable softmaxes, L2_NORMALIZATION, ARG_MAX, ARG_MIN and CUMSUM."""

from collections.abc import Callable
from typing import Any

import numpy as np

from circle_rewrite.codegen.c.syntax import c_type, loop, sum_of
from circle_rewrite.codegen.kernels.interface import Call, Core, Cost, Kernel
from circle_rewrite.codegen.kernels.portable.curves import interpolation_table
from circle_rewrite.codegen.layers import AlongAxis
from circle_rewrite.codegen.lowering.context import require
from circle_rewrite.codegen.lowering.scales import requantization, scale, zero
from circle_rewrite.ir import Array, DType
from circle_rewrite.ops.fixed_point import (
    exp_of_negative,
    high_product,
    multiply,
    reciprocal_of_one_plus,
    shift_right,
)

F32, I8, I16, I32, I64 = DType.FLOAT32, DType.INT8, DType.INT16, DType.INT32, DType.INT64
_MANY_PAIRS = 16
Arguments = Callable[[AlongAxis, Call], list[Any]]
"""Those after the operand, the result and the count."""


def _exponentials(layer: AlongAxis) -> tuple[Array, int, int]:
    """exp() of each distance below the largest element that fits Q5, and that scaling."""
    real = layer.node.options.get("beta", 1) * scale(layer.node.x) * 2**26
    require(real > 1, "the scale of its operand is too small")
    multiplier, shift, *_ = requantization(min(real, 2**31 - 1))
    distances = np.arange(min((31 << 26 >> int(shift)) + 1, 256))
    powers = exp_of_negative(multiply(-distances, multiplier, shift), 5).astype(np.int32)
    return powers, int(multiplier), int(shift)


def _powers(layer: AlongAxis, call: Call) -> list[Any]:
    powers, multiplier, shift = _exponentials(layer)
    return [call.array("powers", powers), len(powers), multiplier, shift]


def _softmax_int16(layer: AlongAxis, call: Call) -> list[Any]:
    factor = requantization(scale(layer.node.x) * layer.node.beta / (10 / 65535))[:2]
    powers = interpolation_table(lambda x: np.exp(x, dtype=np.float64).astype(np.float32), -10, 0)
    inverses = interpolation_table(lambda x: 1 / (1 + x), 0, 1)
    return [call.array("powers", powers), call.array("inverses", inverses), *map(int, factor)]


def _direction(layer: AlongAxis, call: Call) -> list[Any]:
    return [-layer.channels if layer.node.reverse else layer.channels, layer.node.exclusive]


def _running_sum_int8(layer: AlongAxis, call: Call) -> list[Any]:
    x, result = layer.node.x, layer.node.output
    multiplier, shift, *_ = requantization(scale(x) / (2**19 * scale(result)))
    return [*_direction(layer, call), zero(x), int(multiplier), int(shift), zero(result)]


_FUNCTIONS: dict[tuple[str, DType, DType], tuple[str, int, Arguments]] = {
    ("SOFTMAX", F32, F32): ("softmax_float", 65, lambda layer, call: [layer.node.beta]),
    ("SOFTMAX", I8, I8): ("softmax_int8", 48, lambda layer, call: _powers(layer, call)[:2]),
    ("SOFTMAX", I8, I16): ("softmax_int8", 48, lambda layer, call: _powers(layer, call)[:2]),
    ("SOFTMAX", I16, I16): ("softmax_int16", 55, _softmax_int16),
    ("LOG_SOFTMAX", F32, F32): ("log_softmax_float", 65, lambda layer, call: []),
    ("LOG_SOFTMAX", I8, I8): ("log_softmax_int8", 55, _powers),
    ("L2_NORMALIZATION", F32, F32): ("normalize_float", 10, lambda layer, call: []),
    ("L2_NORMALIZATION", I8, I8): ("normalize_int8", 28, lambda layer, _: [zero(layer.node.x)]),
    ("CUMSUM", F32, F32): ("running_sum_float", 9, _direction),
    ("CUMSUM", I8, I8): ("running_sum_int8", 28, _running_sum_int8),
    **{
        (kind, data, index): ("position_of_best", 10, lambda layer, call: [layer.channels])
        for kind in ("ARG_MAX", "ARG_MIN")
        for data in (F32, I8, I16, I32)
        for index in (I32, I64)
    },
}
"""By operator and types: the C function, its instructions for an element, and its arguments."""


def _key(layer: AlongAxis) -> tuple[str, DType, DType]:
    return layer.node.kind, layer.node.x.dtype, layer.node.output.dtype


class AnyAlongAxis(Kernel[AlongAxis]):
    computes = AlongAxis

    def accepts(self, layer: AlongAxis) -> bool:
        return _key(layer) in _FUNCTIONS and not layer.node.options.get("activation")

    def cost(self, layer: AlongAxis, core: Core) -> Cost:
        each = _FUNCTIONS[_key(layer)][1]
        return Cost(layer.groups * layer.channels * (each * (layer.count + 4)))

    def emit(self, layer: AlongAxis, call: Call) -> list[str]:
        kind, data, result = _key(layer)
        name, each, arguments = _FUNCTIONS[kind, data, result]
        call = call.given(
            DATA=c_type(data),
            RESULT=c_type(result),
            BEATS="<" if kind == "ARG_MIN" else ">",
            IS_NAN="isnan" if data.is_float else "never",
        )
        first = (layer.count - 1) * layer.channels if layer.node.options.get("reverse") else 0
        loops = {"g": layer.groups, "c": layer.channels}
        pointers = []
        for pointer, access in ((call.inputs[0], layer.input), (call.outputs[0], layer.output)):
            steps = {"g": access.row_size // layer.groups, "c": 1}
            terms = [(steps[index], index) for index, count in loops.items() if count > 1]
            pointers.append(sum_of((1, pointer), *terms, (first, "")))
        listed = [*pointers, layer.count, *arguments(layer, call)]
        lines = [call.of(name, *listed, size=200 + 8 * each)]
        for index, count in reversed(loops.items()):
            if count > 1:
                lines = loop(index, count, lines)
        return lines


class AnySoftmaxOfTwo(Kernel[AlongAxis]):
    """For the many anchors of a detector."""

    computes = AlongAxis

    def accepts(self, layer: AlongAxis) -> bool:
        is_worth_a_table = layer.groups * layer.steps >= _MANY_PAIRS
        return _key(layer) == ("SOFTMAX", I8, I8) and layer.count == 2 and is_worth_a_table

    def cost(self, layer: AlongAxis, core: Core) -> Cost:
        return Cost(8 + 13 * layer.groups)

    def emit(self, layer: AlongAxis, call: Call) -> list[str]:
        known = _exponentials(layer)[0].astype(np.int64)
        powers, differences = np.pad(known, (0, 256 - len(known))), np.arange(-255, 256)
        own, other = powers[np.maximum(-differences, 0)], powers[np.maximum(differences, 0)]
        sums = shift_right(own, 12) + shift_right(other, 12)
        bits = np.frexp(sums)[1].astype(np.int64)
        inverses = reciprocal_of_one_plus((sums << (32 - bits)) - 2**31)
        results = np.minimum(shift_right(high_product(inverses, own), 3 + bits) - 128, 127)
        table = call.array("results", results.astype(np.int8))
        return [call.of("softmax_of_two", *call.operands, layer.groups, table, size=60)]
