"""Which rows of its operands an operator needs for some rows of its result."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Mapping
from typing import NamedTuple

import numpy as np

from circle_rewrite.analysis.memory.sizes import sizes
from circle_rewrite.ir import Array, Node, Read, Value, is_static
from circle_rewrite.ops import RESHAPES, SLICES, SPLITS, Emitter, constant, mac_count
from circle_rewrite.ops.axes import named_axes, reads_of
from circle_rewrite.ops.matmul import is_hybrid
from circle_rewrite.passes.shared import parts
from circle_rewrite.passes.shared.channels import box_of
from circle_rewrite.passes.shared.values import in_shape
from circle_rewrite.passes.tiling.building import emit_piece
from circle_rewrite.passes.tiling.schedule import Made, Piece
from circle_rewrite.passes.tiling.stencils import (
    Run,
    Stencil,
    can_be_tiled,
    overlap,
    whole,
    with_span,
)
from circle_rewrite.rewrite.refusal import Refusal

Fetch = Callable[[Value, range], Value]
"""Gives these rows of an operand."""


class NeedsWindow(Exception):
    """Why an operator is computed on the whole window at every hop."""


class Part(NamedTuple):
    rows: range
    """Those that get computed. Any beyond the wanted ones are wrong."""
    operands: list[tuple[Value, range]]


class Step(ABC):
    """Computes some rows of one result of a node."""

    regroups = False
    """Whether it starts by reshaping its operand."""
    flattens = False
    """Whether it only cuts rows into shorter ones. State is then better kept of the operand."""

    def __init__(self, value: Value, axis: int | None, reads: list[tuple[Value, Read]]) -> None:
        assert value.producer
        self.value, self.node = value, value.producer
        self.axis = axis
        """The result's time axis. Without one, it counts as a single row."""
        self.reads = reads
        """Each operand that moves with time, and what is read along its time axis."""
        self.rows = 1 if axis is None else sizes(value)[axis]
        self.row_macs = mac_count(self.node) / self.rows
        self.row_size = math.prod(sizes(value)) // self.rows

    def part(self, wanted: range) -> Part:
        return Part(wanted, [(x, read.needed(wanted, 0)) for x, read in self.reads])

    @abstractmethod
    def emit(self, b: Emitter, wanted: range, fetch: Fetch) -> Value:
        """The rows of `part(wanted)`."""

    def shape(self, rows: range) -> tuple[int, ...]:
        return tuple(len(rows) if i == self.axis else n for i, n in enumerate(sizes(self.value)))


class _Stencilled(Step):
    """Convolutions, pools, PAD, and all that works on each row by itself: a tile along time."""

    def __init__(self, node: Node, axes: Mapping[Value, int]) -> None:
        self._stencil, self._axes = Stencil(node), axes
        reads = reads_of(node)
        timed = {i: value for i, value in enumerate(node.inputs) if value and value in axes}
        along = {i: reads[i][axes[value]] if i in reads else Read() for i, value in timed.items()}
        axis, *others = {read.axis if read.stride else None for read in along.values()}
        if others or axis not in self._stencil.axes:
            raise NeedsWindow("combines the whole window")
        for position in reads.keys() - timed.keys():
            if any(read.axis == axis and read.stride for read in reads[position]):
                raise NeedsWindow("has another constant for each position in the window")
        super().__init__(node.output, axis, [(timed[i], read) for i, read in along.items()])

    def _run(self, wanted: range) -> Run:
        """A pool does not count its padding, so only a convolution can take it from a PAD."""
        assert self.axis is not None
        box = with_span(whole(self.value), self.axis, wanted)
        return self._stencil.run(box, pads=bool(self.node.op.macs))

    def part(self, wanted: range) -> Part:
        assert self.axis is not None
        run = self._run(wanted)
        timed = (each for each in run.operands if each and each.value in self._axes)
        operands = [(value, box[self._axes[value]]) for value, box, _ in timed]
        return Part(run.result[self.axis], operands)

    def emit(self, b: Emitter, wanted: range, fetch: Fetch) -> Value:
        run = self._run(wanted)
        pieces: list[Piece | None] = [None] * len(run.operands)
        values: list[Value | None] = [None] * len(run.operands)
        for position, operand in enumerate(run.operands):
            if operand:
                value, box, padded = operand
                piece = Piece(value, box, Made.GIVEN)
                if value in self._axes:
                    value = fetch(value, box[self._axes[value]])
                if padded != box:
                    piece = Piece(operand.value, padded, Made.PADDED, [piece])
                    value = emit_piece(b, piece, [value], True)
                pieces[position], values[position] = piece, value
        result = Piece(self.value, run.result, Made.COMPUTED, pieces, run.is_padded)
        return emit_piece(b, result, values, True)


class _Regrouped(Step):
    """A reshape that keeps, splits or merges rows, or a dense layer that starts with one."""

    regroups = True

    def __init__(self, node: Node, axis: int) -> None:
        old, new = sizes(node.x), sizes(node.output)
        if node.kind not in RESHAPES:
            new = (new[0], math.prod(old) // new[0])
        outer, old_row = math.prod(old[:axis]), math.prod(old[axis + 1 :])
        places = [i for i, size in enumerate(new) if size > 1 and math.prod(new[:i]) == outer]
        if not places or (node.kind not in RESHAPES and places[0]):
            raise NeedsWindow("combines the whole window")
        new_row = math.prod(new[places[0] + 1 :])
        if new_row % old_row and old_row % new_row:
            raise NeedsWindow("cuts across the frames")
        joined, repeat = max(new_row // old_row, 1), max(old_row // new_row, 1)
        read = Read(places[0], span=joined, stride=joined, repeat=repeat)
        super().__init__(node.output, places[0], [(node.x, read)])
        self.flattens = repeat > 1 and node.kind in RESHAPES

    def part(self, wanted: range) -> Part:
        ((x, read),) = self.reads
        given = read.needed(wanted, 0)
        start, stop = (end // read.stride * read.repeat for end in (given.start, given.stop))
        return Part(range(start, stop), [(x, given)])

    def emit(self, b: Emitter, wanted: range, fetch: Fetch) -> Value:
        rows, (operand,) = self.part(wanted)
        x = fetch(*operand)
        is_reshape = self.node.kind in RESHAPES
        return b.reshape(x, self.shape(rows)) if is_reshape else b.like(self.node, x)


class _Cut(Step):
    """One result of a slice or a split. It may crop the window, or take one frame of it."""

    def __init__(self, value: Value, part: parts.Part, axis: int) -> None:
        x, self._box = part.source, tuple(map(part.along, range(len(part.spans))))
        self._operand_axis, rows = axis, self._box[axis]
        # Axes of size 1 may come and go, and the others stay in order.
        longer = [i for i, size in enumerate(sizes(value)) if size > 1]
        own = longer[sum(len(span) > 1 for span in self._box[:axis])] if len(rows) > 1 else None
        super().__init__(value, own, [(x, Read(own, 1, rows.step, rows.start))])

    def emit(self, b: Emitter, wanted: range, fetch: Fetch) -> Value:
        ((x, rows),), axis = self.part(wanted).operands, self._operand_axis
        x = fetch(x, rows)
        box = with_span(self._box, axis, range(0, len(rows), self._box[axis].step))
        if any(span.step > 1 and len(span) > 1 for span in box):
            x = b.subscript(x, box)
        elif box != whole(x):
            x = box_of(b, x, box)
        return in_shape(b, x, self.shape(wanted))


class Framing(Step):
    """A GATHER that takes the same pattern of rows at every stride, as `tf.signal.frame` does."""

    def __init__(self, node: Node, axis: int, indices: Array) -> None:
        self._indices, least = indices, int(indices[0].min())
        stride, *others = np.unique(np.diff(indices, axis=0)).tolist()
        if others or stride < 1 or least < 0 or indices.max() >= sizes(node.x)[axis]:
            raise NeedsWindow("picks its frames irregularly")
        read = Read(axis, int(indices[0].max()) + 1 - least, stride, least)
        super().__init__(node.output, axis, [(node.x, read)])

    def emit(self, b: Emitter, wanted: range, fetch: Fetch) -> Value:
        ((x, rows),) = self.part(wanted).operands
        return b.like(self.node, fetch(x, rows), self._indices[wanted] - rows.start)


class _Mirrored(Step):
    """A MIRROR_PAD along time. A part that reaches into a margin brings all of that margin."""

    def __init__(self, node: Node, axis: int, amounts: Array) -> None:
        self._amounts, self._size = amounts, sizes(node.x)[axis]
        self._before, self._after = amounts[axis].tolist()
        super().__init__(node.output, axis, [(node.x, Read(axis, 1, offset=-self._before))])

    def _margins(self, wanted: range) -> tuple[int, int]:
        is_early, is_late = wanted.start < self._before, wanted.stop > self._before + self._size
        return self._before * is_early, self._after * is_late

    def part(self, wanted: range) -> Part:
        before, after = self._margins(wanted)
        start, stop = wanted.start - self._before, wanted.stop - self._before
        start = min(start, self._size - after - 1) if after else start
        stop = max(stop, before + 1) if before else stop
        given = overlap(range(start, stop), range(self._size))
        rows = range(given.start + self._before - before, given.stop + self._before + after)
        return Part(rows, [(self.node.x, given)])

    def emit(self, b: Emitter, wanted: range, fetch: Fetch) -> Value:
        amounts, x = self._amounts.copy(), fetch(*self.part(wanted).operands[0])
        amounts[self.axis] = self._margins(wanted)
        return b.like(self.node, x, amounts) if amounts.any() else x


def steps_of(node: Node, axes: Mapping[Value, int], constants: Container[Value]) -> list[Step]:
    """One for each result. `axes` has the time axes so far. Raises NeedsWindow."""
    if node.has_effects or node.op.is_opaque:
        raise NeedsWindow("has state of its own, or is not known")
    if not all(value in axes or value in constants for value in node.operands):
        raise NeedsWindow("also reads a tensor that does not move with the window")
    is_cut = node.kind in SLICES | SPLITS and all(
        v is node.x or v.is_constant for v in node.operands
    )
    if is_cut and all(is_static(v.shape) and 0 not in v.shape for v in node.outputs):
        if any(v.quantization != node.x.quantization for v in node.outputs):
            raise NeedsWindow("changes the scale")
        try:
            cuts = zip(node.outputs, parts.parts_of(node.outputs), strict=True)
        except Refusal:
            raise NeedsWindow("reverses an axis") from None
        return [_Cut(value, part, axes[node.x]) for value, part in cuts]
    if not can_be_tiled(node):
        raise NeedsWindow("cannot be computed in parts")
    is_dense = node.kind == "FULLY_CONNECTED"
    if node.op.macs and is_hybrid(node) and not is_dense:
        raise NeedsWindow("quantizes its input by the range of the whole window")
    if node.kind in RESHAPES or (is_dense and sizes(node.x)[:-1] != sizes(node.output)[:-1]):
        if any(value in axes for value in node.operands[1:]):
            raise NeedsWindow("combines the whole window")
        if node.kind in RESHAPES and node.x.quantization != node.output.quantization:
            raise NeedsWindow("changes the scale")
        return [_Regrouped(node, axes[node.x])]
    if node.kind == "GATHER" and (indices := constant(node.indices)) is not None:
        is_along_time = not node.batch_dims and named_axes(node) == [axes[node.x]]
        if is_along_time and indices.shape[:1] > (1,):
            return [Framing(node, axes[node.x], indices)]
    if node.kind == "MIRROR_PAD" and (amounts := constant(node.paddings)) is not None:
        return [_Mirrored(node, axes[node.x], amounts)]
    return [_Stencilled(node, axes)]
