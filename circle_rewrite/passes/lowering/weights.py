"""Compressed weights become the plain ones that a small runtime can read."""

import math
from collections.abc import Callable

import numpy as np

from circle_rewrite.ir import Array, DType, Node, Scheme, Value, is_static
from circle_rewrite.ops import constant, evaluate
from circle_rewrite.ops.sparse import densify
from circle_rewrite.passes.lowering import ANY_PURE, require_unsupported
from circle_rewrite.rewrite import ANY_SCALE, Builder, Pass, Rewriter, refuse, require
from circle_rewrite.support.limits import MAX_FOLDED_BYTES

expand_weights = Pass(
    "expand_weights",
    "Float16, int4 and sparse constants that the target cannot read are stored plainly.",
    grows_file=True,
    needs_target=True,
)
expand_packed_weights = Pass(
    "expand_packed_weights",
    "Int4 and int2 constants that the target cannot read become int8.",
    grows_file=True,
    needs_target=True,
)
expand_hybrid_weights = Pass(
    "expand_hybrid_weights",
    "Quantized weights of float operators become float32. LiteRT rounds the input of such an"
    " operator to 8 bits on every call, and the float operator does not.",
    tolerance=0.1,
    grows_file=True,
    needs_target=True,
)


@expand_weights.rule(ANY_PURE.any("node"), quantized=ANY_SCALE)
def store_result(b: Builder, node: Node) -> list[Value]:
    """An operator that the target lacks, of constants only → its result, whatever the size"""
    require(all(value.is_constant for value in node.operands), "an operand is computed")
    require_unsupported(b)
    for value in node.outputs:
        fits = is_static(value.shape) and 4 * math.prod(value.shape) <= MAX_FOLDED_BYTES
        require(fits, "the result is too large, or its size is not known")
    if node.kind == "DEQUANTIZE":
        return [Value.constant(_real_numbers(node.x, _stored_numbers(node.x)))]
    is_exact = node.op.moves_data or not any(v.quantization for v in (*node.data, *node.outputs))
    require(is_exact, "it is quantized")
    arrays = [_stored_numbers(value) if value else None for value in node.inputs]
    results = arrays if node.kind == "DENSIFY" else evaluate(node, arrays)
    require(results is not None, "its result cannot be computed")
    pairs = zip(results or (), node.outputs, strict=True)
    return [Value.constant(np.asarray(array), value.quantization) for array, value in pairs]


@expand_weights.graph_step
def unpack_operands(rewriter: Rewriter) -> None:
    """Sparse → dense, int2 and int4 → int8, and float16 weights of float32 operators → float32"""
    _swap_constants(rewriter, _unpacked)


@expand_packed_weights.graph_step
def widen_operands(rewriter: Rewriter) -> None:
    """int2 and int4 → int8, with the same scales"""
    _swap_constants(rewriter, _widened)


@expand_hybrid_weights.graph_step
def dequantize_operands(rewriter: Rewriter) -> None:
    """op(float x, quantized weights) → op(x, the real numbers that the weights stand for)"""
    _swap_constants(rewriter, _dequantized)


def _unpacked(node: Node, value: Value) -> Value | None:
    if node.op.moves_data:
        return None  # Its result would change type too.
    if value.dtype is DType.FLOAT16 and is_float_layer(node):
        return Value.constant(_real_numbers(value, _stored_numbers(value)))
    if value.sparsity:
        return Value.constant(_stored_numbers(value), value.quantization)
    return _widened(node, value) if _has_weights(node) else None


def _widened(node: Node, value: Value) -> Value | None:
    reads_integers = node.kind == "DEQUANTIZE" or (_has_weights(node) and not is_float_layer(node))
    if value.dtype.bits < 8 and reads_integers:
        return Value.constant(_stored_numbers(value), value.quantization)
    return None


def _dequantized(node: Node, value: Value) -> Value | None:
    """LiteRT's hybrid kernels take the bytes for signed, also where old converters wrote uint8."""
    quantization = value.quantization
    if not (quantization and value.dtype.bits <= 8 and is_float_layer(node)):
        return None
    require(not any(quantization.zero_points), "kernels ignore or reject its weights' zero point")
    stored = _stored_numbers(value)
    signed = stored.view(np.int8) if value.dtype is DType.UINT8 else stored
    return Value.constant(_real_numbers(value, signed))


def _has_weights(node: Node) -> bool:
    return bool(node.op.macs) or node.kind == "EMBEDDING_LOOKUP"


def is_float_layer(node: Node) -> bool:
    return _has_weights(node) and node.output.dtype is DType.FLOAT32


def _swap_constants(rewriter: Rewriter, plain: Callable[[Node, Value], Value | None]) -> None:
    """In place, which also reaches the operators with state that no rule may match."""
    for node in rewriter.graph:
        if node.op.is_opaque or not rewriter.session.unsupported_reason(node):
            continue
        with rewriter.transaction(node) as edit:
            for position, value in enumerate(node.inputs):
                if value and value.is_constant and (new := plain(node, value)):
                    edit.set_operand(node, position, new, "weights")
                    edit.update(node, version=1)  # The commit raises it to what the node needs.


def _stored_numbers(value: Value) -> Array:
    numbers = densify(value) if value.sparsity else value.array
    if numbers is None:
        refuse(f"the constant {value.name!r} cannot be read")
    return numbers


def _real_numbers(value: Value, stored: Array) -> Array:
    quantization = value.quantization
    if quantization is None:
        require(value.dtype.is_float, f"{value.name!r} has no scale")
        return stored.astype(np.float32)
    if quantization.scheme:
        return _blockwise(stored, quantization.scheme)
    require(quantization.fits(stored.shape), f"the scales of {value.name!r} do not fit its shape")
    return quantization.dequantize(stored)


def _blockwise(stored: Array, scheme: Scheme) -> Array:
    """Each run of `block_size` numbers along the last axis has its own scale."""
    fields = scheme.fields
    is_known = scheme.table == "BlockwiseQuantization" and not fields.get("block_shape")
    require(is_known and stored.ndim, f"this kind of {scheme.table} cannot be decoded")
    size = fields["block_size"]
    require(size > 0 and stored.shape[-1] % size == 0, "the blocks do not fit the weights")
    blocks = stored.reshape(-1, size).astype(np.float32)

    def per_block(name: str) -> Array:
        numbers = constant(fields[name]) if isinstance(fields[name], Value) else None
        if numbers is None or numbers.size != len(blocks):
            refuse(f"the {name} do not fit the blocks")
        return numbers.reshape(-1, 1).astype(np.float32)

    if isinstance(fields["zero_points"], Value):
        blocks -= per_block("zero_points")
    return (blocks * per_block("scales")).reshape(stored.shape)
