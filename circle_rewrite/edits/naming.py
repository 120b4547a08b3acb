"""Changing and dropping names. Tensors keep their indices, so a memory plan stays valid."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from circle_rewrite.edits.ports import Names, entry_graphs
from circle_rewrite.errors import UsageError
from circle_rewrite.ir import Model, Value

_DEBUG_METADATA = ("CONVERSION_METADATA", "ONE_op_table", "ONE_source_table", "debug_metadata")


def rename(model: Model, names: Mapping[str, str]) -> None:
    """A tensor gets its new name in the graph and in every signature. Names may be swapped."""
    known = Names(model)
    new: dict[Value, str] = {}
    for old, name in names.items():
        for value in known.find(old).values():
            if new.setdefault(value, name) != name:
                raise UsageError(f"{value.name!r} is given two new names")
    for graph in entry_graphs(model):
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
    entries = entry_graphs(model)
    model.extras = _without(model.extras, "description")
    for name in _DEBUG_METADATA:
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
