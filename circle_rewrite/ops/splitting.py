"""Operators that cut a tensor into several."""

from itertools import accumulate
from typing import Any

import numpy as np

from circle_rewrite.ir import Array, Dim, Inferred, Node
from circle_rewrite.ops.axes import ON_NAMED_AXES
from circle_rewrite.ops.registry import ANY_DATA, NUMBERS, describe
from circle_rewrite.ops.shapes import entries, expect, normalize_axis, only_axis, shape_of
from circle_rewrite.ops.versions import BOOL, F16, I8, I16, I32, I64, U8

AXIS_SPLITS = frozenset({"SPLIT", "SPLIT_V"})
"""Those whose parts keep the axis."""
SPLITS = AXIS_SPLITS | {"UNPACK"}


def split_sizes(node: Node) -> list[Dim | None]:
    """The size of each part of a SPLIT or SPLIT_V."""
    total = shape_of(node.x)[only_axis(node)]
    if node.kind == "SPLIT":
        count = node.num_splits
        expect(0 < count <= 1 << 16, f"cannot split into {count} parts")
        expect(not isinstance(total, int) or total % count == 0, "the parts would be uneven")
        return [total // count] * count
    sizes = entries(node.sizes)
    known = [size for size in sizes if size is not None and size != -1]
    rest = None if None in sizes else total - sum(known)
    expect(-1 in sizes or not isinstance(rest, int) or rest == 0, "the sizes do not add up")
    return [rest if size == -1 else size for size in sizes]


def _split_shapes(node: Node) -> list[Inferred]:
    shape, axis = shape_of(node.x), only_axis(node)
    return [(*shape[:axis], size, *shape[axis + 1 :]) for size in split_sizes(node)]


def _split(node: Node, *arrays: Array) -> list[Array]:
    sizes: list[Any] = split_sizes(node)
    x = arrays[node.op.positions["x"]]
    return np.split(x, list(accumulate(sizes))[:-1], only_axis(node))


_SPLITS: dict[str, Any] = {
    "shape": _split_shapes,
    "evaluate": _split,
    **ON_NAMED_AXES,
    "implied_options": lambda node: {"num_splits": len(node.outputs)},
    "moves_data": True,
    "tracks_elements": True,
}
describe("SPLIT", "axis x", types=NUMBERS - {I64}, version={I16: 4, I32: 3, I8: 2}, **_SPLITS)
describe("SPLIT_V", "x sizes axis", types=NUMBERS, version={I8: 2}, **_SPLITS)


def _unpack_shapes(node: Node) -> list[Inferred]:
    shape = shape_of(node.x)
    axis = normalize_axis(node.axis, len(shape))
    size = shape[axis]
    count = size if isinstance(size, int) else node.num
    expect(0 < count <= 1 << 16 and node.num in (0, count), f"cannot unpack {node.num} parts")
    return [shape[:axis] + shape[axis + 1 :]] * count


describe(
    "UNPACK",
    "x",
    shape=_unpack_shapes,
    evaluate=lambda node, x: list(np.moveaxis(x, node.axis, 0)),
    implied_options=lambda node: {"num": len(node.outputs)},
    types=ANY_DATA - {I64},
    version={I8: 2, U8: 2, BOOL: 3, I16: 4, F16: 5},
    moves_data=True,
    tracks_elements=True,
    **ON_NAMED_AXES,
)
