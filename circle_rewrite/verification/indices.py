"""Finds the inputs that index a table, and the order in which to try the table's rows."""

import numpy as np

from circle_rewrite.ir import Array, Node, Value, hint
from circle_rewrite.ops import constant, stored_constant

_KEEP_AN_INDEX = ("CAST", "SELECT", "SELECT_V2", "FLOOR_MOD", "MAXIMUM", "MINIMUM")
_MOST_ROWS = 1 << 22


def lookups(value: Value) -> list[Node]:
    """The operators that take this value as indices, also after it was moved, cast or guarded."""
    found, reached = [], {value: None}
    pending = [value]
    while pending:
        for user in (index := pending.pop()).users:
            if user.pinned or user.op.is_opaque:
                continue
            if "indices" in user.op.positions and user.indices is index:
                found.append(user)
            elif user.op.moves_data or user.kind in _KEEP_AN_INDEX:
                pending += (result for result in user.outputs if result not in reached)
                reached.update(dict.fromkeys(user.outputs))
    return found


def row_count(lookup: Node) -> int | None:
    """How many indices it takes."""
    if lookup.kind == "ONE_HOT":
        depth = constant(lookup.depth)
        return None if depth is None else int(depth.flat[0])
    if "x" not in lookup.op.positions or not lookup.x.shape:
        return None
    shape = list(map(hint, lookup.x.shape))
    if lookup.kind == "GATHER_ND":
        return min(shape[: hint((lookup.indices.shape or (1,))[-1])], default=None)
    return shape[lookup.options.get("axis", 0)]


def rows_to_try(value: Value, twin: Value | None) -> Array | None:
    """Every valid index, shuffled. Rows that differ in the other model's table come first."""
    own = lookups(value)
    count = min(filter(None, map(row_count, own)), default=0)
    if not count or value.quantization or not value.dtype.has_numpy:
        return None
    if value.dtype.is_integer:
        count = min(count, np.iinfo(value.dtype.numpy).max + 1)
    rows = np.random.default_rng(count).permutation(min(count, _MOST_ROWS))
    is_same = np.ones(len(rows), bool)
    for pair in zip(own, lookups(twin) if twin else (), strict=False):
        first, second = (_table(lookup) for lookup in pair)
        if first is not None and second is not None and first.shape == second.shape:
            is_same &= (first == second).reshape(len(first), -1).all(axis=1)[: len(rows)]
    return rows[np.argsort(is_same[rows], kind="stable")]


def _table(lookup: Node) -> Array | None:
    stored = stored_constant(lookup.x) if lookup.kind in ("GATHER", "EMBEDDING_LOOKUP") else None
    if not stored or (array := stored.array) is None or not array.size:
        return None
    return np.moveaxis(array, lookup.options.get("axis", 0), 0)
