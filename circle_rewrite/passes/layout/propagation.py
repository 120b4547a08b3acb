"""Finds how an operator has to change for one of its tensors to have another layout."""

from collections.abc import Iterator
from itertools import permutations

from circle_rewrite.ir import Node, Perm, Shape, product
from circle_rewrite.ops import NotInferable, ShapeError, stored_constant
from circle_rewrite.ops.axes import named_axes, permuted
from circle_rewrite.ops.index_map import IndexMap, Order, own_permutation
from circle_rewrite.ops.registry import BYTES
from circle_rewrite.ops.shapes import reduced_shape, without_axes
from circle_rewrite.passes.layout.plan import Plan, result_slots, tensor_shapes
from circle_rewrite.passes.layout.reshape_propagation import reshape_plan
from circle_rewrite.passes.layout.weight_layouts import (
    adjoint_plan,
    convolution_plan,
    fully_connected_plan,
)
from circle_rewrite.passes.shared.values import at_rank

_PORTABLE_RANK = 4
_MAX_SEARCHED_RANK = 5
_ABSORBING = {
    "BATCH_MATMUL": adjoint_plan,
    "CONV_2D": convolution_plan,
    "FULLY_CONNECTED": fully_connected_plan,
}


def follow(node: Node, slot: int, wanted: IndexMap, transposing: bool = False) -> Plan | None:
    """A plan that gives the tensor at `slot` the wanted element order, and its shape if it can.

    A map that only moves axes of size 1 is both a transpose and a reshape, and the two mean
    different things for the node's other tensors. `transposing` says which to prefer.
    """
    if node.has_effects or not (node.op.rearrange or node.kind in _ABSORBING):
        return None
    try:
        for plan in _plans(node, slot, wanted, transposing):
            if plan and _is_portable(plan):
                layouts = _as_broadcast(node, plan.layouts) if node.op.elementwise else plan.layouts
                changed = {s: layout for s, layout in layouts.items() if not layout.is_identity}
                if changed:
                    return Plan(changed, plan.changes)
    except (NotInferable, ShapeError):
        pass  # An axis or a size is only known at run time.
    return None


def _plans(node: Node, slot: int, wanted: IndexMap, transposing: bool) -> Iterator[Plan | None]:
    if node.kind in _ABSORBING:
        yield _ABSORBING[node.kind](node, slot, wanted)
    shapes = tensor_shapes(node) if node.op.rearrange else None
    if not shapes or slot not in shapes or all(map(stored_constant, node.data)):
        return
    perm = own_permutation(wanted)
    is_transpose = perm is not None and IndexMap.transposing(wanted.source, perm) == wanted
    if not wanted.order and not (transposing and is_transpose):
        yield reshape_plan(node, shapes, slot, wanted.target)
    if node.op.elementwise and wanted.order and not is_transpose:
        yield _uniform(shapes, wanted)
    if perm is not None and (wanted.order or is_transpose):
        yield _transposed(node, shapes, slot, perm)
    elif wanted.order and "keep_dims" in node.options and slot not in result_slots(node):
        yield _reduced(node, shapes, wanted)


def _uniform(shapes: dict[int, Shape], wanted: IndexMap) -> Plan | None:
    """Where nothing but single numbers is broadcast, any layout will do."""
    layouts = {}
    for slot, shape in shapes.items():
        if product(shape) == 1:
            layouts[slot] = IndexMap(shape, at_rank((), len(wanted.target)))
        elif shape == wanted.source:
            layouts[slot] = wanted
        else:
            return None
    return Plan(layouts, {})


def _transposed(node: Node, shapes: dict[int, Shape], slot: int, perm: Perm) -> Plan | None:
    results = result_slots(node)
    if node.kind == "PACK" and slot in results:
        return _packed(node, shapes, perm)
    rank = max(len(shape) for s, shape in shapes.items() if s not in results)
    if slot not in results or len(perm) == rank:
        extra = rank - len(perm)
        candidates = [(*range(extra), *(axis + extra for axis in perm))]
    else:
        candidates = list(permutations(range(rank))) if 0 < rank <= _MAX_SEARCHED_RANK else []
    for candidate in candidates:
        changes, result = permuted(node, candidate) or ({}, None)
        if result is not None and (slot not in results or result == perm):
            layouts = {
                s: IndexMap.transposing(shape, result)
                if s in results
                else IndexMap.transposing(at_rank(shape, rank), candidate)._replace(source=shape)
                for s, shape in shapes.items()
            }
            return _with_same_mean_kernel(node, Plan(layouts, changes))
    return None


def _reduced(node: Node, shapes: dict[int, Shape], wanted: IndexMap) -> Plan | None:
    """A reduction takes any order in which its own axes stay whole, and passes the rest on."""
    (operand, shape), (result, result_shape) = shapes.items()
    named, cut = named_axes(node), wanted.order.cut_at(shape)
    axes = sorted(place for axis in named if (place := wanted.axis_after(axis)) is not None)
    if not (cut and axes) or len(axes) < len(named) or node.output.quantization:
        return None
    pieces, perm, spans = cut
    gone = {piece for axis in named for piece in spans[axis]}
    order = Order.of([1 if i in gone else size for i, size in enumerate(pieces)], perm)
    target = reduced_shape(wanted.target, axes, node.keep_dims)
    return Plan({operand: wanted, result: IndexMap(result_shape, target, order)}, {"axes": axes})


def _with_same_mean_kernel(node: Node, plan: Plan) -> Plan:
    """An 8-bit MEAN that kept height and width as axes would get a kernel of other rounding."""
    is_at_risk = node.kind == "MEAN" and node.x.dtype in BYTES and node.keep_dims
    if not is_at_risk or node.x.rank != 4 or plan.changes["axes"] != [1, 2]:
        return plan
    (slot,) = result_slots(node)
    batch, _, _, channels = plan.layouts[slot].target
    result = plan.layouts[slot]._replace(target=(batch, channels))
    return Plan({**plan.layouts, slot: result}, {**plan.changes, "keep_dims": False})


def _packed(node: Node, shapes: dict[int, Shape], perm: Perm) -> Plan:
    """PACK can put its new axis anywhere."""
    axis = node.axis % len(perm)
    rest = without_axes(perm, [axis])
    layouts = {
        slot: IndexMap.transposing(shape, perm if slot in result_slots(node) else rest)
        for slot, shape in shapes.items()
    }
    return Plan(layouts, {"axis": perm.index(axis)})


def _is_portable(plan: Plan) -> bool:
    """Many kernels stop at rank 4, and some take no scalars."""
    limit = max(_PORTABLE_RANK, *(len(layout.source) for layout in plan.layouts.values()))
    return all(
        layout.is_identity or 0 < len(layout.target) <= limit for layout in plan.layouts.values()
    )


def _as_broadcast(node: Node, layouts: dict[int, IndexMap]) -> dict[int, IndexMap]:
    """Only one operand needs the full rank. The others can do without leading axes of size 1."""
    if node.op.variadic:
        return layouts
    operands = range(len(node.inputs))
    computed = [slot for slot in operands if not stored_constant(node.inputs[slot])]
    widest = max(computed, key=lambda slot: len(layouts[slot].source))
    layouts = dict(layouts)
    for slot in operands:
        source, target, order = layouts[slot]
        if slot == widest or (node.kind == "PRELU" and slot == 0):
            continue
        if not order and at_rank(source, len(target)) == target:
            layouts[slot] = IndexMap(source, source)
        elif slot not in computed:
            first = next((axis for axis, size in enumerate(target) if size != 1), -1)
            layouts[slot] = IndexMap(source, target[first:], order)
    return layouts
