"""The variables that a WHILE carries from round to round as integers."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from circle_rewrite.ir import DType, Graph, Model, Node, Value
from circle_rewrite.ir.walks import upstream
from circle_rewrite.ops import stored_constant


class Carried(NamedTuple):
    """One variable. Its five tensors have to agree in type and scale."""

    loop: Node
    position: int
    dtype: DType

    @property
    def parameter(self) -> Value:
        """As the body takes it."""
        return self.loop.body_subgraph.inputs[self.position]

    def tensors(self) -> list[Value]:
        body: Graph = self.loop.body_subgraph
        sides = body.inputs, body.outputs, self.loop.outputs, self.loop.operands
        return [side[self.position] for side in sides if not stored_constant(side[self.position])]


def carried_integers(model: Model, types: Mapping[Node, DType]) -> Iterator[Carried]:
    """A variable takes the type of what writes it, or else of all that read it."""
    callers = Counter(graph for node in model.nodes() for graph in node.subgraphs)
    callers.update(model.entry_graphs())
    for loop in (node for node in model.nodes() if node.kind == "WHILE" and not node.pinned):
        condition, body = loop.cond_subgraph, loop.body_subgraph
        if callers[condition] != 1 or callers[body] != 1 or None in loop.inputs:
            continue
        for position, (old, new) in enumerate(zip(body.inputs, body.outputs, strict=True)):
            deciding = old.users if new is old else [new.producer]
            found = {types.get(node) if node else None for node in deciding}
            is_handed_on = old.is_output and new is not old
            is_free = old.dtype is DType.FLOAT32 and not condition.inputs[position].uses
            if is_free and found and None not in found and not is_handed_on:
                yield Carried(loop, position, DType.INT16 if DType.INT16 in found else DType.INT8)


def accumulating_nodes(model: Model) -> set[Node]:
    """Those that take a variable to its next value past every layer, as for an LSTM's cell state.

    Their rounding errors add up over the rounds, where a layer would let them fade. The gates
    that feed them and the function that reads them belong to them, as in the fused kernel.
    """
    found: set[Node] = set()
    for body in (node.body_subgraph for node in model.nodes() if node.kind == "WHILE"):
        arithmetic = {node for node in body if node.op.elementwise and not node.op.fixed_scales}
        for old, new in zip(body.inputs, body.outputs, strict=True):
            feeding = upstream([new], within=arithmetic)
            path = [node for node in feeding if old in node.operands and not node.op.shares_scale]
            if old.dtype is DType.FLOAT32 and path:
                writers = {value.producer for node in feeding for value in node.operands}
                readers = {user for node in feeding for user in node.output.users}
                found |= feeding | {n for n in writers | readers if n and n.op.fixed_scales}
    return found
