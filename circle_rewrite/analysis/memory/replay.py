"""Checks a memory plan by replaying each operator's reads and writes on exact byte ranges.

It shares no logic with the planner: nothing is rounded up, and what a kernel does to its operands
is worked out anew. Tensors without an offset are safe, because the runtime places them itself.
"""

import math
import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from circle_rewrite.ir import Array, DType, Graph, Model, Node, Value, hint, stored_alike
from circle_rewrite.ir.walks import reachable
from circle_rewrite.ops import AXIS_SPLITS, RESHAPES, SLICES, NotInferable, written_shape

_COPIES = (*SLICES, *AXIS_SPLITS, "CONCATENATION")


class Replayed(NamedTuple):
    fault: str | None
    """The first way in which the plan loses numbers that are still needed."""
    in_place: dict[tuple[str, DType], Node]
    """For each kernel whose result lies on an operand: its first such node."""


class _Fault(Exception):
    pass


class _Place(NamedTuple):
    start: int
    shape: tuple[int, ...]
    width: int
    """The bytes of an element."""

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def end(self) -> int:
        return self.start + self.elements * self.width

    def overlaps(self, other: "_Place") -> bool:
        return self.start < other.end and other.start < self.end

    def addresses(self) -> Array:
        return np.arange(self.start, self.end, self.width).reshape(self.shape)


def replay(model: Model, plan: bytes) -> Replayed:
    """`plan` is the content of the metadata, for the model as it would be written."""
    count = len(model.values())
    words = struct.unpack_from(f"<{len(plan) // 4}i", plan)
    offsets = words[3 : 3 + count]
    if words[2:3] != (count,) or len(offsets) != count or min(offsets, default=0) < -1:
        return Replayed("it does not fit the file's tensors", {})
    in_place: dict[tuple[str, DType], Node] = {}
    for is_old in (False, True) if len(model.graphs) > 1 else (False,):
        machine = _Machine(_places(model, offsets, is_old), in_place)
        called = reachable([model.main])
        try:
            for graph in (graph for graph in model.graphs if graph in called):
                machine.run(graph)
        except _Fault as fault:
            when = "on releases before April 2023, " if is_old else ""
            return Replayed(f"{when}{fault}", in_place)
    return Replayed(None, in_place)


def _places(model: Model, offsets: Sequence[int], is_old: bool) -> dict[Value, _Place]:
    """Old releases start again at the first offset for each subgraph."""
    places, first = {}, 0
    for graph in model.graphs:
        values = graph.values()
        for value, offset in zip(values, offsets[0 if is_old else first :], strict=False):
            shape = tuple(max(size, 0) for size in written_shape(value, graph).sizes or ())
            has_bytes = not value.is_constant and value.dtype is not DType.RESOURCE and all(shape)
            if offset >= 0 and has_bytes:
                places[value] = _Place(offset, shape, -(-value.dtype.bits // 8))
        first += len(values)
    return places


class _Machine:
    def __init__(
        self, places: Mapping[Value, _Place], in_place: dict[tuple[str, DType], Node]
    ) -> None:
        self._places, self._in_place = places, in_place
        self._variables = [value for value in places if value.is_variable]
        self._readers: dict[Value, set[Node | None]] = {}
        """For each tensor that has been written: who will still read it. None is the caller."""
        self._spans: dict[Node, tuple[int, int]] = {}

    def run(self, graph: Graph) -> None:
        self._readers = {}
        given = self._planned((*self._variables, *graph.inputs))
        for value in given:
            self._write(f"the tensor {value.name!r}", self._places[value])
            self._readers[value] = {None}
        lasting = {*graph.outputs, *self._variables}
        for value in given:
            self._await_readers(value, lasting)
        for node in graph:
            self._execute(node, lasting)
            for value in (*node.operands, *node.outputs):
                self._finish_reading(value, node)

    def _planned(self, values: Iterable[Value]) -> list[Value]:
        return [value for value in dict.fromkeys(values) if value in self._places]

    def _await_readers(self, value: Value, lasting: set[Value]) -> None:
        self._readers[value] = {*value.users, None} if value in lasting else {*value.users}

    def _finish_reading(self, value: Value, node: Node) -> None:
        self._readers.get(value, set()).discard(node)
        if not self._readers.get(value):
            self._readers.pop(value, None)

    def _execute(self, node: Node, lasting: set[Value]) -> None:
        places = self._places
        for result in self._planned(v for v in node.outputs if not v.is_variable):
            place, changed = places[result], None
            under = [v for v in self._planned(node.operands) if places[v].overlaps(place)]
            if under and not node.pinned:
                self._in_place.setdefault((node.kind, result.dtype), node)
                if (sources := self._sources(node, result)) is not None:
                    changed = sources != place.addresses().ravel()
                for operand in under:
                    if _reads_ahead(node, operand, places[operand], place):
                        self._finish_reading(operand, node)
            self._write(str(node), place, changed)
            self._await_readers(result, lasting)
            self._readers[result].add(node)  # A loop reads its results, and so may any kernel.
        # A call may use its subgraphs' tensors at any time, so it spares its operands and results.
        for graph in reachable(node.subgraphs):
            for value in self._planned(v for v in graph.values() if not v.is_variable):
                self._write(f"the subgraph's {value.name!r}", places[value])

    def _write(self, writer: str, place: _Place, changed: Array | None = None) -> None:
        """`changed` says which elements get other bytes than they held. None stands for all."""
        for value, readers in self._readers.items():
            if not place.overlaps(self._places[value]):
                continue
            for start, end in {self._bytes_read(value, reader) for reader in readers}:
                first = max(start - place.start, 0) // place.width
                stop = min(-((place.start - end) // place.width), place.elements)
                if first < stop and (changed is None or changed[first:stop].any()):
                    raise _Fault(f"{writer} overwrites {value.name!r}, which is still needed")

    def _bytes_read(self, value: Value, reader: Node | None) -> tuple[int, int]:
        """Only a slice takes less than the whole tensor."""
        place = self._places[value]
        if not reader or reader.kind not in SLICES or reader.pinned or value is not reader.x:
            return place.start, place.end
        if reader not in self._spans:
            sources = self._sources(reader, reader.output)
            if sources is None or not sources.size:
                return place.start, place.end
            self._spans[reader] = int(sources.min()), int(sources.max()) + place.width
        return self._spans[reader]

    def _sources(self, node: Node, result: Value) -> Array | None:
        """Where a kernel that only copies takes each element from. It is run on the addresses."""
        moved: Array | list[Array] | None
        if node.kind in RESHAPES:
            moved = self._addresses(node.x)
        elif node.kind in _COPIES and node.op.evaluate and _keeps_bytes(node, result):
            arrays = [self._addresses(v) if v in node.data else v.array for v in node.operands]
            if any(array is None for array in arrays):
                return None
            try:
                moved = node.op.evaluate(node, *arrays)
            except (NotInferable, ValueError, IndexError):
                return None
        else:
            return None
        sources = moved[node.outputs.index(result)] if isinstance(moved, list) else moved
        place = self._places.get(result)
        if sources is None or (place and np.size(sources) != place.elements):
            return None
        return np.ravel(sources)

    def _addresses(self, value: Value) -> Array | None:
        if value in self._places:
            return self._places[value].addresses()
        return np.broadcast_to(-1, [hint(size) for size in value.shape]) if value.shape else None


def _keeps_bytes(node: Node, result: Value) -> bool:
    return not node.options.get("activation") and all(stored_alike(v, result) for v in node.data)


def _reads_ahead(node: Node, operand: Value, source: _Place, result: _Place) -> bool:
    """Whether the kernel has read each element of the operand for good before it writes there."""
    if source.elements != result.elements:
        return False  # An element that is broadcast is read again.
    if node.kind == "GATHER" and (node.batch_dims or operand is node.x):
        return False
    if node.kind in ("CAST", "GATHER"):
        # One element at a time: after n of them, the writes must not have passed the reads.
        return all(
            result.start + n * result.width <= source.start + n * source.width
            for n in (1, source.elements)
        )
    # Vector kernels take several elements at a time, so each has to stay exactly where it is.
    is_elementwise = node.op.elementwise or node.kind == "SOFTMAX"
    return is_elementwise and (source.start, source.width) == (result.start, result.width)
