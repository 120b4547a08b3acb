"""Constants whose values were made for the former size: weights, tables and plain numbers."""

import math
from collections.abc import Iterator

import numpy as np

from circle_rewrite.analysis.memory.sizes import elements
from circle_rewrite.edits.resizing.factors import Axis, Factor
from circle_rewrite.edits.resizing.reshapes import dense_rows
from circle_rewrite.edits.resizing.tracker import Tracker
from circle_rewrite.ir import Node, Value, is_static
from circle_rewrite.ir.walks import reachable, upstream
from circle_rewrite.ops import ShapeError, stored_constant
from circle_rewrite.ops.axes import named_axes

_COUNTING = ("SUM", "CUMSUM", "ARG_MAX", "ARG_MIN")
_SCALING = ("MUL", "DIV", "FLOOR_DIV", "FLOOR_MOD", "ONE_HOT")


def stale_table(tracker: Tracker, node: Node) -> str | None:
    """Names the learned or tabulated values that keep a node from its operand's new size."""
    reads = tracker.reads(tracker.former[node])
    tables = {
        position: table
        for position, value in enumerate(node.inputs)
        if value in node.data and (table := stored_constant(value)) and elements(table) > 1
    }
    operands = ((position, value) for position, value in enumerate(node.inputs) if value)
    stale = [(position, axis) for position, value in operands for axis in tracker.stale_axes(value)]
    for position, axis in stale:
        read = reads[position][axis] if position in reads else None
        for place, table in tables.items():
            if node.kind == "FULLY_CONNECTED":
                is_bound = _has_stale_depth(tracker, node)
            elif node.op.has_window:
                is_bound = axis == 3
            elif read is None:
                is_bound = node.op.is_custom
            elif read.axis is None:
                is_bound = node.kind == "BATCH_MATMUL"
            else:
                along = zip(reads.get(place, ()), table.shape or (), strict=False)
                is_bound = read.is_parallel and any(own == read and n != 1 for own, n in along)
            if is_bound:
                shape = list(table.shape or ())
                return f"its constant {table.name!r} of shape {shape} is made for the former size"
    return None


def _has_stale_depth(tracker: Tracker, node: Node) -> bool:
    if not tracker.stale_axes(node.x):
        return False
    try:
        axes = tracker.axes(node.x) if node.keep_num_dims else dense_rows(tracker, node)
    except ShapeError:
        return True
    return axes[-1].is_stale


def stale_numbers(tracker: Tracker, node: Node) -> Iterator[tuple[Node, int, float]]:
    """Sizes that hide in arithmetic around this node, as in a sum divided by 49 or an index
    divided by the width. Gives the operator, the operand's position and its number at the new size.
    """
    if not (numbers := _numbers_for(_counted_axes(tracker, node))):
        return
    for user in _arithmetic_around(node):
        if user.kind not in _SCALING or tracker.choices.of(user) is False:
            continue
        for position, value in enumerate(user.operands):
            if value not in tracker.former or not (given := _only_number(value)):
                continue
            for size, old, new in numbers:
                if math.isclose(abs(given), old, rel_tol=_precision(value)):
                    doubt = f"its constant {value.name!r} = {given:g} may be for a size of {size}"
                    is_plain = value.is_constant and not value.quantization and user.op.elementwise
                    tracker.require_follows(user, doubt, can_follow=bool(is_plain and new))
                    yield user, position, math.copysign(new or 0, given)
                    break


def _numbers_for(axes: list[Axis]) -> list[tuple[int, float, float | None]]:
    """Each former size of these axes, a number that may stand for it, and what that becomes."""
    factors = Axis(factor for axis in axes for factor in axis)
    parts: list[Factor | Axis] = [*factors, *axes, factors]
    numbers: list[tuple[int, float, float | None]] = []
    for offset in (0, 1):  # A variance may divide by one less.
        for old, new in ((part.old, part.new) for part in parts):
            if isinstance(old, int) and old != new and old - offset > 1:
                count = new - offset if isinstance(new, int) and new > offset else None
                numbers.append((old, old - offset, count))
                numbers.append((old, 1 / (old - offset), count and 1 / count))
    return numbers


def _counted_axes(tracker: Tracker, node: Node) -> list[Axis]:
    """Those whose size shows in the numbers of the result, or of the indices."""
    if not any(map(tracker.stale_axes, node.data[:1])):
        return []
    axes = tracker.axes(node.data[0])
    if node.kind in (*_COUNTING, "GATHER"):
        return [axes[axis] for axis in named_axes(node)]
    if node.kind == "BATCH_MATMUL":
        return [axes[-2 if node.adj_x else -1]]
    return {"TOPK_V2": axes[-1:], "WHERE": axes, "GATHER_ND": axes}.get(node.kind, [])


def _arithmetic_around(node: Node) -> list[Node]:
    """The elementwise operators and moves just before it, and all that only rescale its result."""
    if "indices" in node.op.positions:
        before = upstream([node.indices])
        return [each for each in before if each.outputs and each.output.dtype.is_integer]
    found = [value.producer for value in node.data if value.producer]
    values = dict.fromkeys(node.outputs)
    pending = list(values)
    while pending:
        for user in pending.pop().users:
            is_own = all(value in values or stored_constant(value) for value in user.data)
            is_plain = user.op.elementwise or user.op.moves_data or user.kind in (*_SCALING, "SUM")
            if user.outputs and is_plain and is_own and user.output not in values:
                found.append(user)
                values |= dict.fromkeys(user.outputs)
                pending += user.outputs
    return found


def _only_number(value: Value) -> float | None:
    """The real number that all elements of a constant have."""
    stored = stored_constant(value)
    if not stored or (array := stored.array) is None or not array.size or array.dtype.kind in "bc":
        return None
    reals = stored.quantization.dequantize(array) if stored.quantization else array
    return float(reals.flat[0]) if np.all(reals == reals.flat[0]) else None


def _precision(value: Value) -> float:
    return 1e-5 if value.is_constant and not value.quantization else 1e-2


def check_loop(tracker: Tracker, node: Node) -> None:
    """A loop over the steps of a sequence has their number among its constants."""
    if not any(map(tracker.stale_axes, node.operands)):
        return
    inner = (each for graph in reachable(node.subgraphs) for each in graph)
    for value in (*node.operands, *(value for each in inner for value in each.data)):
        is_count = value.dtype.is_integer and not value.quantization and is_static(value.shape)
        number = _only_number(value) if is_count and elements(value) == 1 else None
        if number and number in tracker.lengths:
            doubt = f"its constant {value.name!r} = {number:g} may count the former steps"
            tracker.require_follows(node, doubt, can_follow=False)
