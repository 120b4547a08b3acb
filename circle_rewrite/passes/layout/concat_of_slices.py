"""Recognizes a CONCATENATION of strided slices that only reorders a tensor."""

from itertools import product as combinations

from circle_rewrite.ir import Dim, Node, Value, product, quantized_alike
from circle_rewrite.ops import NotInferable
from circle_rewrite.ops.index_map import IndexMap, Order
from circle_rewrite.ops.slicing import known_subscript
from circle_rewrite.passes.layout.chains import Chain
from circle_rewrite.passes.shared.values import sole_user
from circle_rewrite.rewrite import known_shape


def concat_of_slices(join: Node) -> Chain | None:
    """A CONCATENATION of strided slices that take each element of one tensor once.

    This is how `x[..., ::2, ::2]` and its three siblings write space-to-depth.
    """
    if join.kind != "CONCATENATION" or join.pinned or join.activation or not join.output.shape:
        return None
    slices = [value.producer for value in join.values if value.producer]
    if {n.kind for n in slices} != {"STRIDED_SLICE"} or not all(map(sole_user, join.values)):
        return None
    values = [x := slices[0].x, *join.values]
    if not (all(value.shape for value in values) and quantized_alike(join.output, *values)):
        return None
    phases = [_phase(node) for node in slices if node.x is x and not node.pinned]
    if len(phases) != len(join.values) or x.has_several_scales:
        return None
    if (order := _order(x, phases, join.axis % x.rank)) is None:
        return None
    return Chain(x, IndexMap(known_shape(x), join.output.shape, order), (join, *slices))


_Phase = list[tuple[int, int]]


def _phase(node: Node) -> _Phase:
    """For each axis (i, n) if the slice takes every n-th element from i on. Empty if not."""
    try:
        items = known_subscript(node)
    except NotInferable:
        return []
    if not all(isinstance(item, slice) and item.step > 0 for item in items):
        return []
    phase = []
    for item, whole, part in zip(items, known_shape(node.x), node.output.shape or (), strict=True):
        if part * item.step != whole or whole == 0:
            return []
        phase.append((range(whole)[item][0] if isinstance(whole, int) else 0, item.step))
    return phase


def _order(x: Value, phases: list[_Phase], join_axis: int) -> Order | None:
    steps = [step for _, step in phases[0]]
    if not steps or product(steps) != len(phases) or any(len(p) != len(steps) for p in phases):
        return None
    # The axis whose phase changes last from one operand to the next is the outermost.
    first_change = {
        axis: next((n for n, phase in enumerate(phases) if phase[axis][0]), 0)
        for axis in range(len(steps))
    }
    nesting = sorted(first_change, key=lambda axis: -first_change[axis])
    expected = combinations(*([(i, steps[axis]) for i in range(steps[axis])] for axis in nesting))
    if [tuple(phase[axis] for axis in nesting) for phase in phases] != list(expected):
        return None
    factors: list[Dim] = []
    perm: list[int] = []
    for axis, (size, step) in enumerate(zip(x.shape or (), steps, strict=True)):
        factors += [size // step, step]
        perm += [2 * other + 1 for other in nesting if axis == join_axis] + [2 * axis]
    return Order.of(factors, perm)
