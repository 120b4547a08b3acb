"""What a schedule would take in RAM and time, without building it."""

from __future__ import annotations

import math
import operator
from collections.abc import Collection, Sequence
from typing import NamedTuple

from circle_rewrite.analysis.memory.forecast import Forecast
from circle_rewrite.analysis.memory.kernels import is_run, run_start
from circle_rewrite.analysis.memory.sharing import Sharing, Step
from circle_rewrite.analysis.memory.sizes import aligned, elements, sizes
from circle_rewrite.ir import Node, Padding, Value
from circle_rewrite.ops import Emitter, mac_count
from circle_rewrite.passes.shared.channels import box_of, copies_by_rows
from circle_rewrite.passes.tiling.schedule import Made, Piece, Schedule
from circle_rewrite.passes.tiling.stencils import whole
from circle_rewrite.rewrite import Session
from circle_rewrite.rewrite.safety import kernels_take

_FILE_BYTES_PER_NODE = 180


class Price(NamedTuple):
    state: float = 0
    """Bytes at the arena's tail."""
    cost: float = 0
    macs: float = 0
    file_bytes: float = 0

    def plus(self, other: Price, times: float = 1) -> Price:
        return Price(*[own + times * added for own, added in zip(self, other, strict=True)])

    def is_within(self, other: Price) -> bool:
        return all(map(operator.le, self, other))


class _Rate(NamedTuple):
    """Of a node on a whole tensor."""

    fixed: Price
    per_element: Price
    per_channel: float = 0
    """The state that shrinks with the channels."""


class Estimator:
    def __init__(self, session: Session, forecast: Forecast) -> None:
        self._graph, self._memory = forecast.graph, forecast.memory
        self._cost, self._kernel_checks = session.pricing.cost, session.kernel_checks
        self._rates: dict[tuple[Value, Made, bool], _Rate] = {}
        self._steps: dict[Node, Step] = {}
        self._scratch: dict[tuple[object, ...], int | None] = {}

    def accepts(self, new: Sequence[Node], old: Sequence[Node]) -> bool:
        """Whether the kernels take these nodes in place of those."""
        return kernels_take(new, old, self._kernel_checks)

    def can_run(self, schedule: Schedule) -> bool:
        """Some kernels are wrong on windows of certain sizes, which only a tile may have."""
        computed = (piece for piece in schedule.pieces if piece.made is Made.COMPUTED)
        return all(
            self._scratch_for(node, piece) is not None
            for piece in computed
            if (node := piece.value.producer) and node.op.has_window
        )

    def price_of(self, nodes: Collection[Node]) -> Price:
        return Price(
            sum(map(self._memory.persistent_bytes, nodes)),
            self._cost.total(nodes),
            sum(map(mac_count, nodes)),
            _FILE_BYTES_PER_NODE * len(nodes),
        )

    def price(self, schedule: Schedule, cuts_fast: bool) -> Price:
        counts: dict[tuple[Value, Made, bool], list[int]] = {}
        for piece in schedule.pieces:
            if not piece.value.is_constant and piece.made is not Made.CROPPED:
                by_rows = cuts_fast and piece.made is Made.CUT and copies_by_rows(piece.shape)
                count = counts.setdefault((piece.value, piece.made, by_rows), [0, 0, 0])
                count[0] += 1
                count[1] += piece.elements
                count[2] += len(piece.box[-1]) if piece.box else 1
        total = Price()
        for key, (calls, size, channels) in counts.items():
            rate = self._rates[key] = self._rates.get(key) or self._rate(*key)
            total = total.plus(rate.fixed, calls).plus(rate.per_element, size)
            total = total.plus(Price(rate.per_channel), channels)
        return total

    def _rate(self, value: Value, made: Made, by_rows: bool) -> _Rate:
        node = value.producer if made is Made.COMPUTED else _sample(value, made, by_rows)
        assert node
        (state, cost, macs, file_bytes), count = self.price_of([node]), elements(node.output)
        kept, call = sum(self._memory.kept_buffers(node)), self._cost.estimate(node).of_call
        # Its index operands are new tensors, though many tiles share theirs.
        state += self._memory.records.tensor * (made is Made.CUT)
        return _Rate(
            Price(state - kept, call, 0, file_bytes),
            Price(0, (cost - call) / count, macs / count),
            kept / math.prod(sizes(value)[-1:]),
        )

    def peak(self, schedule: Schedule, lasting: Collection[Value]) -> int:
        """Without the tensors that only pass by. `lasting` inputs are needed after the region."""
        pieces = [piece for piece in schedule.pieces if not piece.value.is_constant]
        given = [piece for piece in schedule.given.values() if not piece.value.is_constant]
        taken = {p: aligned(p.value.dtype.bytes_for(p.elements)) for p in (*given, *pieces)}
        outputs = [*schedule.results.values(), *(p for p in given if p.value in lasting)]
        return max(Sharing(list(map(self._step, pieces)), taken, outputs).curve())

    def _step(self, piece: Piece) -> Step:
        sources, dtype = piece.parts, piece.value.dtype
        if piece.made is Made.COMPUTED and (node := piece.value.producer):
            if node not in self._steps:
                self._steps[node] = self._memory.step(node, self._graph)
            own = self._steps[node]
            overwritten = [each for each in sources if each.value in own.overwrites]
            is_view = own.views and sources[0].elements == piece.elements
            scratch = (own.scratch and self._scratch_for(node, piece)) or 0
            return Step(sources, [piece], [0] * bool(is_view), overwritten, scratch=scratch)
        if piece.made is Made.CROPPED:
            return Step(sources, [piece], [0])
        if piece.made is Made.PADDED or not self._memory.in_place:
            return Step(sources, [piece])
        if piece.made is Made.CUT:
            return Step(sources, [piece], [*map(dtype.bytes_for, _starts([piece], sources[0]))])
        return Step(sources, [piece], parts=[*map(dtype.bytes_for, _starts(sources, piece))])

    def _scratch_for(self, node: Node, piece: Piece) -> int | None:
        """Some kernels copy their input, so a tile needs less. None if they do not take it."""
        shapes = [each.shape if each else None for each in piece.sources]
        if (key := (node, piece.shape, piece.is_padded, *shapes)) not in self._scratch:
            pairs = zip(node.inputs, shapes, strict=True)
            tile = node.copy(_resized(v, shape) if v and shape else v for v, shape in pairs)
            tile.add_output(_resized(piece.value, piece.shape))
            if piece.is_padded:
                tile.options = {**node.options, "padding": Padding.VALID}
            is_taken = not node.op.has_window or self.accepts([tile], [node])
            scratch = sum(map(aligned, self._memory.scratch_bytes(tile)))
            self._scratch[key] = scratch if is_taken else None
        return self._scratch[key]


def _resized(value: Value, shape: Sequence[int]) -> Value:
    if value.shape == tuple(shape) and not value.producer:
        return value
    return Value("", value.dtype, tuple(shape), value.quantization)


def _starts(parts: Sequence[Piece], host: Piece) -> list[int]:
    """In elements. Empty unless each part is one run of them."""
    if not all(is_run(part.shape, host.shape) for part in parts):
        return []
    corners = ([a.start - b.start for a, b in zip(p.box, host.box, strict=True)] for p in parts)
    return [run_start(corner, host.shape) for corner in corners]


def _sample(value: Value, made: Made, by_rows: bool) -> Node:
    """A node that copies this tensor as the glue between tiles does."""
    b, shape = Emitter(), sizes(value)
    if by_rows:
        box_of(b, value, whole(value))
    elif made is Made.CUT:
        b.Slice(value, [0] * len(shape), shape)
    elif made is Made.JOINED:
        b.Concatenation(value, value, axis=next((n for n, size in enumerate(shape) if size > 1), 0))
    else:
        b.Pad(value, [(0, 0), (1, 1), (1, 1), (0, 0)])
    return b.nodes[0]
