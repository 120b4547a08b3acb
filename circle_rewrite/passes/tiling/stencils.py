"""Which box of each operand a node needs for a box of its result. All follows from `Op.reads`."""

from itertools import product
from typing import NamedTuple

from circle_rewrite.analysis.memory.sizes import sizes
from circle_rewrite.ir import Node, Padding, Read, Value, is_static, quantized_alike
from circle_rewrite.ops import PADS, RESIZES, SLICES, NotInferable
from circle_rewrite.ops.axes import reads_of
from circle_rewrite.ops.inference import defect_of
from circle_rewrite.ops.spatial import same_padding, spans

Box = tuple[range, ...]
"""Some positions along each axis."""


def whole(value: Value) -> Box:
    return tuple(map(range, sizes(value)))


def overlap(first: range, second: range) -> range:
    return range(max(first.start, second.start), min(first.stop, second.stop))


def with_span(box: Box, axis: int, span: range) -> Box:
    return (*box[:axis], span, *box[axis + 1 :])


class Operand(NamedTuple):
    value: Value
    box: Box
    padded: Box
    """With the zeros that the node needs around it."""


class Run(NamedTuple):
    """One call of a node on boxes of its operands."""

    result: Box
    """It may be larger than was wanted. What lies outside of that is wrong."""
    operands: list[Operand | None]
    is_padded: bool
    """Whether the operand brings the padding that the node used to add."""
    is_crop: bool


def can_be_tiled(node: Node) -> bool:
    is_plain = len(node.outputs) == 1 and not (node.has_effects or node.pinned or node.subgraphs)
    values = (*node.operands, *node.outputs)
    if not (is_plain and all(is_static(v.shape) and 0 not in v.shape for v in values)):
        return False
    scales = (v.quantization for v in values if v.quantization and not v.is_constant)
    return all(each.per_tensor for each in scales) and not defect_of(node)


class Stencil:
    def __init__(self, node: Node) -> None:
        self.node, self._whole = node, whole(node.output)
        self._runs: dict[tuple[Box, bool, bool], Run] = {}
        try:
            self._reads = reads_of(node)
        except NotInferable:
            self._reads = {}
        is_same = node.options.get("padding") == Padding.SAME
        self._is_same = is_same and node.kind != "TRANSPOSE_CONV"
        self.pads_itself = self._is_same and max(spans(node)) > 1
        self.is_crop = self._only_crops()
        """A tile then needs no node: it asks for just the part of the operand that it keeps."""
        reads = [read for each in self._reads.values() for read in each if read.axis is not None]
        rigid = {read.axis for read in reads if not self._can_follow(read)}
        self.axes = {read.axis for read in reads} - rigid
        """Those of the result along which the node can compute a part."""

    def _only_crops(self) -> bool:
        node, reads = self.node, self._reads.get(0, ())
        if node.kind not in SLICES or node.x.is_constant:
            return False
        steps = [(axis, 1, 1) for axis in range(len(self._whole))]
        is_plain = [(read.axis, read.span, read.stride) for read in reads] == steps
        return is_plain and quantized_alike(node.x, node.output)

    def _can_follow(self, read: Read) -> bool:
        node = self.node
        if self.is_crop:
            return True
        is_spatial = read.axis in (1, 2) and (node.op.has_window or node.kind in RESIZES)
        indices = (value for value in node.operands if value not in node.data)
        if node.kind == "STRIDED_SLICE" or not all(value.is_constant for value in indices):
            return False
        return read.is_parallel or (read.span is not None and (is_spatial or node.kind in PADS))

    def widened(self, box: Box) -> Box:
        """With all of each axis that the node cannot divide."""
        return tuple(box[n] if n in self.axes else full for n, full in enumerate(self._whole))

    def run(self, wanted: Box, pads: bool, whole_strides: bool = False) -> Run:
        """With `pads`, a PAD stands in for SAME. Else the node makes rows too many at each cut.

        With `whole_strides`, a window that does not pad also gets the rows that its stride skips.
        """
        if (key := (wanted, pads, whole_strides)) not in self._runs:
            self._runs[key] = self._run(*key)
        return self._runs[key]

    def _run(self, wanted: Box, pads: bool, whole_strides: bool) -> Run:
        result = list(wanted)
        is_padded = pads and self.pads_itself and tuple(result[1:3]) != self._whole[1:3]
        operands: list[Operand | None] = [None] * len(self.node.inputs)
        for position, value in enumerate(self.node.inputs):
            if value is None or (position and self.is_crop):
                continue
            box, reads = list(full := whole(value)), self._reads.get(position, ())
            for own, read in enumerate(reads):
                if (axis := read.axis) is None or not read.stride:
                    continue
                if is_padded and axis in (1, 2):
                    box[own] = read.needed(result[axis], len(box[own]))
                elif result[axis] != self._whole[axis] or self.is_crop:
                    box[own], result[axis] = self._along(read, result[axis], len(box[own]))
                if whole_strides and self.node.op.has_window and (is_padded or not self._is_same):
                    longer = range(box[own].start, box[own].stop + read.stride - 1)
                    box[own] = longer if is_padded else overlap(longer, full[own])
            operands[position] = Operand(value, tuple(map(overlap, box, full)), tuple(box))
        return Run(tuple(result), operands, is_padded, self.is_crop)

    def _along(self, read: Read, wanted: range, size: int) -> tuple[range, range]:
        """The positions to give the node along one axis, and those that it then computes."""
        needed = read.needed(wanted, size)
        given = overlap(needed, range(size))
        if self.node.kind in PADS:  # Even a part that is all padding needs something to pad.
            given = given or (range(1) if needed.stop <= 0 else range(size - 1, size))
            own = range(given.start - read.offset, given.stop - read.offset)
            return given, range(min(wanted.start, own.start), max(wanted.stop, own.stop))
        if self.node.kind in RESIZES:
            return given, range(given.start * read.repeat, given.stop * read.repeat)
        if self._is_same and not read.is_parallel:
            return _in_step(read, wanted, given, size)
        return given, wanted


def _in_step(read: Read, wanted: range, given: range, size: int) -> tuple[range, range]:
    """The least that SAME puts its windows on as it does on the whole axis."""
    span, stride = read.span or 1, read.stride
    for before, after in sorted(product(range(stride), repeat=2), key=sum):
        part = overlap(range(given.start - before, given.stop + after), range(size))
        start = part.start - same_padding(len(part), span, stride)[0]
        first, rest = divmod(start - read.offset, stride)
        count = -(-len(part) // stride)
        if not rest and first <= wanted.start and wanted.stop <= first + count:
            return part, range(first, first + count)
    return range(size), range(-(-size // stride))
