"""Merges constants that the file stores more than once."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from circle_rewrite.ir import Buffer, Graph, Value
from circle_rewrite.ir.buffer import release_pages
from circle_rewrite.rewrite import Pass, Rewriter, Session

# Late, because a rule cannot change a shared constant without growing the file.
remove_duplicate_const = Pass(
    "remove_duplicate_const", "Equal constants become one tensor, and equal bytes one buffer."
)

_SAMPLE_BYTES = 256
_LARGE_BYTES = 1 << 16

Item = TypeVar("Item")


@remove_duplicate_const.graph_step
def merge_equal_constants(rewriter: Rewriter) -> None:
    """Constants of one type, shape, quantization and contents → the first of them"""
    graph = rewriter.graph
    constants = list(filter(_is_plain, _constants(graph)))
    alike = [value for group in _groups(constants, _description) for value in group]
    first = _first_equal_buffers(alike)
    for kept, *others in _groups(alike, lambda v: (_description(v), first.get(v.buffer, v.buffer))):
        with rewriter.transaction(kept.name) as edit:
            for value in others:
                edit.replace(value, kept)


@remove_duplicate_const.model_step
def share_equal_buffers(session: Session) -> None:
    """Constants with the same bytes, of any shape and in any subgraph → one buffer"""
    constants = [value for graph in session.model.graphs for value in _constants(graph)]
    first = _first_equal_buffers(constants)
    if sharing := [value for value in constants if value.buffer in first]:
        with session.transaction(sharing[0].name) as edit:
            for value in sharing:
                edit.update(value, buffer=first[value.buffer])


def _constants(graph: Graph) -> list[Value]:
    """Those that only known operators read. An unknown kernel might write to its operand."""
    found: dict[Value, None] = {}
    exposed = set()
    for node in graph:
        for value in node.inputs:
            if value and value.is_constant:
                found[value] = None
                if node.op.is_opaque or node.kind == "DYNAMIC_UPDATE_SLICE":
                    exposed.add(value)
    return [value for value in found if value not in exposed]


def _is_plain(value: Value) -> bool:
    """Whether `_description` and the bytes say all that a kernel reads of it."""
    has_no_other_fields = value.extras.keys() <= {"name", "quantization"}
    return has_no_other_fields and not value.is_output and not value.sparsity


def _description(value: Value) -> Hashable:
    return value.dtype, value.shape, value.quantization


def _groups(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    """The groups of two or more items with one key."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return [group for group in groups.values() if len(group) > 1]


def _first_equal_buffers(values: Iterable[Value]) -> dict[Buffer | None, Buffer]:
    """For each buffer that repeats an earlier one, that one. Few are read in full."""
    groups = [list(dict.fromkeys(value.buffer for value in values if value.buffer))]
    tests: tuple[Callable[[Buffer], Hashable], ...] = (lambda b: b.size, _sample, _digest)
    for test in tests:
        groups = [finer for group in groups for finer in _groups(group, test)]
    return {buffer: first for first, *others in groups for buffer in others}


def _sample(buffer: Buffer) -> bytes:
    start = max(buffer.size - _SAMPLE_BYTES, 0) // 2
    sample = bytes(buffer.view[start : start + _SAMPLE_BYTES])
    if buffer.size >= _LARGE_BYTES:
        release_pages(buffer.source)
    return sample


def _digest(buffer: Buffer) -> bytes:
    if buffer.size < _LARGE_BYTES:
        return bytes(buffer)
    from hashlib import sha256  # It loads OpenSSL, which few models need.

    digest = sha256()
    for chunk in buffer.chunks():
        digest.update(chunk)
    return digest.digest()
