"""The changes that `cr.edit` makes to a graph's inputs and outputs, and to its signatures."""

from collections.abc import Mapping

from circle_rewrite.errors import UsageError
from circle_rewrite.ir import Graph, Model, Value
from circle_rewrite.ops import declare
from circle_rewrite.rewrite.refusal import require


class Side:
    """What is to become of the inputs, or of the outputs."""

    def __init__(self, kind: str, ports: tuple[Value, ...]) -> None:
        self.kind, self._ports = kind, ports
        self.added: dict[Value, str | None] = {}
        """With the name that each is to have."""
        self.successors: dict[Value, Value | None] = {}
        """None for a port that is dropped."""

    def __bool__(self) -> bool:
        return bool(self.added or self.successors)

    @property
    def newcomers(self) -> list[Value]:
        return [*self.added, *filter(None, self.successors.values())]

    def retire(self, old: Value, successor: Value | None = None) -> None:
        if old not in self._ports:
            raise UsageError(f"{old!r} is no {self.kind} of the graph being edited")
        if old in self.successors:
            raise UsageError(f"the {self.kind} {old.name!r} is dropped or replaced already")
        self.successors[old] = successor

    def follow(self, heirs: Mapping[Value, Value]) -> None:
        """A new tensor that replaces an old one lives on as that one."""
        self.added = {heirs.get(value, value): name for value, name in self.added.items()}
        self.successors = {old: new and heirs.get(new, new) for old, new in self.successors.items()}

    def ports(self) -> list[Value]:
        kept = (self.successors.get(port, port) for port in self._ports)
        return [*filter(None, kept), *self.added]

    def names(self) -> dict[Value, str]:
        """Of the newcomers."""
        found = {new: old.name for old, new in self.successors.items() if new}
        for number, (value, name) in enumerate(self.added.items(), len(self._ports)):
            stored = value.name if value.position is not None else ""
            found[value] = name or stored or f"{self.kind}_{number}"
        return found

    def keyed(self, former: Mapping[str, Value]) -> dict[str, Value]:
        """One side of a signature."""
        found = {key: new for key, old in former.items() if (new := self.successors.get(old, old))}
        for value in self.added:
            require(value.name not in found, f"a signature has an {self.kind} {value.name!r}")
            found[value.name] = value
        return found


def require_entry_point(model: Model, graph: Graph) -> None:
    is_called = any(graph in node.subgraphs for node in model.nodes())
    require(graph in model.entry_graphs() and not is_called, "its callers need its interface")


def set_interface(model: Model, graph: Graph, inputs: Side, outputs: Side) -> None:
    """The last step of an edit, once the new nodes are in the graph."""
    require(outputs.ports(), "no output would be left")
    graph.set_interface(inputs.ports(), outputs.ports())
    graph.remove_dead(old.producer for old in outputs.successors)
    for old in inputs.successors:
        is_needed = old.uses or old.is_output
        require(not is_needed, f"the input {old.name!r} is still needed: replace what it stood for")
    names = inputs.names() | outputs.names()
    ports = [names.get(port, port.name) for port in dict.fromkeys(graph.inputs + graph.outputs)]
    for name in filter(None, names.values()):
        require(ports.count(name) == 1, f"the name {name!r} would stand for two tensors")
    for value in graph.values():
        if value in names:
            value.name = names[value]
            value.declared = value.declared if value.shape is None else declare(value)
        elif value.name and value.name in names.values():
            value.name = graph.fresh_name("inner")
    for signature in (each for each in model.signatures if each.graph is graph):
        signature.inputs = inputs.keyed(signature.inputs)
        signature.outputs = outputs.keyed(signature.outputs)
    model.keep_signature_tensors()
