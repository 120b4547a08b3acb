"""Operators that state the shape of their result: RESHAPE, BROADCAST_TO, FILL and TILE."""

from contextlib import suppress
from functools import partial

from circle_rewrite.edits.resizing.factors import Axis, Factor, regroup
from circle_rewrite.edits.resizing.tracker import Changes, Tracker, Use, shown
from circle_rewrite.ir import Dim, Node, hint, is_static, marked
from circle_rewrite.ops import NotInferable, ShapeError, stored_constant
from circle_rewrite.ops.axes import named_axes
from circle_rewrite.ops.shapes import entries, expect, shape_of


def stated_shape(node: Node) -> list[Dim | None]:
    if node.kind != "RESHAPE":
        return list(shape_of(node.output))
    is_operand = node.shape and node.shape.rank == 1
    return entries(node.shape) if is_operand else list(node.new_shape or ())


def regrouped(tracker: Tracker, node: Node) -> list[Axis]:
    """The axes of a reshape's result, from the sizes that it used to merge and split."""
    former, axes = tracker.former[node], tracker.axes(node.x)
    shape, stated = shape_of(former.output), stated_shape(former)
    if shape == former.x.shape:
        return axes
    if is_static(shape):  # It only runs at the stored sizes, whatever the input declares.
        axes = [Axis(map(_as_stored, axis)) for axis in axes]
    free = stated.index(-1) if -1 in stated else None
    return regroup(axes, shape, free, partial(_place_of_one, former, free))


def dense_rows(tracker: Tracker, node: Node) -> list[Axis]:
    """The rows and the depth that a dense layer flattens its operand to. Raises ShapeError."""
    former = tracker.former[node]
    shape = shape_of(former.output, 2)[0], shape_of(former.filter, 2)[1]
    axes = tracker.axes(node.x)
    rows, depth = regroup(axes, shape, 0, lambda source, _: int(source == len(axes) - 1))
    if tracker.stale_axes(node.x) and axes[-1].old != shape[1]:
        raise ShapeError("its rows are not the last axis")
    return [rows, depth]


def result_axes(tracker: Tracker, node: Node) -> list[Axis]:
    """Those of a reshape, or of a dense layer that flattens, once it has its new shape."""
    plain = tracker.axes(node.output)
    with suppress(ShapeError, NotInferable):
        if node.kind == "FULLY_CONNECTED":
            axes = [dense_rows(tracker, node)[0], *plain[1:]]
        else:
            axes = regrouped(tracker, node)
        if tuple(axis.new for axis in axes) == node.output.shape:
            return axes
    if not any(axis.is_rearranged for axis in tracker.axes(node.x)):
        return plain
    # The elements have moved, and any axis may hold them.
    return [Axis(map(Factor.moved, axis)) for axis in plain]


def _as_stored(factor: Factor) -> Factor:
    if isinstance(factor.old, int):
        return factor
    size = hint(factor.old)
    return Factor(size, size, False)


def _place_of_one(former: Node, free: int | None, source: int, places: list[int]) -> int:
    """Which of these axes of the result holds an axis of the operand that had a size of 1."""
    shape, users = shape_of(former.output), former.output.users
    while len(users) == 1 and users[0].op.elementwise and users[0].output.shape == shape:
        users = users[0].output.users
    if source and len(users) == 1 and users[0].kind == "CONCATENATION":
        # The boxes of a detector's 1x1 map join those of the larger maps.
        (joined,) = named_axes(users[0])
        if joined in places and joined > 0 and free in (None, 0, joined) and former.x.rank == 4:
            return joined
    rivals = [axis for axis in places if shape[axis] == 1 and axis != free and (axis or not source)]
    expect(free in places and not rivals, "it does not show which axis holds a former size of 1")
    assert free is not None
    return free


def reshape(tracker: Tracker, node: Node) -> Changes:
    if not tracker.stale_axes(node.x):
        return {}
    was, now = stated_shape(tracker.former[node]), stated_shape(node)
    what = shown(node, "shape") if node.shape else f"its shape {now}"
    try:
        axes = regrouped(tracker, node)
    except ShapeError as error:
        first = int(tracker.stale_axes(node.x) != [0])  # A computed batch says nothing of the rest.
        pairs = zip(was[first:], now[first:], strict=True)
        if any(new is None or (isinstance(old, int) and old != new) for old, new in pairs):
            return {}  # The model computes the shape itself.
        if tracker.runs_unchanged:
            tracker.require_follows(node, f"{what} may be stale: {error}", can_follow=False)
        raise ShapeError(f"{what} cannot follow: {error}{_table_beside(node)}") from error
    wanted = [axis.new for axis in axes]
    stale = [
        number
        for number, axis in enumerate(axes)
        if axis.is_stale and was[number] == now[number] not in (-1, None, wanted[number])
    ]
    if not stale:
        return {}
    if _may_be_windows(tracker, node, axes, stale):
        doubt = f"in {what}, a 1 may be an inserted axis, or the number or the size of windows"
        tracker.require_follows(node, doubt)
    is_batch_free = now[0] == -1 and not axes[0].is_stale
    if -1 in now and not is_batch_free and tracker.runs_unchanged:
        size = axes[stale[0]].old
        tracker.require_follows(node, f"in {what}, {size} may be fixed or the former size")
    sizes = [-1 if given == -1 else size for given, size in zip(now, marked(wanted), strict=True)]
    sizes = sizes if sizes.count(-1) < 2 else marked(wanted)
    expect(sizes.count(-1) < 2, f"{what} cannot state two sizes that are chosen at run time")
    return {"shape": sizes}


def _may_be_windows(tracker: Tracker, node: Node, axes: list[Axis], stale: list[int]) -> bool:
    """An axis that is cut into one window, or into windows of one element, looks as if an axis had
    been inserted beside it. What tells is a reduction along just one of the two, or a single window
    for the height and for the width."""
    shape, source = shape_of(tracker.former[node].output), tracker.axes(node.x)

    def reductions(axis: int) -> set[Node]:
        uses = tracker.uses(node.output, axis, _keeps_axis)
        along = (use.node for use in uses if use.read and not use.read.is_parallel)
        return {user for user in along if "axes" in user.op.positions}

    def is_new_one(axis: int, beside: int) -> bool:
        """The first axis is the batch."""
        places = (n + axis - beside for n, each in enumerate(source) if each == axes[beside])
        is_old = all(0 < n < len(source) and source[n].old == 1 for n in places)
        return 0 < axis < len(shape) and shape[axis] == 1 and not axes[axis] and not is_old

    single = [axis for axis in stale if is_new_one(axis - 1, axis)]
    tiny = [axis for axis in stale if is_new_one(axis + 1, axis)]
    return (
        len(single) > 1
        or any(reductions(axis) - reductions(axis - 1) for axis in single)
        or any(reductions(axis + 1) - reductions(axis) for axis in tiny)
    )


def _keeps_axis(use: Use) -> bool:
    """An axis that is broadcast becomes the other operand's."""
    return bool(use.read and use.read.is_parallel and use.read.stride)


def _table_beside(reshape: Node) -> str:
    """Anchors that have a row for each row of the result are the real obstacle."""
    others = (value for user in reshape.output.users for value in user.data)
    for table in filter(None, map(stored_constant, others)):
        if table.rank and (shape := list(table.shape or ()))[0] in stated_shape(reshape)[1:-1]:
            return f", and the constant {table.name!r} of shape {shape} is made for the former size"
    return ""


def repetition(tracker: Tracker, node: Node) -> Changes:
    """BROADCAST_TO, FILL and TILE. An axis that is made from one element fits what it meets."""
    name, former = "multiples" if node.kind == "TILE" else "shape", tracker.former[node]
    was, now = entries(getattr(former, name)), entries(getattr(node, name))
    own = [] if node.kind == "FILL" else tracker.axes(node.x)
    axes = [Axis()] * (len(now) - len(own)) + own
    sizes = list(now)
    for number, (axis, size) in enumerate(zip(axes, now, strict=True)):
        if not isinstance(size, int) or size != was[number]:
            continue
        if name == "shape" and axis.is_stale and size == axis.old:
            sizes[number] = axis.new
        elif axis.old == 1 == axis.new and size > 1:
            if (growth := tracker.required_growth(node.output, number)) is not None:
                sizes[number] = size + growth
                continue
            tracker.wait()
            if size in tracker.lengths:
                doubt = f"in {shown(node, name)}, {size} may be fixed or the former size"
                tracker.require_follows(node, doubt, can_follow=False)
    return {name: sizes} if sizes != now else {}
