"""Replaces slices that together cover a tensor by one SPLIT or UNPACK."""

from collections import defaultdict
from contextlib import suppress

from circle_rewrite.ir import DType, Node, Value, unresized
from circle_rewrite.ops import ShapeError
from circle_rewrite.ops.shapes import only_axis
from circle_rewrite.ops.splitting import split_sizes
from circle_rewrite.passes.shared.parts import AnySlice, Part, are_neighbours, part_of
from circle_rewrite.passes.shared.patterns import nodes_of
from circle_rewrite.rewrite import ANY_SCALE, Builder, Pass, Rewriter, Var, known_shape, require
from circle_rewrite.rewrite.operators import SplitV
from circle_rewrite.rewrite.refusal import Refusal
from circle_rewrite.rewrite.resizing import at_stored_sizes
from circle_rewrite.rewrite.transaction import Transaction

substitute_splitv_to_split = Pass(
    "substitute_splitv_to_split", "SPLIT_V into equal parts becomes SPLIT."
)
# Late, because the other phases see through a slice more easily than through a split.
fuse_slices_to_split = Pass(
    "fuse_slices_to_split", "Slices that cover a tensor become one SPLIT or UNPACK."
)

_MOST_PARTS_IN_A_FILE = 1 << 16


@substitute_splitv_to_split.rule(SplitV(Var("x"), ...).node("split"), quantized=ANY_SCALE)
def equal_parts(b: Builder, split: Node, x: Value) -> list[Value]:
    """split_v(x, [n, n, ...]) → split(x)"""
    sizes = split_sizes(split)
    require(len(set(sizes)) == 1 and isinstance(sizes[0], int), "its parts are not equal")
    return b.Split(only_axis(split), x, num_splits=len(sizes))


@fuse_slices_to_split.graph_step
def slices_to_split(rewriter: Rewriter) -> None:
    """x[:a], x[a:b], x[b:] → split(x), and x[0], x[1], ... → unpack(x)"""
    groups: dict[tuple[Value, int, bool], dict[Node, Part]] = defaultdict(dict)
    for node in nodes_of(AnySlice, rewriter.graph):
        if len(node.x.uses) > 1 and not node.x.is_constant:
            with suppress(Refusal, ShapeError), at_stored_sizes([node]):
                part = part_of(node.output)
                if len(part.cut_axes) == 1:
                    keeps_axis = part.shape == node.output.shape
                    groups[node.x, part.cut_axes[0], keeps_axis][node] = part
    for (_, axis, keeps_axis), parts in groups.items():
        if 1 < len(parts) <= _MOST_PARTS_IN_A_FILE:
            with rewriter.transaction(next(iter(parts))) as edit:
                _split(edit, parts, axis, keeps_axis)


def _split(edit: Transaction, parts: dict[Node, Part], axis: int, keeps_axis: bool) -> None:
    b = edit.builder(*parts, quantized=ANY_SCALE)
    x = b.root.x
    # At any other size along the axis, UNPACK fails, but SPLIT would cut elsewhere.
    length = known_shape(x)[axis] if keeps_axis else unresized(known_shape(x)[axis])
    spans = sorted((part.along(axis) for part in parts.values()), key=lambda span: span.start)
    sizes = [len(span) for span in spans]
    covers = are_neighbours(spans) and sum(sizes) == length
    require(covers, "the slices do not cover the tensor exactly once")
    require(x.dtype is not DType.INT64, "older kernels do not split int64")
    is_even = len(set(sizes)) == 1
    if not keeps_axis:
        require(set(sizes) == {1}, "the slices drop other axes")
        results = b.Unpack(x, axis=axis, num=len(sizes))
    else:
        results = b.Split(axis, x, num_splits=len(sizes)) if is_even else b.SplitV(x, sizes, axis)
    by_start = {span.start: result for span, result in zip(spans, results, strict=True)}
    for node, part in parts.items():
        edit.replace(node.output, by_start[part.along(axis).start])
