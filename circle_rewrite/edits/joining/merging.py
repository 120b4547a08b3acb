"""Puts two models into one graph, and leads outputs of the first into inputs of the second."""

from collections.abc import Container, Iterable
from dataclasses import dataclass
from itertools import count
from typing import Any

from circle_rewrite.edits.joining.links import Connections, Link, adapted, links_between
from circle_rewrite.edits.naming import DEBUG_METADATA
from circle_rewrite.errors import ModelError, UsageError
from circle_rewrite.formats.metadata import GRAPH_METADATA
from circle_rewrite.ir import Model, Signature, Value
from circle_rewrite.ir.model import Archive
from circle_rewrite.ir.walks import reachable
from circle_rewrite.ops import declare, infer_model
from circle_rewrite.passes.circle.conversion import convert
from circle_rewrite.passes.cleanup.dead_code import may_call_by_number
from circle_rewrite.rewrite.editor import edit


@dataclass(frozen=True)
class Joined:
    """Its inputs are the first model's and then what is left of the second's. Its outputs are the
    second's and then what is left of the first's."""

    model: Model
    seam: dict[Link, Value]
    """What the second model's operators read in the place of each input."""
    notes: list[str]


def joined(first: Model, second: Model, connect: Connections = ()) -> Joined:
    """Neither model is changed."""
    for which, each in (("first", first), ("second", second)):
        _require_plain(each, which)
    links, notes = links_between(first, second, connect), list[str]()
    model, second = first.clone(), second.clone()
    convert(second, model.format)
    given, wanted, passed = model.main.outputs, second.main.inputs, second.main.outputs
    fed = dict.fromkeys(given[link.output] for link in links)
    keys = [_keys(each, side) for each in (model, second) for side in ("inputs", "outputs")]
    _side_by_side(model, second)
    seam = {}
    with edit(model) as b:
        for link in links:
            port = wanted[link.input]
            seam[link] = value = adapted(b, given[link.output], port, notes)
            port.shape = value.shape
            b.replace(port, value)
            b.drop_input(port)
            if port in passed:
                port.name = _free(port.name, {v.name for v in (*model.main.inputs, *given)})
                b.replace_output(port, value)
        for value in fed:
            b.drop_output(value)
    try:
        infer_model(model, strict=True)
    except ModelError as error:
        raise UsageError(f"the second model cannot take what the first gives: {error}") from error
    graph = model.main
    for value in (v for v in graph.outputs if v.shape is not None):
        value.declared = declare(value)
    _name_apart(model)
    if model.signatures or second.signatures:
        key = (model.signatures or second.signatures)[0].key
        inputs = _keyed(graph.inputs, keys[2] | keys[0])
        model.signatures = [Signature(key, graph, inputs, _keyed(graph.outputs, keys[1] | keys[3]))]
    notes += _merge_metadata(model, second)
    return Joined(model, seam, notes)


def _require_plain(model: Model, which: str) -> None:
    if model.sealed:
        raise ModelError(f"the {which} model cannot be joined, because {model.sealed}")
    if model.entry_graphs()[1:] or any(each.inner_tensors() for each in model.signatures):
        raise UsageError(
            f"the {which} model has signatures beside its main graph's interface: "
            "keep one with `optimize --signature` first"
        )
    has_uncalled = len(reachable([model.main])) < len(model.graphs)
    if which == "second" and has_uncalled and any(map(may_call_by_number, model.nodes())):
        raise ModelError("the second model has subgraphs that a custom operator may call by number")


def _side_by_side(model: Model, second: Model) -> None:
    """Moves all of the second model's operators after the first's."""
    _separate_state(model, second)
    graph, other = model.main, second.main
    offset = len(graph.values())
    for value in other.values():
        value.position = None if value.position is None else value.position + offset
    for node in other:
        other.remove(node)
        graph.insert(node)
    graph.control_edges = [*graph.control_edges, *other.control_edges]
    graph.set_interface([*graph.inputs, *other.inputs], [*other.outputs, *graph.outputs])
    model.set_graphs([*model.graphs, *second.graphs[1:]])


def _separate_state(first: Model, second: Model) -> None:
    """Variables and tables go by name, and two models of one converter use the same ones."""
    for kind, option in (("VAR_HANDLE", "shared_name"), ("HASHTABLE", "table_id")):
        theirs, own = ([n for n in each.nodes() if n.kind == kind] for each in (first, second))
        if not theirs:
            continue
        taken = {node.options.get(option) for node in (*theirs, *own)}
        renamed = {}
        for name in dict.fromkeys(node.options.get(option) for node in own):
            spare = count() if kind == "HASHTABLE" else (f"{name or ''}_{n}" for n in count(2))
            renamed[name] = next(each for each in spare if each not in taken)
            taken.add(renamed[name])
        for node in own:
            node.options = {**node.options, option: renamed[node.options.get(option)]}


def _name_apart(model: Model) -> None:
    """Inputs and outputs have the first claim to a name."""
    graph, taken = model.main, set[str]()
    for value in dict.fromkeys((*graph.inputs, *graph.outputs, *graph.values())):
        if value.name:
            value.name = _free(value.name, taken)
            taken.add(value.name)


def _free(name: str, taken: Container[str]) -> str:
    numbered = (f"{name}_{number}" for number in count(2))
    return name if name not in taken else next(each for each in numbered if each not in taken)


def _keys(model: Model, side: str) -> dict[Value, str]:
    return {v: key for each in model.signatures[:1] for key, v in getattr(each, side).items()}


def _keyed(ports: Iterable[Value], keys: dict[Value, str]) -> dict[str, Value]:
    found: dict[str, Value] = {}
    for port in dict.fromkeys(ports):
        found[_free(keys.get(port) or port.name or "tensor", found)] = port
    return found


def _merge_metadata(model: Model, second: Model) -> list[str]:
    """What described one of the two does not describe both. Files, such as labels, stay."""
    entries = [*model.metadata, *second.metadata]
    kept = {e.name: e for e in entries if e.name in GRAPH_METADATA}
    dropped = sorted({entry.name for entry in entries} - {*kept, *DEBUG_METADATA})
    model.metadata, model.unnamed_metadata, model.trailer = [], [], None
    for name in kept:
        stated = max((bytes(e.data) for e in entries if e.name == name), key=_release)
        model.set_metadata(name, stated)
    model.main.touch()  # The writer then brings those up to date.
    notes = [f"dropped the metadata {', '.join(dropped)} of the parts"] if dropped else []
    archives = [each.archive for each in (model, second) if each.archive]
    files: dict[str, Any] = {}
    for info, content in (file for archive in archives for file in archive.files):
        if files.get(info.filename, (info, content))[1] != content:
            notes.append(f"both models hold a file {info.filename!r}, and the second's is kept")
        files[info.filename] = info, content
    model.archive = Archive(list(files.values())) if files else None
    return notes


def _release(stated: bytes) -> list[int]:
    return [int(part) for part in stated.rstrip(b"\0").split(b".") if part.isdigit()]
