"""Finding, changing and dropping names. Tensor indices stay, and so does a memory plan."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from circle_rewrite.edits.ports import signatures_of
from circle_rewrite.errors import UsageError
from circle_rewrite.ir import Graph, Model, Value
from circle_rewrite.support.spelling import unknown

_MOST_SHOWN = 3
DEBUG_METADATA = ("CONVERSION_METADATA", "ONE_op_table", "ONE_source_table", "debug_metadata")


class Names:
    """Finds a tensor by its name here or in a signature, a unique part of one, or `#index`."""

    def __init__(self, model: Model, *, inputs_only: bool = False) -> None:
        self._model, self._kind = model, "input" if inputs_only else "tensor"
        self._tables = {g: _name_table(model, g, inputs_only) for g in model.entry_graphs()}

    def find(self, name: str) -> dict[Graph, Value]:
        """The tensor of this name in each graph that has one. Raises UsageError if none has."""
        found = {graph: table[name] for graph, table in self._tables.items() if name in table}
        if not found and len(holding := self._holding(name)) == 1:
            return self.find(holding[0])
        if not found:
            raise UsageError(self._not_found(name))
        for first, *others in found.values():
            if others:
                choices = ", ".join(f"'#{value.position}'" for value in (first, *others[:9]))
                raise UsageError(f"several tensors are named {name!r}; choose one of {choices}")
        return {graph: values[0] for graph, values in found.items()}

    def _not_found(self, name: str) -> str:
        for number, graph in enumerate(self._model.graphs):
            if graph not in self._tables and any(value.name == name for value in graph.values()):
                return f"{name!r} lies inside subgraph {number}, which is no entry point"
        if holding := self._holding(name):
            shown = " or ".join(map(repr, holding[:_MOST_SHOWN]))
            return f"unknown {self._kind} {name!r}; did you mean {shown}?"
        return unknown(self._kind, name, self._known())

    def _known(self) -> set[str]:
        return {n for table in self._tables.values() for n in table if not n.startswith("#")}

    def _holding(self, part: str) -> list[str]:
        """Converters put scopes before a layer's name, and join the names of fused layers.

        One name for each tensor, which may also have one in a signature.
        """
        shortest: dict[tuple[Value, ...], str] = {}
        for name in sorted((n for n in self._known() if part in n), key=lambda n: (len(n), n)):
            tensors = tuple(v for table in self._tables.values() for v in table.get(name, ()))
            shortest.setdefault(tensors, name)
        return list(shortest.values())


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


def rename(model: Model, names: Mapping[str, str]) -> None:
    """A tensor gets its new name in the graph and in every signature. Names may be swapped."""
    known = Names(model)
    new: dict[Value, str] = {}
    for old, name in names.items():
        for value in known.find(old).values():
            if new.setdefault(value, name) != name:
                raise UsageError(f"{value.name!r} is given two new names")
    for graph in model.entry_graphs():
        _expect_distinct((new.get(value, value.name) for value in graph.values()), names)
    for signature in model.signatures:
        for side in (signature.inputs, signature.outputs):
            pairs = [(new.get(value, key), value) for key, value in side.items()]
            _expect_distinct((key for key, _ in pairs), names)
            side.clear()
            side.update(pairs)
    for value, name in new.items():
        value.name = name


def _expect_distinct(names: Iterable[str], renamed: Mapping[str, str]) -> None:
    counts = Counter(names)
    for name in renamed.values():
        if counts[name] > 1:
            raise UsageError(f"the name {name!r} would stand for two tensors")


def strip(model: Model) -> None:
    entries = model.entry_graphs()
    model.extras = _without(model.extras, "description")
    for name in DEBUG_METADATA:
        model.set_metadata(name, None)
    for graph in model.graphs:
        for owner in (graph, *graph):
            owner.extras = _without(owner.extras, "debug_metadata_index")
        for value in graph.values():
            if graph in entries and (value.is_input or value.is_output):
                continue
            # An empty name is written, because onert crashes on a tensor that has none.
            value.name, value.extras = "", {**value.extras, "name": ""}
            # The ranges that calibration saw; kernels only read scales and zero points.
            if value.quantization:
                value.quantization = replace(value.quantization, minimum=None, maximum=None)
            elif not value.extras.get("quantization", {}).get("scale"):
                value.extras = _without(value.extras, "quantization")


def _without(fields: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    return {key: item for key, item in fields.items() if key != name} if name in fields else fields
