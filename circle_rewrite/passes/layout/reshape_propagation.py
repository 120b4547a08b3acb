"""How operators follow a reshape.

Neighbouring axes that an operator treats alike form a run, which it can take split or merged in
any way. An axis that it slices, pads, joins or contracts is rigid, and has to stay as it is.
"""

from typing import NamedTuple

from circle_rewrite.ir import Dim, Node, Shape, product
from circle_rewrite.ops.axes import axes_line_up, named_axes, rigid_axes
from circle_rewrite.ops.index_map import IndexMap
from circle_rewrite.ops.shapes import reduced_shape
from circle_rewrite.passes.layout.plan import Plan
from circle_rewrite.passes.shared.values import at_rank


class _Axis(NamedTuple):
    sizes: dict[int, Dim]
    """By slot. A tensor that is broadcast or reduced along the axis has 1."""
    rigid: int | None = None


def reshape_plan(node: Node, shapes: dict[int, Shape], slot: int, wanted: Shape) -> Plan | None:
    """The plan in which the tensor at `slot` has the wanted shape."""
    if "keep_dims" in node.options:
        return _reshaped_reduction(node, shapes, slot, wanted)
    if not (node.op.rearrange and axes_line_up(node)):
        return None
    rank = max(map(len, shapes.values()))
    runs = _runs({s: at_rank(shape, rank) for s, shape in shapes.items()}, rigid_axes(node))
    broadcasts = slot < len(node.inputs) and node.op.elementwise
    axes = _distribute(runs, slot, wanted, may_prepend=broadcasts)
    if not axes or (changes := node.op.rearrange(node, [axis.rigid for axis in axes])) is None:
        return None
    layouts = {s: IndexMap(shape, _shape(axes, s)) for s, shape in shapes.items()}
    return Plan(layouts, changes)


def _reshaped_reduction(
    node: Node, shapes: dict[int, Shape], slot: int, wanted: Shape
) -> Plan | None:
    (operand, shape), (result, result_shape) = shapes.items()
    reduced = named_axes(node)
    kept = reduced_shape(shape, reduced, keep_dims=True)
    runs = _runs({operand: shape, result: kept}, [])
    plans = []
    for keep_dims in (True, False) if slot == result else (node.keep_dims,):
        axes = _distribute(runs, slot, wanted, may_insert=not keep_dims) or []
        gone = [i for i, axis in enumerate(axes) if axis.sizes[operand] != axis.sizes[result]]
        left = [axis for i, axis in enumerate(axes) if keep_dims or i not in gone]
        if gone and left:
            layouts = {
                operand: IndexMap(shape, _shape(axes, operand)),
                result: IndexMap(result_shape, _shape(left, result)),
            }
            plans.append(Plan(layouts, {"axes": gone, "keep_dims": keep_dims}))
    return max(plans, key=lambda plan: plan.layouts[operand].is_identity, default=None)


def _runs(shapes: dict[int, Shape], rigid: list[int]) -> list[list[_Axis]]:
    runs: list[list[_Axis]] = []
    previous = None
    for number, column in enumerate(zip(*shapes.values(), strict=True)):
        sizes = dict(zip(shapes, column, strict=True))
        # Sizes that are not provably equal may broadcast at run time.
        if number in rigid or len(set(column) - {1}) > 1:
            runs.append([_Axis(sizes, number)])
            previous = None
        elif any(present := [size != 1 for size in column]):
            if present != previous:
                runs.append([])
            runs[-1].append(_Axis(sizes))
            previous = present
    return runs


def _distribute(
    runs: list[list[_Axis]],
    slot: int,
    wanted: Shape,
    may_prepend: bool = False,
    may_insert: bool = False,
) -> list[_Axis] | None:
    """Deal the wanted sizes out to the runs. Runs that the slot lacks take its axes of size 1."""
    if not runs:
        return None
    unit = _Axis(dict.fromkeys(runs[0][0].sizes, 1))
    axes: list[_Axis] = []
    lacking: list[list[_Axis]] = []
    rest = list(wanted)
    for run in [*runs, None]:
        if run and _merged(run).sizes[slot] == 1:
            lacking.append(run)
            continue
        units = next((i for i, size in enumerate(rest) if size != 1), len(rest))
        del rest[:units]
        fillers = [axis for each in lacking for axis in each]
        if may_insert:
            units += len(fillers)
        elif units < len(fillers) and not (may_prepend and not axes):
            fillers = list(map(_merged, lacking))
            if units < len(fillers):
                return None
        axes += [unit] * (units - len(fillers)) + fillers
        lacking = []
        if run:
            if (taken := _take(_merged(run), slot, rest)) is None:
                return None
            axes += taken
    return None if rest else axes


def _take(whole: _Axis, slot: int, rest: list[Dim]) -> list[_Axis] | None:
    """Remove the leading sizes that multiply to the run's, and return them as axes."""
    counts = range(1, 2 if whole.rigid is not None else len(rest) + 1)
    count = next((n for n in counts if product(rest[:n]) == whole.sizes[slot]), None)
    if count is None:
        return None
    sizes = [rest.pop(0) for _ in range(count)]
    if count == 1:
        return [whole]
    return [_Axis({s: 1 if n == 1 else size for s, n in whole.sizes.items()}) for size in sizes]


def _merged(run: list[_Axis]) -> _Axis:
    return _Axis({slot: product(_shape(run, slot)) for slot in run[0].sizes}, run[0].rigid)


def _shape(axes: list[_Axis], slot: int) -> Shape:
    return tuple(axis.sizes[slot] for axis in axes)
