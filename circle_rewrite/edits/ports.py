"""What every edit does with inputs and outputs: find them, replace them, and keep the record."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from circle_rewrite.errors import ModelError, UsageError
from circle_rewrite.ir import Graph, Model, Node, Origin, Signature, Value
from circle_rewrite.rewrite import Rewriter, Session
from circle_rewrite.spelling import unknown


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
    former_batch: dict[Graph, int] = field(default_factory=dict)
    """For graphs whose operators were changed for a new batch."""
    batch_axes: dict[Value, int] = field(default_factory=dict)
    """In those graphs, the axis along which a tensor holds one example after the other."""

    def source(self, port: Value) -> Value:
        return self.sources.get(port, port)


def refuse_sealed(model: Model) -> None:
    if model.sealed:
        raise ModelError(f"the model cannot be edited, because {model.sealed}")


def entry_graphs(model: Model) -> list[Graph]:
    return list(dict.fromkeys([model.main, *(signature.graph for signature in model.signatures)]))


def signatures_of(model: Model, graph: Graph) -> list[Signature]:
    return [signature for signature in model.signatures if signature.graph is graph]


class Names:
    """Finds a tensor by its own name, by its name in a signature, or by `#index`."""

    def __init__(self, model: Model, graphs: Iterable[Graph], *, inputs_only: bool = False) -> None:
        self._kind = "input" if inputs_only else "tensor"
        self._tables = {graph: _name_table(model, graph, inputs_only) for graph in graphs}

    def find(self, name: str) -> dict[Graph, Value]:
        """The tensor of this name in each graph that has one. Raises UsageError if none has."""
        found = {graph: table[name] for graph, table in self._tables.items() if name in table}
        if not found:
            known = {n for table in self._tables.values() for n in table if not n.startswith("#")}
            raise UsageError(unknown(self._kind, name, known))
        for first, *others in found.values():
            if others:
                choices = ", ".join(f"'#{value.position}'" for value in (first, *others[:9]))
                raise UsageError(f"several tensors are named {name!r}; choose one of {choices}")
        return {graph: values[0] for graph, values in found.items()}


def _name_table(model: Model, graph: Graph, inputs_only: bool) -> dict[str, list[Value]]:
    values = graph.inputs if inputs_only else graph.values()
    aliases = [
        pair
        for signature in signatures_of(model, graph)
        for pair in (*signature.inputs.items(), *(() if inputs_only else signature.outputs.items()))
    ]
    table: dict[str, list[Value]] = {}
    # Where spellings collide, the later kind wins.
    for pairs in (
        ((f"#{value.position}", value) for value in values),
        aliases,
        ((value.name, value) for value in values),
        ((value.name, value) for value in values if value.is_input or value.is_output),
    ):
        named: dict[str, dict[Value, None]] = {}
        for name, value in pairs:
            named.setdefault(name, {})[value] = None
        table.update((name, list(found)) for name, found in named.items() if name)
    return table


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
        ports = getattr(signature, side)
        ports.update({name: new for name, value in ports.items() if value is old})
    new.name = old.name
    if not (old.is_input or old.is_output):
        old.name = graph.fresh_name("inner")
    neighbours = old.users if side == "inputs" else filter(None, [old.producer])
    rewriter = Rewriter(Session(model), graph, model.graphs.index(graph))
    place = next(iter(graph), None) if side == "inputs" else None
    rewriter.add(nodes, place, Origin(*(node.origin for node in neighbours)))


def stand_in(value: Value) -> Value:
    """Take `value` away from its producer, which writes the returned tensor instead."""
    producer = value.producer
    assert producer and producer.graph
    spare = Value(producer.graph.fresh_name("inner"), value.dtype, value.shape, value.quantization)
    spare.declared, spare.producer, value.producer = value.declared, producer, None
    producer.outputs[producer.outputs.index(value)] = spare
    return spare
