"""Replaces a decomposed rotary position embedding by ROPE."""

import numpy as np

from circle_rewrite.ir import Node, Value
from circle_rewrite.ops import constant
from circle_rewrite.passes.circle.operand_shapes import on_rows, require_along
from circle_rewrite.passes.shared.parts import join_axis, parts_of, whole
from circle_rewrite.passes.shared.patterns import negated
from circle_rewrite.passes.shared.values import static_size
from circle_rewrite.rewrite import ANY, Builder, Pass, Pattern, Var, known_shape, require
from circle_rewrite.rewrite.operators import Concatenation, Slice, Split, SplitV, StridedSlice

fuse_rope = Pass(
    "fuse_rope", "A rotary embedding for one position becomes ROPE.", only_format="circle"
)

x, sin, cos = Var("x"), Var("sin"), Var("cos")


def _part_of_x(label: str) -> Pattern:
    cut = (Slice | StridedSlice | SplitV)(x, ..., options=ANY)
    return (cut.kept() | Split(Var(f"{label} axis"), x).kept()).named(label)


first, second = _part_of_x("first"), _part_of_x("second")


_rotating = x * cos + Concatenation(negated(second), first, axis=ANY).node("join") * sin
_by_halves = Concatenation(first * cos - second * sin, second * cos + first * sin, axis=ANY)


@fuse_rope.rule(_rotating | _by_halves.node("join"))
def decomposed_rope(
    b: Builder, x: Value, first: Value, second: Value, join: Node, sin: Value, cos: Value
) -> Value:
    """x * cos + concat(-x₂, x₁) * sin or concat(x₁ * cos - x₂ * sin, x₂ * cos + x₁ * sin) →
    rope(x, sin, cos)"""
    _require_halves(x, first, second, join)
    data, copies = (first, 2) if join is b.root else (x, 1)
    tables = [_table(b, table, data, copies) for table in (sin, cos)]
    return on_rows(b, x, (4,), lambda rows: b.Rope(rows, *tables))


def _require_halves(x: Value, first: Value, second: Value, join: Node) -> None:
    last, size = len(known_shape(x)) - 1, static_size(x, -1)
    require(size and size % 2 == 0, "the last axis is not of even size")
    halves = [whole(x).with_span(last, range(at, at + size // 2)) for at in (0, size // 2)]
    keep_axes = first.shape == second.shape == halves[0].shape
    are_halves = keep_axes and parts_of([first, second]) == halves
    require(are_halves, "the slices are not the two halves of the last axis")
    is_last = join_axis(join) == len(known_shape(join.output)) - 1
    require(is_last, "the halves are not joined along the last axis")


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
