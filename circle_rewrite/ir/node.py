"""Nodes: the operators of a graph."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from copy import copy
from typing import TYPE_CHECKING, Any

from circle_rewrite.ir.buffer import Buffer
from circle_rewrite.ir.op import Op
from circle_rewrite.ir.origin import NO_ORIGIN
from circle_rewrite.ir.value import NO_EXTRAS, Value

if TYPE_CHECKING:
    from circle_rewrite.ir.attributes import Attributes
    from circle_rewrite.ir.graph import Graph
else:
    Attributes = object

SUBGRAPH_OPTIONS = frozenset({
    "body_subgraph", "branch_subgraphs", "called_computations", "comparator_subgraph",
    "cond_subgraph", "decomposition_subgraph", "else_subgraph", "init_subgraph", "subgraph",
    "then_subgraph", "update_computation_subgraph",
})  # fmt: skip
"""Options that hold a graph, or a tuple of graphs."""


class Node(Attributes):
    """One operator. Operands and options read as attributes: `sub.x`, `conv.stride_h`."""

    __slots__ = (
        "custom_options", "extras", "graph", "inputs", "intermediates", "kind", "next", "op",
        "options", "options_table", "origin", "outputs", "pinned", "previous", "version",
    )  # fmt: skip

    def __init__(self, op: Op, inputs: Iterable[Value | None], options: Mapping[str, Any]) -> None:
        self.op = op
        self.kind = op.name
        """The operator's name in the schema, or a custom operator's own."""
        self.inputs = list(inputs)
        """None is an optional operand that is left out. Change these through the graph."""
        self.options = options
        """Shared between nodes: replace the mapping, never change it."""
        self.options_table = op.options_table
        self.outputs: list[Value] = []
        self.version = 1
        self.origin = NO_ORIGIN
        self.pinned = False
        """Never matched, moved or removed: it touches a variable, is ordered by a control edge,
        or does not fit its operator's description."""
        self.custom_options: Buffer | None = None
        self.intermediates: tuple[Value | None, ...] = ()
        self.extras = NO_EXTRAS
        """Fields of the file that only need to be written back."""
        self.graph: Graph | None = None
        self.previous: Node | None = None
        self.next: Node | None = None

    def __repr__(self) -> str:
        return f"{self.kind} {self.name!r}"

    @property
    def name(self) -> str:
        """Files name tensors only, so a node goes by its first result."""
        return self.outputs[0].name if self.outputs else ""

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def operands(self) -> list[Value]:
        """The inputs that are present."""
        return [value for value in self.inputs if value]

    @property
    def data(self) -> list[Value]:
        """The operands that are computed on, as opposed to axes, sizes and indices."""
        indices = self.op.index_positions
        return [value for i, value in enumerate(self.inputs) if value and i not in indices]

    @property
    def has_effects(self) -> bool:
        return self.pinned or not self.op.pure

    @property
    def subgraphs(self) -> list[Graph]:
        if SUBGRAPH_OPTIONS.isdisjoint(self.options):
            return []
        held = [value for name, value in self.options.items() if name in SUBGRAPH_OPTIONS and value]
        return [graph for each in held for graph in (each if isinstance(each, tuple) else [each])]

    def become(self, op: Op) -> None:
        """Turn into another operator, with its default options."""
        self.op, self.kind, self.version = op, op.name, 1
        self.options, self.options_table = op.defaults, op.options_table

    def copy(self, inputs: Iterable[Value | None]) -> Node:
        """The same operator on other operands, outside any graph and without results so far."""
        twin = copy(self)
        twin.inputs, twin.outputs = list(inputs), []
        twin.graph = twin.previous = twin.next = None
        return twin

    def add_output(self, value: Value) -> None:
        value.producer = self
        self.outputs.append(value)


def expose(names: Iterable[str]) -> None:
    """Let operands and options of these names read as attributes of nodes.

    `__getattr__` would need no list, but Python 3.11 then reads every attribute the slow way.
    """
    for name in names:
        if not hasattr(Node, name):
            setattr(Node, name, _operand_or_option(name))


def _operand_or_option(name: str) -> property:
    def read(node: Node) -> Any:
        op = node.op
        if (position := op.positions.get(name)) is not None:
            if op.variadic and position == len(op.operands) - 1:
                return node.inputs[position:]
            return node.inputs[position] if position < len(node.inputs) else None
        if name in node.options:
            return node.options[name]
        raise AttributeError(f"{op.name} has no operand or option {name!r}")

    return property(read)
