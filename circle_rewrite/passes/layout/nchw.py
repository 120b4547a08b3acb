"""Making the operators of an NCHW model work in NHWC, whether or not that saves transposes."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from circle_rewrite.ir import Graph, Node, Perm, Value
from circle_rewrite.ops import NotInferable, ShapeError, stored_constant
from circle_rewrite.ops.axes import permuted
from circle_rewrite.ops.shapes import inverse
from circle_rewrite.passes.shared.values import at_rank, with_data
from circle_rewrite.rewrite import (
    Builder,
    Pass,
    Session,
    is_identity,
    known_shape,
    permutation,
    require,
)

TO_NHWC, TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)

convert_nchw_to_nhwc = Pass(
    "convert_nchw_to_nhwc",
    "Rank-4 operators become NHWC, unless their neighbours show that they already are.",
    grows_file=True,
    includes=("remove_redundant_transpose",),
)


@convert_nchw_to_nhwc.model_step
def work_in_nhwc(session: Session) -> None:
    """f(x) → to_nchw(f'(to_nhwc(x))), for each operator f that can follow a transpose"""
    # Later passes may move the transposes that show a tensor's layout, so this runs only once.
    if convert_nchw_to_nhwc.name in (rewrite.pass_name for rewrite in session.rewrites):
        return
    for rewriter in session.rewriters():
        graph = rewriter.graph
        nhwc = known_nhwc(graph, _transposed_ends(graph)).keys()
        for node in graph:
            images = _images(node)
            if images and nhwc.isdisjoint(images) and (found := _permuted(node)):
                rewriter.rewrite(node, partial(_between_transposes, node, *found))


def _images(node: Node) -> list[Value]:
    """The computed rank-4 tensors of an operator that keeps axes where they are."""
    values = (*node.data, *node.outputs) if node.op.rearrange and not node.has_effects else ()
    return [value for value in values if value.rank == 4 and not stored_constant(value)]


def known_nhwc(graph: Graph, also: Iterable[tuple[Value, Node]] = ()) -> dict[Value, Node]:
    """The tensors that share their axes with an NHWC operator, each with such an operator."""
    seeds = [
        (value, node)
        for node in graph
        if node.op.nhwc_only
        for value in (*node.operands, *node.outputs)
        if value.rank == 4
    ]
    found: dict[Value, Node] = {}
    visited, pending = set(), [*also, *reversed(seeds)]
    while pending:
        value, witness = pending.pop()
        if value not in found and not stored_constant(value):
            found[value] = witness
            for node in (value.producer, *value.users):
                if node and node not in visited:
                    visited.add(node)
                    pending += [(each, witness) for each in _sharing_axes(node)]
    return found


def _sharing_axes(node: Node) -> list[Value]:
    """One number suits every layout, so it says nothing about those that it meets."""
    return [value for value in _images(node) if value.shape != (1, 1, 1, 1)]


def _transposed_ends(graph: Graph) -> Iterator[tuple[Value, Node]]:
    for node in graph:
        if node.kind == "TRANSPOSE" and not node.pinned and node.perm.array is not None:
            perm = permutation(node.perm.array)
            if perm in (TO_NHWC, TO_NCHW):
                yield node.output if perm == TO_NHWC else node.x, node


def _permuted(node: Node) -> tuple[dict[str, Any], Perm] | None:
    ranks = [value.rank for value in (*node.data, *node.outputs)]
    if node.data[0].rank != 4 and not node.op.elementwise:
        return None
    try:
        return permuted(node, TO_NHWC) if set(ranks) <= {0, 1, 2, 3, 4} else None
    except (NotInferable, ShapeError):
        return None


def _between_transposes(node: Node, changes: dict[str, Any], perm: Perm, b: Builder) -> list[Value]:
    data = {value: _in_nhwc(b, value) for value in dict.fromkeys(node.data)}
    b.like(node, *with_data(node, data.__getitem__), **changes)
    results, back = b.nodes[-1].outputs, inverse(perm)
    return [result if is_identity(back) else b.Transpose(result, back) for result in results]


def _in_nhwc(b: Builder, value: Value) -> Value:
    shape = known_shape(value)
    if len(shape) < 4 and set(shape) <= {1}:
        return value
    require(not value.has_several_scales, "it is quantized by channel")
    if (array := value.array) is not None and value.dtype.bits >= 8:
        moved = np.expand_dims(array, tuple(range(4 - array.ndim))).transpose(TO_NHWC)
        return b.constant(moved, value.dtype, value.quantization)
    return b.Transpose(value if len(shape) == 4 else b.reshape(value, at_rank(shape, 4)), TO_NHWC)
