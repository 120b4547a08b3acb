"""What the engine checks so that no rule has to. Each check raises Refusal."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from circle_rewrite.ir import (
    Activation,
    Buffer,
    DType,
    Node,
    Shape,
    Value,
    is_static,
    same_quantization,
    unresized_shape,
)
from circle_rewrite.ir.dims import only_resizable
from circle_rewrite.ops.inference import result_shapes
from circle_rewrite.ops.registry import BYTES
from circle_rewrite.rewrite.builder import SMALL_CONSTANT_BYTES
from circle_rewrite.rewrite.match import Match
from circle_rewrite.rewrite.refusal import REFUSALS, refuse, require
from circle_rewrite.rewrite.rules import Quantized

MAX_BROADCAST_RANK = 4
_NO_BROADCAST = ("ADD_N", "ATAN2")
_OPERATOR_BYTES = 64
"""The least that an operator and its result take in a file."""


def check_outside_users(root: Node, match: Match) -> None:
    inside = set(match.nodes)
    for node in match.removed:
        for value in node.outputs if node is not root else ():
            if value.is_output:
                refuse(f"{value.name!r} is also an output of the graph")
            for user, _ in value.uses:
                if user not in inside:
                    refuse(f"{value.name!r} is also used by {user}")


def check_quantization(match: Match, allowed: Quantized) -> None:
    if allowed is Quantized.ANY_SCALE:
        return
    values = [value for node in match.nodes for value in (*node.data, *node.outputs)]
    quantized = [value for value in values if value.quantization]
    if allowed is Quantized.WEIGHTS:
        quantized = [value for value in quantized if not value.is_constant]
    if not quantized:
        return
    first = quantized[0]
    require(allowed is Quantized.SAME_SCALE, f"{first.name!r} is quantized")
    for value in values:
        if not same_quantization(value.quantization, first.quantization):
            refuse(f"{first.name!r} and {value.name!r} are quantized differently")


def check_result(old: Value, new: Value, updates: Mapping[str, Any]) -> None:
    """`updates` are the changes to `old` that the same transaction makes on purpose."""
    if new.dtype is not updates.get("dtype", old.dtype):
        refuse(f"the replacement would be {new.dtype}, not {old.dtype}")
    if not _same_shape(old, new.shape):
        reason = f"the replacement's shape is {_shown(new.shape)}, not provably {_shown(old.shape)}"
        if new.shape and old.shape and unresized_shape(new.shape) == unresized_shape(old.shape):
            reason += ", for an app that resizes; --fixed-shapes rules that out"
        refuse(reason)
    require(
        same_quantization(updates.get("quantization", old.quantization), new.quantization),
        "the replacement would be quantized differently",
    )


def _same_shape(old: Value, shape: Shape | None) -> bool:
    if old.shape == shape:
        return True
    if not (old.producer and old.producer.op.is_opaque):
        return False
    # An opaque operator's shape is only the file's word, which the replacement may sharpen.
    if old.shape is None or shape is None:
        return old.shape is None
    pairs = zip(unresized_shape(old.shape), unresized_shape(shape), strict=False)
    return len(old.shape) == len(shape) and all(a == b or not isinstance(a, int) for a, b in pairs)


def _shown(shape: Shape | None) -> str:
    return "unknown" if shape is None else str(list(shape))


def check_operands(node: Node) -> None:
    """A node whose operands change in place has to give results of the same shapes."""
    shapes = None if node.op.is_opaque else result_shapes(node)
    for value, shape in zip(node.outputs, shapes or (), strict=False):
        if is_static(value.shape) and shape and all(isinstance(size, int) for size in shape):
            require(shape == value.shape, f"{node} would give {list(shape)}")


def check_kernels(
    created: Sequence[Node], replaced: Sequence[Node], checks: Sequence[Callable[[Node], Any]]
) -> None:
    """New nodes must run wherever the old ones did."""
    for test in checks:
        for node in created:
            if (reason := test(node)) and not any(
                old.op is node.op and test(old) for old in replaced
            ):
                refuse(f"it would need {node.kind}: {reason}")
    for node in created:
        if node.op.moves_data or node.kind == "CAST" or not node.op.pure:
            continue
        for value in node.outputs:
            is_narrow = value.dtype in (DType.INT8, DType.UINT8, DType.INT16)
            require(
                value.quantization or not (is_narrow and node.data[0].quantization),
                f"the result of {node.kind} lacks a quantization",
            )


def kernels_take(
    created: Sequence[Node], replaced: Sequence[Node], checks: Sequence[Callable[[Node], Any]]
) -> bool:
    """Whether `check_kernels` lets them pass."""
    try:
        check_kernels(created, replaced, checks)
    except REFUSALS:
        return False
    return True


def check_dense_scales(created: Sequence[Node], replaced: Sequence[Node]) -> None:
    """With one scale, a dense kernel works out its multiplier in float32, and else in float64."""

    def scales(nodes: Sequence[Node], several: bool) -> set[float]:
        dense = (n for n in nodes if n.kind == "FULLY_CONNECTED" and not n.pinned)
        found = (n.filter.quantization for n in dense if n.x.dtype is DType.INT8)
        return {s for each in found if each and each.per_tensor != several for s in each.scales}

    if single := scales(created, False) - scales(replaced, False):
        require(not single & scales(replaced, True), "a single row would round differently")


def litert_unsupported_reason(node: Node) -> str | None:
    """Why LiteRT's builtin kernel, in the releases that devices have, would not take the node."""
    op, data = node.op, node.data
    if op.types is not None and data[0].dtype not in op.types:
        return f"its kernel does not take {data[0].dtype}"
    if op.operands == ("x", "y") and op.elementwise and node.x.dtype is not node.y.dtype:
        return "its operands differ in type"
    if op.max_rank or (op.elementwise and any(value.shape != data[0].shape for value in data)):
        limit = op.max_rank or MAX_BROADCAST_RANK
        ranks = [value.rank for value in (*data, *node.outputs)]
        if any(rank is None or rank > limit for rank in ranks):
            return f"it is not relied on {'' if op.max_rank else 'to broadcast '}above rank {limit}"
    if node.kind in _NO_BROADCAST and any(value.shape != data[0].shape for value in data):
        return "its kernel does not broadcast"
    if node.kind == "SLICE" and only_resizable(node.output.shape):
        return "its kernel keeps a static result's size when an app resizes its operand"
    activation = node.options.get("activation", 0)
    if (activation > Activation.RELU6 and node.op.pure) or (
        activation and node.kind in ("CONCATENATION", "L2_NORMALIZATION")
    ):
        return "its kernel does not apply that activation"
    return None


def _xnnpack_unsupported_reason(node: Node) -> str | None:
    return "XNNPACK may give its result too low a rank" if takes_rank_from_number(node) else None


LITERT_CHECKS = (litert_unsupported_reason, _xnnpack_unsupported_reason)


def takes_rank_from_number(node: Node) -> bool:
    """Whether it is 8-bit arithmetic with one constant number, of higher rank than the tensor."""
    if node.kind not in ("ADD", "SUB", "MUL") or node.pinned or node.output.dtype not in BYTES:
        return False
    number, other = (node.x, node.y) if node.x.is_constant else (node.y, node.x)
    if not (number.is_constant and other.quantization and other.quantization.per_tensor):
        return False
    return set(number.shape or ()) == {1} and other.rank in range(number.rank or 0)


def check_growth(roots: Sequence[Node], created: Sequence[Node], results: Sequence[Value]) -> None:
    """The new constants must not outweigh what the rewrite frees."""
    needed = {value for node in created for value in node.operands}.union(results)
    added = growth(dying(roots, needed), created, results)
    require(added <= SMALL_CONSTANT_BYTES, f"the file would grow by {added:,} bytes")


def growth(gone: Sequence[Node], created: Sequence[Node], results: Sequence[Value]) -> int:
    """By how many bytes the file grows. Small constants count as part of their operator."""
    needed = {value for node in created for value in node.operands}.union(results)
    buffers = {value.buffer for value in needed if value.buffer}
    added = sum(b.size for b in buffers if b.size > SMALL_CONSTANT_BYTES and not _is_stored(b))
    read = {value.buffer for node in gone for value in node.operands if value.buffer} - buffers
    freed = sum(buffer.size for buffer in read if not _is_stored(buffer, despite=frozenset(gone)))
    return added and added - freed - _OPERATOR_BYTES * (len(gone) - len(created))


def _is_stored(buffer: Buffer, despite: frozenset[Node] = frozenset()) -> bool:
    return any(
        v.is_output or any(user not in despite for user, _ in v.uses)
        for v in reversed(buffer.holders)
    )


def dying(roots: Sequence[Node], needed: set[Value]) -> list[Node]:
    """The roots, and the nodes that nothing would use any more."""
    found = dict.fromkeys(roots)
    pending = [value.producer for root in roots for value in root.operands]
    while pending:
        node = pending.pop()
        if node is None or node in found or node.has_effects:
            continue
        if not any(
            v in needed or v.is_output or any(u not in found for u, _ in v.uses)
            for v in node.outputs
        ):
            found[node] = None
            pending.extend(value.producer for value in node.operands)
    return list(found)
