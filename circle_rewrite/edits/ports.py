"""What every edit does with inputs and outputs: list them, replace them, and keep the record."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from circle_rewrite.ir import Graph, Model, Node, Origin, Signature, Value
from circle_rewrite.ops import Emitter
from circle_rewrite.rewrite import Session

SIDES = ("inputs", "outputs")


@dataclass
class Applied:
    """What the edits did. All but `notes` says how the new interface maps onto the original."""

    notes: list[str] = field(default_factory=list)
    sources: dict[Value, Value] = field(default_factory=dict)
    """For an input or output that an edit made: the original's tensor with the same numbers."""
    transposed: set[Value] = field(default_factory=set)
    """Inputs and outputs that are NHWC where their source is NCHW."""
    fed: dict[Graph, tuple[Value, ...]] = field(default_factory=dict)
    """Each graph's inputs once it was cut and resized."""
    followed: list[Node] = field(default_factory=list)
    """The operators whose constants were changed for a new size, other than the batch."""

    def source(self, port: Value) -> Value:
        return self.sources.get(port, port)


def signatures_of(model: Model, graph: Graph) -> list[Signature]:
    return [signature for signature in model.signatures if signature.graph is graph]


def ports(graph: Graph, sides: Iterable[str] = SIDES) -> Iterator[tuple[str, Value]]:
    """Each input and output with its side, once even if the graph lists it twice."""
    for side in sides:
        for port in dict.fromkeys(getattr(graph, side)):
            yield side, port


def replace_port(
    model: Model, graph: Graph, side: str, old: Value, new: Value, nodes: Sequence[Node]
) -> None:
    """Give `new` the name and place of `old` among the "inputs" or "outputs".

    `nodes` lead from one to the other, and are added at that end of the graph.
    """
    interface = {"inputs": graph.inputs, "outputs": graph.outputs}
    interface[side] = tuple(new if value is old else value for value in interface[side])
    graph.set_interface(**interface)
    for signature in signatures_of(model, graph):
        keyed = getattr(signature, side)
        keyed.update({name: new for name, value in keyed.items() if value is old})
    new.name = old.name
    if not (old.is_input or old.is_output):
        old.name = graph.fresh_name("inner")
    neighbours = old.users if side == "inputs" else filter(None, [old.producer])
    place = next(iter(graph), None) if side == "inputs" else None
    with Session(model).transaction(new.name, forced=True) as edit:
        edit.insert(list(nodes), place or graph, Origin(*(node.origin for node in neighbours)))


def ending_in(b: Emitter, result: Value) -> list[Node]:
    """The emitter's nodes, the last of which now writes a tensor that exists already."""
    b.nodes[-1].outputs.clear()
    b.nodes[-1].add_output(result)
    return b.nodes


def stand_in(value: Value) -> Value:
    """Take `value` away from its producer, which writes the returned tensor instead."""
    producer = value.producer
    assert producer and producer.graph
    spare = Value(producer.graph.fresh_name("inner"), value.dtype, value.shape, value.quantization)
    spare.declared, spare.producer, value.producer = value.declared, producer, None
    producer.outputs[producer.outputs.index(value)] = spare
    return spare


def change_arguments(session: Session, node: Node, arguments: Mapping[str, Any]) -> None:
    """Set index operands and options by name. The node's shapes are left as they are."""
    positions, options = node.op.positions, dict(node.options)
    with session.transaction(node, forced=True) as edit:
        for name, given in arguments.items():
            if name in positions:
                indices = Value.constant(np.array(given, np.int32))
                edit.set_operand(node, positions[name], indices, name)
            else:
                options[name] = given
        if node.kind == "RESHAPE" and options.get("new_shape"):
            options["new_shape"] = tuple(map(int, arguments["shape"]))
        edit.update(node, options=options)
