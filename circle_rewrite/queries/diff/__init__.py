"""What differs between two models, whatever the order and the names of their operators."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from circle_rewrite.edits.naming import DEBUG_METADATA
from circle_rewrite.formats import StrPath, load
from circle_rewrite.formats.metadata import BUFFER_LOCATION, GRAPH_METADATA, MEMORY_PLAN
from circle_rewrite.ir import Graph, Model
from circle_rewrite.pipeline.footprint import file_bytes, footprint
from circle_rewrite.pipeline.options import Options
from circle_rewrite.queries.diff.changes import Change, Detail, Diff, Totals
from circle_rewrite.queries.diff.graphs import graph_changes
from circle_rewrite.queries.diff.matching import Matching
from circle_rewrite.targets import Target

__all__ = ["Change", "Detail", "Diff", "diff"]


def diff(first: StrPath | Model, second: StrPath | Model, *, target: StrPath | None = None) -> Diff:
    """It is true if the models differ. `target` is what RAM and cost are given for."""
    loaded = Options(target=os.fspath(target) if target else None).loaded_target()
    old, new = (each if isinstance(each, Model) else load(each) for each in (first, second))
    changes = [*_graphs(old, new), *_by_name("metadata", _metadata(old), _metadata(new))]
    changes += _by_name("file", _files(old), _files(new))
    if old.format != new.format:
        changes.append(Change("changed", "format", "", [Detail("format", old.format, new.format)]))
    return Diff(changes, _totals(old, loaded), _totals(new, loaded))


def _graphs(old: Model, new: Model) -> Iterator[Change]:
    """Graphs correspond by their signatures, by their callers, and else in their order."""
    keyed = [{each.key: each.graph for each in model.signatures} for model in (old, new)]
    pending = [
        (old.main, new.main),
        *((g, keyed[1][k]) for k, g in keyed[0].items() if k in keyed[1]),
    ]
    if len(old.signatures) == len(new.signatures) == 1:
        pending = [(old.signatures[0].graph, new.signatures[0].graph), (old.main, new.main)]
    matchings: dict[tuple[Graph, Graph], Matching] = {}
    while True:
        left = [
            [graph for graph in model.graphs if all(pair[side] is not graph for pair in matchings)]
            for side, model in enumerate((old, new))
        ]
        if not (pending := pending or list(zip(*left, strict=False))[:1]):
            break
        if (pair := pending.pop(0)) not in matchings:
            matchings[pair] = matching = Matching(*pair)
            yield from graph_changes(matching, new.graphs.index(pair[1]))
            for before, after in matching.nodes.items():
                pending += zip(before.subgraphs, after.subgraphs, strict=False)
    yield from (Change("removed", "subgraph", graph.name) for graph in left[0])
    yield from (Change("added", "subgraph", graph.name) for graph in left[1])
    yield from _by_name("signature", _signatures(old), _signatures(new))


def _signatures(model: Model) -> dict[str, dict[str, Any]]:
    """Each key, with the name of the tensor that it stands for."""
    return {
        each.key: {
            f"{side[:-1]} {key!r}": value.name
            for side in ("inputs", "outputs")
            for key, value in getattr(each, side).items()
        }
        for each in model.signatures
    }


def _metadata(model: Model) -> dict[str, bytes]:
    """Without what converters note of themselves, and what follows from the graph."""
    ignored = (*DEBUG_METADATA, *GRAPH_METADATA, BUFFER_LOCATION)
    found = {each.name: bytes(each.data) for each in model.metadata if each.name not in ignored}
    # A plan goes by the numbers of tensors. What it is worth shows in the RAM.
    return found | {MEMORY_PLAN: b""} if MEMORY_PLAN in found else found


def _files(model: Model) -> dict[str, bytes]:
    return {info.filename: data for info, data in (model.archive.files if model.archive else ())}


def _by_name(part: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[Change]:
    for name in {**old, **new}:
        if name not in old or name not in new:
            yield Change("added" if name in new else "removed", part, name)
        elif (before := old[name]) != (after := new[name]):
            if isinstance(before, bytes):
                details = [Detail("content", text=f"{len(before):,} -> {len(after):,} other bytes")]
            else:
                keys = (key for key in before | after if before.get(key) != after.get(key))
                details = [Detail(key, before.get(key), after.get(key)) for key in keys]
            yield Change("changed", part, name, details)


def _totals(model: Model, target: Target | None) -> Totals:
    found = footprint(model, target)
    return Totals(found.ram_bytes, file_bytes(model), found.macs, found.cost, found.unit)
