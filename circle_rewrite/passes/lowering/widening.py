"""Operators that a target has, but not for this type, work in another type."""

from collections.abc import Callable
from typing import Any

from circle_rewrite.ir import DType, Node, Quantization, Value, quantized_alike
from circle_rewrite.ops import real_constant
from circle_rewrite.passes.lowering import ANY_PURE, decompose_operators, lowering, relabelled
from circle_rewrite.passes.lowering.gelu import approximate_gelu
from circle_rewrite.passes.lowering.merge_axes import accepted
from circle_rewrite.passes.shared.values import with_data
from circle_rewrite.rewrite import ANY, ANY_SCALE, SAME_SCALE, Builder, Pass, Var, require
from circle_rewrite.rewrite.operators import Cast, Greater, GreaterEqual, Less, LessEqual, Quantize

widen_types = Pass(
    "widen_types",
    "Data of a type that the target's kernel cannot move or order goes through it in a wider one.",
    grows_file=True,
)
compute_in_float = Pass(
    "compute_in_float",
    "A quantized operator that the target lacks runs in float32. A result can move by a step.",
    tolerance=0.02,
    grows_file=True,
)

_HALF_WORD = 1 << 16
_EXACT_IN_FLOAT = (DType.BOOL, DType.INT8, DType.INT16)
_Ordering = Less | LessEqual | Greater | GreaterEqual


@lowering(Cast(Var("x"), options=ANY).node("cast"), into=widen_types, quantized=ANY_SCALE)
def cast_by_dequantize(b: Builder, cast: Node, x: Value) -> Value:
    """cast(uint8 x) → dequantize(x), with a scale of 1"""
    require(x.dtype is DType.UINT8, f"it is {x.dtype}")
    real: Value = b.Dequantize(relabelled(b, x, Quantization.of(1)))
    return real if cast.output.dtype is DType.FLOAT32 else b.like(cast, real)


@lowering(Cast(Var("x"), options=ANY).node("cast"), into=widen_types)
def cast_by_quantize(b: Builder, cast: Node, x: Value) -> Value:
    """cast(float x) to uint8 → quantize(floor(x)), with a scale of 1"""
    require(x.dtype is DType.FLOAT32 and cast.output.dtype is DType.UINT8, "it is not to uint8")
    signed = b.Quantize(b.Floor(x), dtype=DType.INT8, quantization=Quantization.of(1, -128))
    unsigned = b.Quantize(signed, dtype=DType.UINT8, quantization=Quantization.of(1))
    return relabelled(b, unsigned, None)


@lowering(_Ordering.any("node"), into=widen_types, quantized=ANY_SCALE)
def order_as_int32(b: Builder, node: Node) -> Value:
    """int16 x < y → cast(x) < cast(y), since LiteRT orders the stored integers"""
    require(node.x.dtype is DType.INT16, f"it is {node.x.dtype}")
    return b.like(node, *(b.Cast(value, dtype=DType.INT32) for value in node.operands))


@lowering(ANY_PURE.any("node"), into=widen_types)
def move_as_int8(b: Builder, node: Node) -> list[Value]:
    """move(bool x) → cast(move(cast(x) as int8)), which needs no floats"""
    require(node.op.moves_data and node.output.dtype is DType.BOOL, "it moves no truth values")
    b.like(node, *with_data(node, lambda value: b.Cast(value, dtype=DType.INT8)))
    return accepted(b, *(b.Cast(result, dtype=DType.BOOL) for result in b.nodes[-1].outputs))


@lowering(ANY_PURE.any("node"), into=widen_types, quantized=SAME_SCALE)
def move_as_float(b: Builder, node: Node) -> list[Value]:
    """move(x) → cast(move(cast(x))). An int32 is too long for that, and goes in two halves"""
    require(node.op.moves_data, "it computes")
    dtype = node.output.dtype
    if node.output.quantization:
        return _through_float(b, node)

    def moved(part: Callable[[Value], Value]) -> list[Value]:
        results = _in_float(b, node, lambda value: b.Cast(part(value), dtype=DType.FLOAT32))
        return [b.Cast(result, dtype=dtype) for result in results]

    if dtype in _EXACT_IN_FLOAT:
        return moved(lambda value: value)
    require(dtype is DType.INT32, f"it is {dtype}")
    highs = {value: b.Div(value, _HALF_WORD) for value in node.data}
    lows = moved(lambda value: b.Sub(value, b.Mul(highs[value], _HALF_WORD)))
    pairs = zip(moved(highs.__getitem__), lows, strict=True)
    return [b.Add(b.Mul(high, _HALF_WORD), low) for high, low in pairs]


@lowering(ANY_PURE.any("node"), into=compute_in_float, quantized=ANY_SCALE)
def dequantize_around(b: Builder, node: Node) -> list[Value]:
    """op(quantized x) → quantize(op(dequantize(x)))"""
    require(_computes_on_real_numbers(node), "LiteRT's kernel would compute something else")
    numbers = [value for value in node.data if value.dtype is not DType.BOOL]
    require(numbers and all(value.quantization for value in numbers), "it is not quantized")
    if node.op.is_layer:
        scales = node.filter.quantization
        require(scales and not any(scales.zero_points), "its filter has a zero point")
    require(node.kind != "PRELU" or node.alpha.dtype.bits == 8, "its slope is not 8-bit")
    return _through_float(b, node)


def _computes_on_real_numbers(node: Node) -> bool:
    result = node.output.quantization
    if result and not result.per_tensor:
        return False
    if node.op.shares_scale and not node.op.rescales:
        return quantized_alike(node.output, *node.data)
    if node.op in _Ordering.ops:
        return node.x.dtype is not DType.INT16
    if node.kind == "SOFTMAX" and result and node.output.dtype is DType.INT8:
        return result.zero_point == -128  # The kernel assumes it.
    return node.op.rescales


def _through_float(b: Builder, node: Node) -> list[Value]:
    def real(value: Value) -> Value:
        if value.dtype is DType.BOOL:
            return value
        if value.is_constant and (numbers := real_constant(value)) is not None:
            return Value.constant(numbers)
        return b.Dequantize(value)

    return [
        b.Quantize(new, dtype=old.dtype, quantization=old.quantization) if old.quantization else new
        for old, new in zip(node.outputs, _in_float(b, node, real), strict=True)
    ]


def _in_float(b: Builder, node: Node, convert: Callable[[Value], Value]) -> list[Value]:
    """A copy of the node on converted data, if that gets the target any further."""
    changes: dict[str, Any] = {"dtype": DType.FLOAT32} if node.output.quantization else {}
    if "quantized_bias_type" in node.options:
        changes["quantized_bias_type"] = 0
    b.like(node, *with_data(node, convert), quantization=None, **changes)
    twin = b.nodes[-1]
    twin.version = 1
    unsupported_reason = b.unsupported_reason(twin)
    # The decompositions of a move take any type, so with the same obstacle nothing is gained.
    is_no_further = node.op.moves_data and unsupported_reason == b.unsupported_reason(node)
    is_hopeful = not unsupported_reason or (not is_no_further and _is_decomposed(twin))
    require(is_hopeful, f"in float32 too, {unsupported_reason}")
    return twin.outputs


def _is_decomposed(node: Node) -> bool:
    rules = (*decompose_operators.rules, *approximate_gelu.rules)
    return any(
        root.ops != ANY_PURE.ops and node.op in root.ops and next(rule.matches(node), None)
        for rule in rules
        for root, _ in rule.roots
    )


@lowering(Quantize(Var("x")), into=compute_in_float, quantized=ANY_SCALE)
def requantize_through_float(b: Builder, x: Value) -> list[Value]:
    """quantize(integer x) → quantize(dequantize(x))"""
    require(x.quantization, "its operand is float")
    return accepted(b, b.like(b.root, b.Dequantize(x)))
