"""ROPE: rotary position embedding, with the halves of the last axis as the pairs."""

import numpy as np

from circle_rewrite.ir import Node, Value
from circle_rewrite.ops import constant
from circle_rewrite.ops.shapes import numbers
from circle_rewrite.ops.slicing import known_subscript
from circle_rewrite.passes.circle.layouts import on_rows, require_along
from circle_rewrite.passes.shared.patterns import negated
from circle_rewrite.rewrite import (
    ANY,
    Builder,
    Pass,
    Pattern,
    Phase,
    Var,
    known_shape,
    refuse,
    require,
)
from circle_rewrite.rewrite.operators import Concatenation, Slice, Split, SplitV, StridedSlice

fuse_rope = Pass(
    "fuse_rope",
    "A rotary embedding for one position becomes ROPE.",
    Phase.FINISH,
    only_format="circle",
)

x, sin, cos = Var("x"), Var("sin"), Var("cos")


def _part_of_x(label: str) -> Pattern:
    cut = (Slice | StridedSlice | SplitV)(x, ..., options=ANY)
    return (cut.kept() | Split(Var(f"{label} axis"), x).kept()).named(label)


first, second = _part_of_x("first"), _part_of_x("second")


@fuse_rope.rule(x * cos + Concatenation(negated(second), first, axis=ANY).node("join") * sin)
def rope_by_rotating_halves(
    b: Builder, x: Value, first: Value, second: Value, join: Node, sin: Value, cos: Value
) -> Value:
    """x * cos + concat(-x₂, x₁) * sin → rope(x, sin, cos)"""
    _require_halves(x, first, second, join)
    tables = [_table(b, table, x, copies=1) for table in (sin, cos)]
    return on_rows(b, x, (4,), lambda rows: b.Rope(rows, *tables))


@fuse_rope.rule(
    Concatenation(first * cos - second * sin, second * cos + first * sin, axis=ANY).node("join")
)
def rope_by_halves(
    b: Builder, x: Value, first: Value, second: Value, join: Node, sin: Value, cos: Value
) -> Value:
    """concat(x₁ * cos - x₂ * sin, x₂ * cos + x₁ * sin) → rope(x, each table twice)"""
    _require_halves(x, first, second, join)
    tables = [_table(b, table, first, copies=2) for table in (sin, cos)]
    return on_rows(b, x, (4,), lambda rows: b.Rope(rows, *tables))


def _require_halves(x: Value, first: Value, second: Value, join: Node) -> None:
    shape = known_shape(x)
    size = shape[-1] if shape else None
    if not isinstance(size, int) or not size or size % 2:
        refuse("the last axis is not known to be of even size")
    for half, start in ((first, 0), (second, size // 2)):
        is_half = half.shape == (*shape[:-1], size // 2) and _start(half, size) == start
        require(is_half, "the slices are not the two halves of the last axis")
    last = len(known_shape(join.output)) - 1
    require(join.axis in (-1, last), "the halves are not joined along the last axis")


def _start(half: Value, size: int) -> int | None:
    """Where it starts, for a cut that leaves all sizes but the last. None if it skips or flips."""
    cut = half.producer
    assert cut
    if cut.kind == "SLICE":
        return numbers(cut.begin)[-1]
    if cut.kind != "STRIDED_SLICE":
        return cut.outputs.index(half) * size // 2 if len(cut.outputs) == 2 else None
    parts = known_subscript(cut)
    is_plain = all(isinstance(part, slice) and part.step in (None, 1) for part in parts)
    return parts[-1].indices(size)[0] if is_plain and len(parts) == half.rank else None


def _table(b: Builder, table: Value, data: Value, copies: int) -> Value:
    shape = known_shape(data)
    # The kernel accepts a table with a row for each position, and then reads only the first.
    require_along(table, shape, -1, "has several rows, and ROPE applies the first to all positions")
    require(known_shape(table)[-1:] == shape[-1:], f"{table.name!r} is a single number")
    if table.rank == 4 and copies == 1:
        return table
    if (row := constant(table)) is not None:
        return b.constant(np.tile(row.reshape(1, 1, 1, -1), copies))
    table = table if table.rank == 4 else b.Reshape(table, [1, 1, 1, -1])
    return table if copies == 1 else b.Concatenation(table, table, axis=3)
