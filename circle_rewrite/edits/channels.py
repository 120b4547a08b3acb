"""NCHW inputs and outputs become NHWC, by a TRANSPOSE that the passes then cancel."""

from collections.abc import Iterable

from circle_rewrite.edits.ports import Applied, ending_in, ports, replace_port
from circle_rewrite.ir import Model, Node, Value
from circle_rewrite.ops import Emitter, ShapeError, stored_shape
from circle_rewrite.passes.layout.nchw import TO_NCHW, TO_NHWC, known_nhwc


def to_channels_last(model: Model, sides: Iterable[str], applied: Applied) -> None:
    notes = []
    for graph in model.entry_graphs():
        witnesses = known_nhwc(graph)
        for side, old in ports(graph, sides):
            if old.shape is None and old.declared and old.declared.sizes:
                old.shape = stored_shape(old)
            if old.rank != 4:
                continue
            what = f"{side[:-1]} {old.name!r}"
            if old in witnesses:
                notes.append(f"{what} stays: it is NHWC already, as {witnesses[old]} shows")
                continue
            try:
                new, nodes = _transposed(old, is_input=side == "inputs")
            except ShapeError as error:
                notes.append(f"{what} stays: {error}")
                continue
            replace_port(model, graph, side, old, new, nodes)
            applied.sources[new] = applied.source(old)
            applied.transposed.add(new)
            notes.append(f"{what} is now NHWC: {list(new.shape or ())}")
    applied.notes += notes or ["nothing becomes NHWC: no input or output in question has rank 4"]


def _transposed(old: Value, is_input: bool) -> tuple[Value, list[Node]]:
    assert old.shape
    b = Emitter()
    if not is_input:
        return b.Transpose(old, TO_NHWC), b.nodes
    new = Value("", old.dtype, tuple(old.shape[axis] for axis in TO_NHWC), old.quantization)
    b.Transpose(new, TO_NCHW)
    return new, ending_in(b, old)
