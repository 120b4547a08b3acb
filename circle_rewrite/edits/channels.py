"""NCHW inputs and outputs become NHWC, by a TRANSPOSE that the passes then cancel."""

from collections.abc import Iterable

from circle_rewrite.edits.ports import (
    Applied,
    entry_graphs,
    refuse_sealed,
    replace_port,
)
from circle_rewrite.ir import Model, Node, Value
from circle_rewrite.ops import Emitter, ShapeError, stored_shape
from circle_rewrite.passes.nchw import ON_NHWC, TO_NCHW, TO_NHWC

_KEEP_AXES = frozenset({"CONCATENATION", "MIRROR_PAD", "PAD", "PADV2", "SLICE", "SOFTMAX"})


def to_channels_last(
    model: Model, applied: Applied, sides: Iterable[str] = ("inputs", "outputs")
) -> None:
    refuse_sealed(model)
    notes_before = len(applied.notes)
    for graph in entry_graphs(model):
        for side in sides:
            for old in getattr(graph, side):
                if old.shape is None and old.declared and old.declared.sizes:
                    old.shape = stored_shape(old)
                if old.shape is None or len(old.shape) != 4:
                    continue
                what = f"{side[:-1]} {old.name!r}"
                if witness := _nhwc_neighbour(old, forwards=side == "inputs"):
                    applied.notes.append(f"{what} stays: it is NHWC already, as {witness} shows")
                    continue
                try:
                    new, nodes = _transposed(old, is_input=side == "inputs")
                except ShapeError as error:
                    applied.notes.append(f"{what} stays: {error}")
                    continue
                replace_port(model, graph, side, old, new, nodes)
                applied.sources[new] = applied.source(old)
                applied.transposed.add(new)
                applied.notes.append(f"{what} is now NHWC: {list(new.shape or ())}")
    if len(applied.notes) == notes_before:
        applied.notes.append("nothing becomes NHWC: no input or output in question has rank 4")


def _transposed(old: Value, is_input: bool) -> tuple[Value, list[Node]]:
    assert old.shape
    b = Emitter()
    if not is_input:
        return b.Transpose(old, TO_NHWC), b.nodes
    new = Value("", old.dtype, tuple(old.shape[axis] for axis in TO_NHWC), old.quantization)
    node = b.Transpose(new, TO_NCHW).producer
    node.outputs.clear()
    node.add_output(old)
    return new, b.nodes


def _nhwc_neighbour(port: Value, forwards: bool) -> Node | None:
    """An operator that only works on NHWC, and meets the tensor with its axes as they are."""
    seen, pending = {port}, [port]
    while pending:
        value = pending.pop()
        for node in value.users if forwards else filter(None, [value.producer]):
            if node.kind in ON_NHWC and (not forwards or node.x is value):
                return node
            if node.op.elementwise or node.kind in _KEEP_AXES:
                further = {
                    v: None for v in (node.outputs if forwards else node.data) if v.rank == 4
                }
                pending += [v for v in further if v not in seen]
                seen.update(further)
    return None
