"""The ways to compute a table of 256 int8 results with operators that every runtime has."""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache, partial, reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from circle_rewrite.analysis.memory.sizes import ALIGNMENT
from circle_rewrite.analysis.tables import EVERY_INT8
from circle_rewrite.ir import (
    Array,
    DType,
    Node,
    Quantization,
    Shape,
    Value,
    is_static,
    same_quantization,
)
from circle_rewrite.passes.shared.channels import clamped, concatenated, run_of
from circle_rewrite.passes.shared.lines import Requantization, depthwise_of, fit_lines
from circle_rewrite.passes.shared.values import numbers_of, one_scale, reshaped
from circle_rewrite.rewrite import Builder, static_shape

Form = Callable[[Builder], Value]
_CHUNK_COUNTS = (1, 2, 4, 8, 16)
_SMALLEST_CHUNK = 64
_VECTOR_FRIENDLY_CHANNELS = (16, 64)


def table_forms(x: Value, table: Array, result: Quantization) -> Iterator[Form]:
    """`table` holds the results for -128 to 127: [256, 1], or [256, channels]."""
    source, low, high = one_scale(x), int(table.min()), int(table.max())
    if same_quantization(source, result) and (table == EVERY_INT8[:, None].clip(low, high)).all():
        yield lambda b: clamped(b, x, low, high)
        return
    if table.shape[1] == 1 and (lookup := x.producer) and _is_lookup(lookup):
        yield partial(_by_same_positions, lookup=lookup, table=table, result=result)
    if not is_static(x.shape):
        return
    count = math.prod(x.shape)
    if pieces := _pieces(table.astype(np.int64).tobytes(), source, result):
        widths = _VECTOR_FRIENDLY_CHANNELS if table.shape[1] == 1 else ()
        shapes = [(1, 1, count // n, n) for n in (*x.shape[-1:], *widths) if count % n == 0]
        for shape in [x.shape] * (x.rank == 4 and x.shape[0] == 1) + shapes:
            yield partial(_by_filters, x=x, shape=shape, pieces=pieces, result=result)
    for chunks in _CHUNK_COUNTS:
        if chunks == 1 or count >= chunks * _SMALLEST_CHUNK:
            yield partial(_by_lookup, x=x, table=table, result=result, chunks=chunks)


class _Pieces(NamedTuple):
    lines: list[Requantization | None]
    """None is the input as it is."""
    is_convex: bool
    """Whether the greater of two lines counts."""
    bounds: tuple[int, int]


@lru_cache(maxsize=256)
def _pieces(entries: bytes, source: Quantization, result: Quantization) -> _Pieces | None:
    """One line, or two that meet at zero, within bounds. Each sweep of each run asks again."""
    table = np.frombuffer(entries, np.int64).reshape(len(EVERY_INT8), -1)
    steps = EVERY_INT8[:, None].astype(np.int64) - source.zero_point
    low, high = table.min(), table.max()
    lows, highs = np.where(table == low, -np.inf, table), np.where(table == high, np.inf, table)
    sides = steps >= 0, steps < 0
    shapes = [
        (True, [(lows, highs)]),
        (True, [(np.where(side, lows, -np.inf), highs) for side in sides]),
        (False, [(lows, np.where(side, highs, np.inf)) for side in sides]),
    ]
    for is_convex, limits in shapes:
        lines: list[Requantization | None] = []
        results = []
        for least, most in limits:
            given = steps + source.zero_point
            if same_quantization(source, result) and ((least <= given) & (given <= most)).all():
                lines.append(None)
            elif found := fit_lines(steps, least, most, source, result):
                lines.append(found)
                given = found.results(steps, source, result)
            else:
                break
            results.append(np.broadcast_to(given, table.shape))
        else:
            joined = (np.max if is_convex else np.min)(results, 0).clip(-128, 127)
            bounds = low if joined.min() < low else -128, high if joined.max() > high else 127
            return _Pieces(lines, is_convex, bounds)
    return None


def _by_filters(b: Builder, x: Value, shape: Shape, pieces: _Pieces, result: Quantization) -> Value:
    image = reshaped(b, x, shape)
    lines = [depthwise_of(b, image, each, result) if each else image for each in pieces.lines]
    choose = partial(b.Maximum if pieces.is_convex else b.Minimum, quantization=result)
    return reshaped(b, clamped(b, reduce(choose, lines), *pieces.bounds))


def _is_lookup(node: Node) -> bool:
    return node.kind == "GATHER" and not node.pinned and node.x.array is not None


def _by_same_positions(b: Builder, lookup: Node, table: Array, result: Quantization) -> Value:
    """f(gather(entries, positions)) → gather(f(entries), positions)"""
    entries = b.constant(table[numbers_of(lookup.x).astype(int) + 128, 0], DType.INT8, result)
    return b.Gather(entries, lookup.indices, **lookup.options)


def _without_leading_ones(x: Value) -> Value:
    """What a RESHAPE made `x` of, if it only put axes of one in front."""
    if (node := x.producer) and node.kind == "RESHAPE" and not node.pinned and node.x.rank:
        is_ending = static_shape(x)[-node.x.rank :] == node.x.shape
        return node.x if is_ending else x
    return x


def _by_lookup(b: Builder, x: Value, table: Array, result: Quantization, chunks: int) -> Value:
    """GATHER needs int32 positions, which take four times the room. Chunks keep that small."""
    starts = b.constant(np.squeeze(128 + 256 * np.arange(table.shape[1])))

    def entries(ones: int) -> Value:
        return b.constant(table.T.reshape(*[1] * ones, -1), DType.INT8, result)

    def positions(part: Value) -> Value:
        return b.Add(b.Cast(part, dtype=DType.INT32), starts)

    if chunks == 1:
        # The table's own axes stand in for a RESHAPE, whose state a small model has no room for.
        inner = _without_leading_ones(x)
        ones = len(static_shape(x)) - len(static_shape(inner))
        return b.Gather(entries(ones), positions(inner), axis=ones)
    count, width = math.prod(static_shape(x)), table.shape[1]
    # A slice copies row by row, so one table's rows are as long as can be.
    whole = b.reshape(x, (count // width, width)[: 1 + (width > 1)])
    rows, unit = count // width, ALIGNMENT // math.gcd(width, ALIGNMENT)
    edges = sorted({rows, *(rows * n // chunks // unit * unit for n in range(chunks))})
    shared = entries(0)
    parts = [
        b.Gather(shared, positions(run_of(b, whole, 0, range(*each)))) for each in pairwise(edges)
    ]
    return reshaped(b, concatenated(b, parts, 0))
