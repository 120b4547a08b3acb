"""Operators that report a tensor's shape, or fill one of a given shape."""

import math
from typing import Any

import numpy as np

from circle_rewrite.ir import Array, Inferred, Node, Symbolic, hint
from circle_rewrite.ir.dims import derived
from circle_rewrite.ops.axes import broadcast_reads
from circle_rewrite.ops.registry import ANY_DATA, TYPE_CODES, describe
from circle_rewrite.ops.shapes import agreed, broadcast, entries, expect, known_elements, shape_of
from circle_rewrite.ops.versions import ALWAYS, BOOL, F16, I8, I16, I32, I64, STRING, U8


def _broadcast_to_shape(node: Node) -> Inferred:
    sizes = entries(node.shape)
    own = node.x.shape or () if node.kind == "BROADCAST_TO" else ()
    expect(len(own) <= len(sizes), "it would lower the rank")
    for dim, size in zip(own[::-1], sizes[::-1], strict=False):
        if dim != 1 and size is not None:
            agreed([dim, size])
    return tuple(sizes)


describe(
    "BROADCAST_TO",
    "x shape",
    shape=_broadcast_to_shape,
    reads=lambda node: {0: broadcast_reads(node.x, node.output)},
    evaluate=lambda node, x, shape: np.broadcast_to(x, shape.tolist()),
    moves_data=True,
    types=ANY_DATA,
    max_rank=8,
    version={F16: 5, I8: 3, I16: 3, ALWAYS: 2},
)
describe(
    "FILL",
    "shape value",
    shape=_broadcast_to_shape,
    moves_data=True,
    evaluate=lambda node, shape, value: np.full(shape.tolist(), value),
    types=ANY_DATA - {U8},
    version={F16: 4, I8: 3, I16: 3, BOOL: 2, STRING: 2},
)


def _broadcast_args_shape(node: Node) -> Inferred:
    (left,), (right,) = shape_of(node.x, 1), shape_of(node.y, 1)
    return (max(left, right) if isinstance(left, int) and isinstance(right, int) else None,)


describe(
    "BROADCAST_ARGS",
    "x y",
    shape=_broadcast_args_shape,
    tracks_elements=True,
    evaluate=lambda node, x, y: np.array(broadcast(tuple(x.tolist()), tuple(y.tolist()))),
)

describe(
    "SHAPE",
    "x",
    shape=lambda node: (node.x.rank,),
    dtype=lambda node: I64 if node.out_type == TYPE_CODES["INT64"] else I32,
    implied_options=lambda node: {"out_type": TYPE_CODES[node.output.dtype.name]},
    evaluate=lambda node, x: np.array(x.shape),
)
describe(
    "RANK", "x", shape=lambda node: (), dtype=lambda node: I32, evaluate=lambda node, x: x.ndim
)


def _range_length(start: Any, limit: Any, delta: Any) -> int:
    if isinstance(delta, np.integer):
        return -(-abs(int(limit) - int(start)) // abs(int(delta)))
    return math.ceil(abs((limit - start) / delta))


def _range_shape(node: Node) -> Inferred:
    start, limit, delta = (
        None if (known := known_elements(value)) is None else known.flat[0]
        for value in node.operands
    )
    if start is None or limit is None or delta is None:
        return (None,)
    if all(isinstance(bound, int | np.number) for bound in (start, limit, delta)):
        expect(delta != 0, "the step is zero")
        return (_range_length(start, limit, node.delta.dtype.numpy.type(delta)),)
    if start == 0 and delta == 1:
        return (limit,)
    bounds = [
        bound if isinstance(bound, Symbolic) else int(bound) for bound in (start, limit, delta)
    ]
    first, stop, step = map(hint, bounds)
    return (derived(("range", *bounds), bounds, len(range(first, stop, step or 1))),)


def _range(node: Node, start: Array, limit: Array, delta: Array) -> Array:
    steps = np.full(_range_length(start.flat[0], limit.flat[0], delta.flat[0]), delta.flat[0])
    steps[:1] = start.flat[0]
    return np.cumsum(steps, dtype=start.dtype)  # The kernel adds the step again and again.


describe(
    "RANGE", "start limit delta", shape=_range_shape, evaluate=_range, exact=True, version={I64: 2}
)
