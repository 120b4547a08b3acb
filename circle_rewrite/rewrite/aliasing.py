"""Keeps rewritten graphs clear of a fault in LiteRT's memory planner.

The planner lets a reshape share its operand's bytes, and lets some operators write over an operand
that nothing else reads. It counts the readers of that operand and of the first tensor in those
bytes, but not of the tensors in between. In

    t = tanh(x) + 1;  y = reshape(t) * 2;  z = -t

the product overwrites `t` before `z` reads it. Any rewrite can bring such a graph about.
"""

from collections.abc import Iterator

from circle_rewrite.ir import Graph, Node, Value, product
from circle_rewrite.ops import Emitter
from circle_rewrite.rewrite.rewriter import Rewriter
from circle_rewrite.rewrite.rules import Pass, Phase

_SHARING = frozenset({"BITCAST", "EXPAND_DIMS", "RESHAPE", "SQUEEZE"})
_OVERWRITING = {"ADD": 2, "DIV": 2, "DYNAMIC_UPDATE_SLICE": 1, "MUL": 2, "SOFTMAX": 1, "SUB": 2}
"""How many leading operands each may write over."""
_SCALAR_BYTES = 4

_GUARD = Pass("guard_shared_memory", "No operator overwrites a tensor in use.", Phase.FINISH)


def copy_before_overwriting(rewriter: Rewriter) -> None:
    """Give each operator that would overwrite a tensor in use a copy to work on."""
    rewriter.session.step = _GUARD, copy_before_overwriting.__name__
    for node, position, value in list(overwrites_in_use(rewriter.graph)):
        b = Emitter()
        # The one copy that needs no shape, and that shares no memory itself.
        copy = b.Maximum(value, value, quantization=value.quantization)
        if value.dtype in (copy.producer.op.types or ()):
            rewriter.add(b.nodes, node, node.origin)
            rewriter.graph.set_input(node, position, copy)
            rewriter.record(node.name, (), b.nodes, node.origin)


def pin_copies(graph: Graph) -> None:
    """Keep rules from removing the copies of an earlier run, which look needless."""
    for node in graph:
        for _, value in _overwritable(node):
            copy = value.producer
            if copy and copy.kind == "MAXIMUM" and not copy.pinned and copy.x is copy.y:
                copy.pinned = bool(copy.x.producer) and copy.x.producer.kind in _SHARING


def overwrites_in_use(graph: Graph) -> Iterator[tuple[Node, int, Value]]:
    """Operators, and the operand of each, whose bytes a later operator still has to read."""
    owners: dict[Value, Value] = {}
    last_read: dict[Value, int] = {}
    for step, node in enumerate(graph):
        for value in node.operands:
            last_read[owners.get(value, value)] = step
        source = node.inputs[0] if node.kind in _SHARING and node.inputs and node.outputs else None
        if source and source.producer and not node.output.is_output:
            owners[node.output] = owners.get(source, source)
    for step, node in enumerate(graph):
        for position, value in _overwritable(node):
            owner = owners.get(value)
            if owner and last_read[owner] > step and not _readers_are_counted(owner):
                yield node, position, value


def _readers_are_counted(owner: Value) -> bool:
    is_first_in_its_bytes = not owner.producer or not any(_overwritable(owner.producer))
    return is_first_in_its_bytes and len(owner.uses) + owner.is_output > 1


def _overwritable(node: Node) -> Iterator[tuple[int, Value]]:
    if node.kind not in _OVERWRITING or not node.outputs or node.output.is_output:
        return
    for position, value in enumerate(node.inputs[: _OVERWRITING[node.kind]]):
        is_spare = value and value.producer and len(value.uses) == 1 and not value.is_output
        if value and is_spare and _may_fit(value, node.output):
            yield position, value


def _may_fit(operand: Value, result: Value) -> bool:
    if operand.shape is None or result.shape is None:
        return True
    count, needed = product(operand.shape), product(result.shape)
    if isinstance(count, int) and operand.dtype.bytes_for(count) <= _SCALAR_BYTES:
        return False
    return count == needed or not (isinstance(count, int) and isinstance(needed, int))
