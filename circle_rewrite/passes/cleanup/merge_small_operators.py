"""Replaces many calls of one kernel on tiny tensors by a single call."""

from circle_rewrite.analysis.memory.sizes import stored_bytes
from circle_rewrite.ir import DType, Node, Value
from circle_rewrite.passes.shared.parts import join_axis
from circle_rewrite.passes.shared.patterns import Arithmetic
from circle_rewrite.passes.shared.values import at_rank, is_tiny, reshaped, sole_user
from circle_rewrite.rewrite import ANY, Builder, Pass, Var, known_shape, require
from circle_rewrite.rewrite.conditions import producer_of
from circle_rewrite.rewrite.operators import Add, AddN, OneHot, Pack, Reshape

# These run late, after other passes have folded what they can into layers.
batch_small_operators = Pass(
    "batch_small_operators",
    "Equal operators on small tensors before a PACK become one operator after it.",
)
fuse_long_sums = Pass("fuse_long_sums", "A long sum of small tensors becomes ADD_N.")

_MIN_CALLS = 8
"""XNNPACK runs neither PACK nor ADD_N, so a short run of operators is better left to it."""
_MAX_TERMS = 64
_MAX_LIVE_BYTES = 16 << 10
"""All the terms of an ADD_N have to be in memory at once."""

_Batchable = Arithmetic | Reshape | OneHot
_Sum = Add | AddN


@batch_small_operators.rule(Pack(_Batchable(..., options=ANY, activation=ANY), ..., axis=ANY))
def operator_after_pack(b: Builder) -> Value:
    """pack(f(x0), f(x1), ...) → f(pack(x0, x1, ...)), for arithmetic, reshape and one_hot"""
    pack, first = b.root, producer_of(b.root.values[0])
    require(len(pack.values) >= _MIN_CALLS and join_axis(pack) == 0, "it packs too few rows")
    calls = list(map(producer_of, pack.values))
    require(all(_is_like(call, first) for call in calls), "the operators are not all alike")
    require(all(map(is_tiny, (first.output, first.operands[0]))), "the tensors are large")
    columns = list(zip(*(call.inputs for call in calls), strict=True))
    if first.kind == "RESHAPE":
        return reshaped(b, b.Pack(*columns[0]))
    if first.kind == "ONE_HOT":
        is_shared = all(len(set(column)) == 1 for column in columns[1:])
        require(first.axis == -1 and is_shared, "they do not fill the last axis alike")
        return b.like(first, b.Pack(*columns[0]))
    rank = len(known_shape(first.output))
    return b.like(first, *(_aligned(b, column, rank) for column in columns))


def _is_like(call: Node | None, first: Node) -> bool:
    if not (call and call.op is first.op and not call.pinned and sole_user(call.output)):
        return False
    mine, theirs = ([v and (v.shape, v.dtype) for v in node.inputs] for node in (call, first))
    is_plain = not any(value.quantization for value in call.operands)
    return is_plain and mine == theirs and call.options == first.options


def _aligned(b: Builder, column: tuple[Value, ...], rank: int) -> Value:
    """One operand of all the calls, in a shape that broadcasts as each of them did."""
    if len(set(column)) == 1:
        return column[0]
    return reshaped(b, b.Pack(*column), (len(column), *at_rank(known_shape(column[0]), rank)))


@fuse_long_sums.rule(Add(_Sum(...), Var("y")))
def long_sum(b: Builder) -> Value:
    """x0 + x1 + ... + xn → add_n(x0, x1, ..., xn)"""
    result = b.result
    require(result.dtype is DType.FLOAT32 and is_tiny(result), "it is not a small float tensor")
    require(_adds_like_shapes(b.root), "it broadcasts")
    limit = min(_MAX_TERMS, _MAX_LIVE_BYTES // max(stored_bytes(result), 1))
    terms = _in_order(b.root)
    # Only the running total is expanded, so the terms are still added in the same order.
    while (inner := _inner_sum(terms[0])) and len(terms) - 1 + len(inner.inputs) <= limit:
        terms[:1] = _in_order(inner)
    require(len(terms) >= _MIN_CALLS, "the sum is short")
    return b.AddN(*terms)


def _in_order(node: Node) -> list[Value]:
    """The terms of a sum, with the running total first."""
    is_swapped = node.kind == "ADD" and not _inner_sum(node.x) and _inner_sum(node.y)
    return node.operands[::-1] if is_swapped else node.operands


def _inner_sum(value: Value) -> Node | None:
    node = value.producer
    return node if node and sole_user(value) and _adds_like_shapes(node) else None


def _adds_like_shapes(node: Node) -> bool:
    is_sum = _Sum.matches(node) and not node.options.get("activation")
    return is_sum and all(value.shape == node.output.shape for value in node.operands)
