"""Keeping LiteRT's memory planner from overwriting a tensor that is still needed.

The planner lets a reshape share its operand's bytes, and lets some operators write over an operand
that has no other user. It counts the users of that operand and of the first tensor in those bytes,
but not of the ones between. So in

    b = add(tanh(x), 1);  c = mul(reshape(b), 3);  d = cos(b)

MUL overwrites b before COS reads it. Any edit or rewrite can bring this about in a sound graph,
which is why the guard is no pass, and comes after all of them.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from circle_rewrite.ir import Graph, Model, Node, Value, is_static
from circle_rewrite.ops import Emitter
from circle_rewrite.rewrite import Rewriter, Session

_SHARING = frozenset({"BITCAST", "EXPAND_DIMS", "RESHAPE", "SQUEEZE"})
_OVERWRITING = {"ADD": 2, "DIV": 2, "MUL": 2, "SUB": 2, "SOFTMAX": 1, "DYNAMIC_UPDATE_SLICE": 1}
"""With the number of leading operands whose bytes they may take."""
_NEVER_SHARED_BYTES = 4
_MOST_READERS_TO_MOVE = 16


@dataclass
class _Storage:
    """A tensor and its reshapes."""

    is_guarded: bool
    """The planner sees that it has several users."""
    is_output: bool = False
    readers: list[Node] = field(default_factory=list)


def guard_shared_tensors(session: Session) -> bool:
    """Make the edited graphs safe, by order if possible and else by a copy. True if any was not."""
    revision = session.model.revision
    for number, graph in enumerate(session.model.graphs):
        if graph.revision:
            _guard(Rewriter(session, graph, number))
    return session.model.revision != revision


def keep_guarding_copies(model: Model) -> None:
    """Before the passes: pin the copies of an earlier run, which look useless to them."""
    for graph in model.graphs:
        if copies := set(filter(_is_guarding_copy, graph)):
            for node, _, _ in _hazards(graph, copies):
                node.pinned |= node in copies


def _guard(rewriter: Rewriter) -> None:
    graph = rewriter.graph
    hazards = list(_hazards(graph, set()))
    places = {node: place for place, node in enumerate(graph)} if hazards else {}
    for node, position, storage in hazards:
        if not storage.is_output and len(storage.readers) <= _MOST_READERS_TO_MOVE:
            late = [reader for reader in storage.readers if places[reader] > places[node]]
            if all(_can_run_at(reader, places[node], places) for reader in late):
                for reader in late:
                    graph.move(reader, before=node)
                    places[reader] = places[node]
                continue
        b, value = Emitter(), node.operands[position]
        rank = value.rank or 0
        copy = (
            b.Slice(value, [0] * rank, [-1] * rank)
            if 0 < rank <= 5
            else b.Maximum(value, value, quantization=value.quantization)
        )
        rewriter.add(b.nodes, node, node.origin)
        places[copy.producer] = places[node]
        graph.set_input(node, position, copy)
        rewriter.session.note(f"{node} reads a copy, or LiteRT would overwrite a tensor in use")


def _can_run_at(reader: Node, place: int, places: dict[Node, int]) -> bool:
    """Reading earlier is harmless. Overwriting earlier might not be."""
    if reader.has_effects or any(_overwritable(reader)):
        return False
    return all(places[value.producer] < place for value in reader.operands if value.producer)


def _hazards(graph: Graph, copies: set[Node]) -> Iterator[tuple[Node, int, _Storage]]:
    """Each operand that may be overwritten too early, or would be without one of the `copies`."""
    storages: dict[Value, _Storage] = {}
    suspects = []
    for node in graph:
        is_reshape = node.kind in _SHARING and bool(node.operands and node.outputs)
        shared = (
            storages.get(node.operands[0]) if is_reshape and not node.output.is_output else None
        )
        taken = [
            (node, position, storages[value])
            for position, value in ([(0, node.x)] if node in copies else _overwritable(node))
            if value in storages and not storages[value].is_guarded
        ]
        suspects += taken
        for value in node.operands[bool(shared) :] if node.kind != "SHAPE" else ():
            if value in storages:
                storages[value].readers.append(node)
        for value in node.outputs:
            is_first = not taken or node in copies
            is_guarded = is_first and len(value.uses) + value.is_output > 1
            storages[value] = shared or _Storage(is_guarded, value.is_output)
    for node, position, storage in suspects:
        if storage.is_output or storage.readers[-1] is not node:
            yield node, position, storage


def _overwritable(node: Node) -> Iterator[tuple[int, Value]]:
    if node.kind not in _OVERWRITING or not node.outputs or node.output.is_output:
        return
    size = _size(node.output)
    for position, value in enumerate(node.operands[: _OVERWRITING[node.kind]]):
        if value.producer and len(value.uses) == 1 and not value.is_output:
            own = _size(value)
            if own is None or (size in (None, own) and own > _NEVER_SHARED_BYTES):
                yield position, value


def _size(value: Value) -> int | None:
    return value.dtype.bytes_for(math.prod(value.shape)) if is_static(value.shape) else None


def _is_guarding_copy(node: Node) -> bool:
    if node.kind not in ("SLICE", "MAXIMUM") or node.pinned or len(node.output.uses) != 1:
        return False
    is_whole = node.x is node.y if node.kind == "MAXIMUM" else node.x.shape == node.output.shape
    return is_whole and any(v is node.output for _, v in _overwritable(node.output.users[0]))
