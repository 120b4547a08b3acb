"""Removes QUANTIZE and DEQUANTIZE where that provably changes no number."""

import math

import numpy as np

from circle_rewrite.ir import DType, Node, Value, is_static, stored_alike
from circle_rewrite.passes.quantized.drop_rounding import quantized_like, remove_redundant_quantize
from circle_rewrite.passes.shared.values import one_scale, sole_user
from circle_rewrite.rewrite import ANY, ANY_SCALE, Builder, Pass, Var, require
from circle_rewrite.rewrite.operators import Concatenation, Dequantize, Quantize

remove_lossless_quantize = Pass(
    "remove_lossless_quantize",
    "QUANTIZE and DEQUANTIZE are removed where they provably round nothing.",
)

_LANES = 8
"""QUANTIZE multiplies this many elements at once by the inverse scale, and divides the rest."""

x = Var("x")


def _grid(value: Value) -> tuple[float, int, int]:
    """Equal for values that hold the same real numbers, as int8 and uint8 do 128 apart."""
    quantization, lowest = one_scale(value), np.iinfo(value.dtype.numpy).min
    return quantization.scale, value.dtype.bits, quantization.zero_point - lowest


def _is_finer_grid(fine: Value, coarse: Value) -> bool:
    """Whether `fine` holds every real number that `coarse` does, by a shift of the bits."""
    source, target = one_scale(coarse), one_scale(fine)
    ratio = source.scale / target.scale
    have, room = np.iinfo(coarse.dtype.numpy), np.iinfo(fine.dtype.numpy)
    ends = [(end - source.zero_point) * ratio + target.zero_point for end in (have.min, have.max)]
    return ratio >= 1 and math.frexp(ratio)[0] == 0.5 and room.min <= ends[0] < ends[1] <= room.max


@remove_redundant_quantize.rule(Quantize(x), quantized=ANY_SCALE)
@remove_lossless_quantize.rule(Quantize(x), quantized=ANY_SCALE)
def quantize_to_the_same(b: Builder, x: Value) -> Value:
    """quantize(x) → x, if type, scale and zero point stay"""
    one_scale(x)
    require(stored_alike(x, b.result), "it changes the type, the scale or the zero point")
    return x


@remove_lossless_quantize.rule(Quantize(Dequantize(x).kept()), quantized=ANY_SCALE)
def quantize_back(b: Builder, x: Value) -> Value:
    """quantize(dequantize(x)) → x or quantize(x), if both types hold the same real numbers"""
    require(_grid(x) == _grid(b.result), "it rounds to another scale or zero point")
    return quantized_like(b, x, b.result)


@remove_lossless_quantize.rule(Quantize(Quantize(x).kept().named("between")), quantized=ANY_SCALE)
def skip_lossless_step(b: Builder, x: Value, between: Value) -> Value:
    """quantize(quantize(x)) → x or quantize(x), if it comes back to the same real numbers and
    loses none on the way; a change between int8 and uint8 joins the step from float32"""
    if x.dtype is DType.FLOAT32:
        require(_grid(between) == _grid(b.result), "the inner step rounds the data")
        require(sole_user(between), f"{between.name!r} is needed")
    else:
        require(_is_finer_grid(between, x), "the inner step rounds or clips the data")
        require(_grid(x) == _grid(b.result), "the kernels for other types may round differently")
    return quantized_like(b, x, b.result)


@remove_lossless_quantize.rule(
    Quantize(Concatenation(..., axis=ANY).node("concatenation")), quantized=ANY_SCALE
)
def concatenate_quantized(b: Builder, concatenation: Node) -> Value:
    """quantize(concat(a, dequantize(q))) → concat(quantize(a), q), if q is stored like the
    result"""
    parts, result = concatenation.operands, b.result
    stored = {part: q for part in parts if (q := _dequantized(part)) and stored_alike(q, result)}
    floats = [part for part in dict.fromkeys(parts) if part not in stored]
    freed = [p for p in stored if not p.is_output and all(u is concatenation for u, _ in p.uses)]
    require(parts[0].dtype is DType.FLOAT32 and stored, "no part was quantized like the result")
    require(len(floats) <= len(freed), "it would need more QUANTIZE operators than it saves")
    if floats:
        shapes = [value.shape for value in (*floats, result)]
        fill_vectors = all(is_static(shape) and math.prod(shape) % _LANES == 0 for shape in shapes)
        require(fill_vectors, "QUANTIZE could round the last few elements differently")
    stored |= {part: quantized_like(b, part, result) for part in floats}
    return b.Concatenation(*(stored[part] for part in parts), axis=concatenation.axis)


def _dequantized(value: Value) -> Value | None:
    node = value.producer
    return node.x if node and Dequantize.matches(node) and not node.x.sparsity else None
