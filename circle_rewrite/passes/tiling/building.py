"""Turns a schedule into nodes."""

from typing import Any

from circle_rewrite.ir import Node, Origin, Padding, Value
from circle_rewrite.ops import PADS, Emitter
from circle_rewrite.ops.axes import reads_of
from circle_rewrite.passes.shared.channels import box_of, channels_of, concatenated
from circle_rewrite.passes.tiling.schedule import Made, Piece, Schedule, cut_axes
from circle_rewrite.rewrite import require


def build(b: Emitter, schedule: Schedule, cuts_fast: bool) -> list[tuple[Value, Value]]:
    """Each result of the region, with what replaces it."""
    built = {piece: value for value, piece in schedule.given.items()}
    for piece in schedule.pieces:
        count = len(b.nodes)
        sources = [each and built[each] for each in piece.sources]
        made = built[piece] = emit_piece(b, piece, sources, cuts_fast)
        require(made.shape == piece.shape, f"{piece.value.name!r} cannot be computed in parts")
        for node in b.nodes[count:]:
            node.origin = piece.value.producer.origin if piece.value.producer else Origin()
    return [(value, built[piece]) for value, piece in schedule.results.items()]


def emit_piece(b: Emitter, piece: Piece, sources: list[Any], cuts_fast: bool) -> Value:
    first = piece.parts[0]
    if piece.made is Made.COMPUTED and (node := piece.value.producer):
        b.like(node, *sources, **_changes(node, piece))
        return b.nodes[-1].output  # A split into one part returns a list.
    if piece.made is Made.CROPPED:
        return sources[0]
    if piece.made is Made.JOINED:
        return concatenated(b, sources, cut_axes(first.box, piece.box)[0])
    if piece.made is Made.PADDED:
        return b.Pad(sources[0], _margins(piece, first, [0] * len(piece.box)))
    if not piece.value.is_constant:
        pairs = zip(piece.box, first.box, strict=True)
        box = [range(own.start - span.start, own.stop - span.start) for own, span in pairs]
        return box_of(b, sources[0], box, cuts_fast)
    part = piece.value
    for axis in cut_axes(piece.box, first.box):
        part = channels_of(b, part, axis, piece.box[axis])
    return part


def _margins(piece: Piece, source: Piece, offsets: list[int]) -> list[tuple[int, int]]:
    triples = zip(piece.box, source.box, offsets, strict=True)
    return [(given.start - own.start - n, own.stop + n - given.stop) for own, given, n in triples]


def _changes(node: Node, piece: Piece) -> dict[str, Any]:
    """The operands and options that state sizes."""
    if piece.is_padded:
        return {"padding": Padding.VALID}
    if node.kind in PADS:
        offsets = [read.offset for read in reads_of(node).get(0, ())]
        return {"paddings": _margins(piece, piece.parts[0], offsets)} if offsets else {}
    if "size" in node.op.positions:
        return {"size": piece.shape if node.kind == "SLICE" else piece.shape[1:3]}
    return {"shape": piece.shape} if "shape" in node.op.positions else {}
