"""Replaces an operator whose operands are all constants by its result."""

import math

import numpy as np

from circle_rewrite.ir import Array, Buffer, DType, Node, Value, quantized_alike
from circle_rewrite.ops import evaluate, stored_constant
from circle_rewrite.ops.spatial import spans
from circle_rewrite.passes.folding.concat_chains import CONCAT_CHAIN, joined_parts, next_in_chain
from circle_rewrite.passes.shared.patterns import AnyReshape, operators_where
from circle_rewrite.passes.shared.values import byte_count, numbers_of, with_operand
from circle_rewrite.rewrite import (
    ANY,
    ANY_SCALE,
    SAME_SCALE,
    Builder,
    Custom,
    Operator,
    Pass,
    Pattern,
    Weights,
    broadcasts_to,
    refuse,
    require,
    static_shape,
)
from circle_rewrite.rewrite import operators as op
from circle_rewrite.rewrite.patterns import NodePattern
from circle_rewrite.rewrite.rules import Keeps
from circle_rewrite.rewrite.safety import check_growth
from circle_rewrite.support.limits import MAX_FOLDED_BYTES

fold_add_v2 = Pass("fold_add_v2", "The custom AddV2 of two constants is computed.")
fold_cast = Pass("fold_cast", "CAST of a constant is computed.")
fold_dwconv = Pass("fold_dwconv", "DEPTHWISE_CONV_2D of constants is computed.")
fold_fully_connected = Pass("fold_fully_connected", "FULLY_CONNECTED of constants is computed.")
fold_gather = Pass("fold_gather", "GATHER of constants is computed.")
fold_mul = Pass("fold_mul", "MUL of constants is computed.")
fold_reshape = Pass("fold_reshape", "RESHAPE or EXPAND_DIMS of a constant becomes a constant.")
fold_squeeze = Pass("fold_squeeze", "SQUEEZE of a constant becomes a constant.")
fold_sparse_to_dense = Pass(
    "fold_sparse_to_dense",
    "SPARSE_TO_DENSE of constants is computed, however large the result.",
    grows_file=True,
)
fold_other_constants = Pass(
    "fold_other_constants", "Every other operator of constants is computed."
)

_NAMED = op.Cast | op.DepthwiseConv2D | op.FullyConnected | op.Gather | op.Mul | AnyReshape
_OTHERS = operators_where(lambda each: each.evaluate and each not in _NAMED.ops)
_COMPUTED_TYPES = (DType.FLOAT32, DType.INT32, DType.INT64, DType.BOOL)
_MOST_COMPUTED_BYTES = 32 << 20
"""Arithmetic takes several times its operands' size in memory."""
_MOST_WINDOW_ELEMENTS = 1 << 14


def _of_constants(operator: Operator) -> Pattern:
    """The pattern tests the leading operands, so that few nodes reach the rule."""
    leading = (Weights("first"), Weights("second", optional=True), Weights("third", optional=True))
    return NodePattern(operator.ops, leading, True, {"options": ANY, "activation": ANY}, "node")


@fold_reshape.rule(_of_constants(op.Reshape | op.ExpandDims), quantized=ANY_SCALE)
@fold_squeeze.rule(_of_constants(op.Squeeze), quantized=ANY_SCALE)
def reshape_constant(b: Builder, node: Node) -> Value:
    """reshape(c) → a constant that shares c's bytes"""
    stored, shape = _before_dequantize(node.x), static_shape(b.result)
    require(stored.is_constant and not stored.sparsity, "the constant is sparse")
    require(not stored.extras.get("compression_type"), "the constant is compressed")
    if stored is node.x:
        return Value("", stored.dtype, shape, b.result.quantization, stored.buffer)
    require(not stored.has_several_scales, "the constant has a scale for each channel")
    return b.Dequantize(Value("", stored.dtype, shape, stored.quantization, stored.buffer))


@fold_cast.rule(_of_constants(op.Cast))
@fold_dwconv.rule(_of_constants(op.DepthwiseConv2D))
@fold_fully_connected.rule(_of_constants(op.FullyConnected))
@fold_gather.rule(_of_constants(op.Gather), quantized=ANY_SCALE)
@fold_mul.rule(_of_constants(op.Mul))
@fold_other_constants.rule(_of_constants(_OTHERS), quantized=ANY_SCALE)
def evaluate_constants(b: Builder, node: Node) -> list[Value]:
    """op(constants) → its result, if the file does not grow. Float16 and int8 weights stay so."""
    if not _only_copies(node):
        _require_same_scale(node)
    if not _computes_nothing(node):
        _require_numpy_agrees(node)
    if node.op.moves_data or node.op.exact:
        b.keeps(Keeps.BITS)
    require(not next_in_chain(node), "it is folded together with the next CONCATENATION")
    require(sum(v.is_output for v in node.outputs) < 2, "each output would need an operator")
    stored = _before_dequantize(node.data[0])
    if stored is not node.data[0] and _rearranges(node, stored):
        return _rearranged(b, node, stored)
    require_no_growth(node, node.output.dtype)
    return _computed(b, node)


@fold_other_constants.rule(CONCAT_CHAIN, quantized=SAME_SCALE)
def fold_concat_chain(b: Builder, join: Node) -> Value:
    """concat(concat(c, d), e) → its result, without a copy of all that came before at each step"""
    require(not next_in_chain(join), "it is folded together with the next CONCATENATION")
    parts = joined_parts(join)
    require(all(map(stored_constant, parts)), "it does not only join constants")
    require_no_growth(join, b.result.dtype)
    numbers = np.concatenate(list(map(numbers_of, parts)), join.axis)
    return b.constant(numbers, b.result.dtype, b.result.quantization)


@fold_sparse_to_dense.rule(_of_constants(op.SparseToDense))
def scatter_constants(b: Builder, node: Node) -> list[Value]:
    """sparse_to_dense(constants) → its result"""
    _require_bounded(node, node.output.dtype)
    return _computed(b, node)


@fold_add_v2.rule(Custom("AddV2", "FlexAddV2")(Weights("x"), Weights("y")))
def add_custom_constants(b: Builder, x: Value, y: Value) -> Value:
    """AddV2(c, d) → the constant c + d"""
    require(x.dtype is y.dtype and x.dtype.numpy.kind in "fiu", f"it adds {x.dtype} and {y.dtype}")
    require(broadcasts_to(x, y) or broadcasts_to(y, x), "the sum is larger than its operands")
    with np.errstate(all="ignore"):
        return b.constant(numbers_of(x) + numbers_of(y), x.dtype)


def _computed(b: Builder, node: Node) -> list[Value]:
    results = _results(node, [numbers_of(value) if value else None for value in node.inputs])
    pairs = zip(results, node.outputs, strict=True)
    return [b.constant(numbers, old.dtype, old.quantization) for numbers, old in pairs]


def _before_dequantize(value: Value) -> Value:
    producer = value.producer
    return producer.x if producer and producer.kind == "DEQUANTIZE" else value


def _rearranges(node: Node, stored: Value) -> bool:
    """Whether the node can work on the stored numbers without knowing what they stand for."""
    is_plain = stored.is_constant and stored.dtype.bits >= 8 and not stored.has_several_scales
    return _only_copies(node) and is_plain and len(node.outputs) == 1


def _only_copies(node: Node) -> bool:
    """Not so PAD, which reads the zero point, and CONCATENATION, which may rescale."""
    return node.op.moves_data and len(node.data) == 1 and node.kind not in ("PAD", "CONCATENATION")


def _rearranged(b: Builder, node: Node, stored: Value) -> list[Value]:
    require_no_growth(node, stored.dtype)
    arrays = [numbers_of(v) if v else None for v in with_operand(node, node.data[0], stored)]
    (numbers,) = _results(node, arrays)
    return [b.Dequantize(b.constant(numbers, stored.dtype, stored.quantization))]


def _results(node: Node, arrays: list[Array | None]) -> list[Array]:
    results = evaluate(node, arrays)
    if results is None:
        refuse("its result is not defined for these operands")
    shapes = [value.shape for value in node.outputs]
    require([r.shape for r in results] == shapes, "its result does not have the expected shape")
    if not node.op.moves_data and node.kind not in ("SELECT", "SELECT_V2"):
        floats = [a for a in (*arrays, *results) if a is not None and a.dtype.kind == "f"]
        require(all(np.isfinite(a).all() for a in floats), "kernels disagree on infinity and NaN")
    return results


def _require_same_scale(node: Node) -> None:
    """Quantized results are only exact where the kernel copies stored numbers."""
    values = [v for v in (*node.data, *node.outputs) if v.dtype is not DType.BOOL]
    if not any(value.quantization for value in values):
        return
    require(_computes_nothing(node) and not node.options.get("activation"), "its kernel rounds")
    require(not any(v.has_several_scales for v in values), "it has a scale for each channel")
    require(quantized_alike(*values), "its operands and results are quantized differently")


def _require_numpy_agrees(node: Node) -> None:
    """Refuse what NumPy would compute differently from the kernel, or only at great cost."""
    dtype = node.data[0].dtype
    require(node.kind == "CAST" or dtype in _COMPUTED_TYPES, f"it is {dtype}")
    size = sum(map(byte_count, node.data))
    require(size <= _MOST_COMPUTED_BYTES, f"its operands take {size:,} bytes")
    if node.op.has_window:
        require(math.prod(spans(node)) <= _MOST_WINDOW_ELEMENTS, "its window is too large")
    if node.kind in ("DIV", "FLOOR_DIV", "FLOOR_MOD"):
        require(numbers_of(node.y).all(), "it divides by zero")
    if node.kind == "POW" and node.x.dtype.is_integer:
        with np.errstate(all="ignore"):
            powers = np.abs(numbers_of(node.x).astype(np.float64)) ** numbers_of(node.y)
        require((powers < 1 << 31).all(), "a power overflows")
    if node.kind == "CAST" and node.x.dtype.is_float and node.output.dtype.is_integer:
        limits, numbers = np.iinfo(node.output.dtype.numpy), numbers_of(node.x).astype(np.float64)
        fits = ((limits.min - 1 < numbers) & (numbers < limits.max + 1)).all()
        require(fits, "a number does not fit the new type")


def _computes_nothing(node: Node) -> bool:
    return node.op.moves_data or node.op.picks


def _require_bounded(node: Node, dtype: DType) -> list[int]:
    require(dtype.has_numpy and dtype.bits >= 8, f"its result is {dtype}")
    sizes = [dtype.bytes_for(math.prod(static_shape(value))) for value in node.outputs]
    require(sum(sizes) <= MAX_FOLDED_BYTES, f"its result would take {sum(sizes):,} bytes")
    return sizes


def require_no_growth(node: Node, dtype: DType) -> None:
    """The engine's test for growth, before anything is read or computed."""
    from_halves = any(_before_dequantize(value).dtype is DType.FLOAT16 for value in node.data)
    sizes = _require_bounded(node, DType.FLOAT16 if from_halves and dtype.is_float else dtype)
    check_growth([node], [], [Value("", dtype, None, None, Buffer(b"", size=n)) for n in sizes])
