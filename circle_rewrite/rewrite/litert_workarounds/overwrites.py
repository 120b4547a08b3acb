"""Keeping rewritten graphs clear of a fault in LiteRT's memory planner.

The planner lets a reshape share its operand's memory, and lets ADD and a few others write over an
operand that has no other user. It counts the users of that operand and of the first tensor in the
shared memory, but not of those between. So in

    v = exp(x) + 1;  w = reshape(v) * 2;  y = f(v, w)

MUL overwrites v before f reads it. Any rule can bring such a graph about.
"""

import math
from collections.abc import Iterator

from circle_rewrite.ir import Graph, Node, Value, is_static
from circle_rewrite.ops import RESHAPES
from circle_rewrite.rewrite.litert_workarounds.copies import is_copy, stage_copy
from circle_rewrite.rewrite.rewriter import Session
from circle_rewrite.rewrite.rules import Pass, Phase

_SHARING = RESHAPES | {"BITCAST"}
_WRITABLE_OPERANDS = {
    "ADD": 2, "SUB": 2, "MUL": 2, "DIV": 2, "SOFTMAX": 1, "DYNAMIC_UPDATE_SLICE": 1,
}  # fmt: skip
_NEVER_SHARED_BYTES = 4
_GUARD = Pass("guard_shared_memory", "No operator overwrites a tensor in use.", Phase.FINISH)


def pin_copies(session: Session) -> None:
    for graph in session.model.graphs:
        for node in graph:
            if is_copy(node) and not node.pinned and node.x.producer:
                is_overwritten = any(_may_overwrite(*use) for use in node.output.uses)
                node.pinned = is_overwritten and node.x.producer.kind in _SHARING


def note_faults(session: Session) -> None:
    """Tell the user of an input that has the fault already."""
    for graph in session.model.graphs:
        for node, _ in () if graph.revision else overwrites(graph):
            session.note(
                f"in the input, LiteRT's builtin {node} may overwrite a tensor that is still "
                "needed, so the original's own results may be wrong without a delegate"
            )


def copy_before_overwriting(session: Session) -> None:
    """In each edited graph, give a copy to an operator that would overwrite what is needed."""
    session.step = _GUARD, copy_before_overwriting.__name__
    for rewriter in session.rewriters(all_graphs=True):
        for node, position in list(overwrites(rewriter.graph)) if rewriter.graph.revision else ():
            with rewriter.transaction(node, forced=True) as edit:
                copy = stage_copy(edit, node.operands[position], node, node.origin)
                edit.set_operand(node, position, copy)


def overwrites(graph: Graph) -> Iterator[tuple[Node, int]]:
    """The operands that their operator may overwrite although another still needs the numbers."""
    owners: dict[Value, Value] = {}
    last_reader: dict[Value, int] = {}
    suspects = []
    for time, node in enumerate(graph):
        if node.kind in _SHARING and node.inputs and _may_share(node, node.inputs[0]):
            owners[node.output] = owners.get(node.operands[0], node.operands[0])
            continue
        for position, value in enumerate(node.inputs):
            if value:
                last_reader[owners.get(value, value)] = time
                if value in owners and _may_overwrite(node, position):
                    suspects.append((time, node, position, owners[value]))
    for time, node, position, owner in suspects:
        if last_reader[owner] > time and not _is_counted(owner):
            yield node, position


def _may_share(node: Node, operand: Value | None) -> bool:
    return bool(operand and operand.producer and node.outputs and not node.output.is_output)


def _may_overwrite(node: Node, position: int) -> bool:
    operand = node.inputs[position]
    if not (operand and position < _WRITABLE_OPERANDS.get(node.kind, 0)):
        return False
    if not _may_share(node, operand) or _references(operand) > 1:
        return False
    sizes = {_bytes(operand), _bytes(node.output)}
    return None in sizes or (len(sizes) == 1 and (_bytes(operand) or 0) > _NEVER_SHARED_BYTES)


def _is_counted(owner: Value) -> bool:
    """Whether the planner sees the other users: it is surely the first tensor in its memory."""
    producer = owner.producer
    assert producer
    in_place = any(_may_overwrite(producer, position) for position in range(len(producer.inputs)))
    return _references(owner) > 1 and not in_place


def _references(value: Value) -> int:
    return len(value.uses) + value.is_output


def _bytes(value: Value) -> int | None:
    return value.dtype.bytes_for(math.prod(value.shape)) if is_static(value.shape) else None
