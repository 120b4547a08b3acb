"""Changing a batch size that operators have in their constants.

Each tensor that depends on the batch has one axis along which it holds the examples, one block
after the other. If every operator keeps those blocks apart, the graph computes each example as
it did before, and only the sizes along that axis have to change.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import numpy as np

from circle_rewrite.edits.batch_axes import MIXES, Batch
from circle_rewrite.edits.ports import change_arguments, ending_in, stand_in
from circle_rewrite.errors import ModelError
from circle_rewrite.ir import Dim, Graph, Model, Node, Value, hint, is_static, marked, product
from circle_rewrite.ir.rollback import restored_on_error
from circle_rewrite.ops import (
    RESHAPES,
    SLICES,
    Emitter,
    NotInferable,
    ShapeError,
    builtin_op,
    declare,
)
from circle_rewrite.ops.axes import named_axes, reads_of, result_axis
from circle_rewrite.ops.shapes import expect, numbers, shape_of
from circle_rewrite.ops.slicing import subscript
from circle_rewrite.rewrite import Session

LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"
_UNKNOWN = "it is not known to keep the examples of a batch apart"
_AT_RUN_TIME = "a shape or an operand is only known at run time"


def spread_batch(model: Model, graph: Graph, inputs: Sequence[Value], old: int, new: Dim) -> None:
    """Make the operators fit the new batch.

    Shapes are those of the old batch, and are left so. Raises ModelError.
    """

    def attempt(follows_unit_axes: bool) -> None:
        axes, calls = dict.fromkeys(inputs, 0), model.callers()
        with restored_on_error(model):
            _follow(Batch(Session(model), old, new, axes, calls, follows_unit_axes), graph)

    with suppress(ModelError):
        return attempt(follows_unit_axes=True)
    return attempt(follows_unit_axes=False)


def states_stored_batch(
    graph: Graph, stored: Mapping[Value, int], follows: Callable[[Node], bool | None]
) -> bool:
    """Whether a constant has the stored size of a dynamic batch, and yet takes another batch.

    A RESHAPE to [1, -1] would join all examples, and a slice of one row would drop the others.
    """
    sizes = {value.shape[0]: size for value, size in stored.items() if value.shape}
    for node in graph:
        if node.kind not in ("RESHAPE", *SLICES) or node.pinned:
            continue
        old, new = node.x.shape, node.output.shape
        if not (old and new) or follows(node) is False:
            continue
        for batch in sizes.keys() & old:
            if node.kind == "RESHAPE":
                is_lost = new[0] == sizes[batch] and old[0] == batch and batch not in new
            else:
                now = new[old.index(batch)] if len(new) == len(old) else batch
                is_lost = now != batch and hint(now) == sizes[batch] and _has_fixed_end(node, batch)
            if is_lost:
                return True
    return False


def _has_fixed_end(node: Node, batch: Dim) -> bool:
    if node.kind == "SLICE":
        return True
    with suppress(NotInferable):
        items = [item for item in subscript(node) if item is not None]
        item = items[shape_of(node.x).index(batch)]
        return isinstance(item, slice) and isinstance(item.stop, int) and item.stop > 0
    return False


def _follow(batch: Batch, graph: Graph) -> None:
    for node in graph:
        if any(value in batch.axes for value in node.operands):
            try:
                if (axis := _rule_for(node)(batch, node)) is not None:
                    batch.axes.update(dict.fromkeys(node.outputs, axis))
            except (ShapeError, NotInferable) as error:
                reason = str(error) if error.args else _AT_RUN_TIME
                way_out = "End the model before it with --outputs, or convert it at that batch"
                raise ModelError(
                    f"the model cannot take a batch of {batch.new}: {node}: {reason}. {way_out}"
                ) from error


def _by_description(batch: Batch, node: Node) -> int:
    """The operator has to work in parallel along the axis that holds the examples."""
    batched = {i: batch.axes[v] for i, v in enumerate(node.inputs) if v and v in batch.axes}
    if len(node.outputs) == 1 and "num_splits" in node.options:
        return batch.axis_of(node, node.x)
    axis, *others = {result_axis(node, *each) for each in batched.items()}
    if axis is None or others:
        raise ShapeError(MIXES)
    for position, reads in reads_of(node).items():
        # Weights cannot stand for examples, and only the operands of a join can be repeated.
        is_weights = not node.op.variadic and node.op.operands[position] in ("filter", "bias")
        along = [own for own, read in enumerate(reads) if read.axis == axis]
        expect(not (is_weights and along), MIXES)
        if along and position not in batched:
            batch.repeat(node, position, *along)
    if "shape" in node.op.positions:
        batch.set_operand(node, "shape", batch.scaled(tuple(numbers(node.shape)), axis))
    elif node.op.rearrange and "begin" in node.op.positions:
        sources = [None if own == batched[0] else own for own in range(len(shape_of(node.x)))]
        change_arguments(batch.session, node, node.op.rearrange(node, sources) or {})
    return axis


def _broadcasting(batch: Batch, node: Node) -> int:
    shape = shape_of(node.output)
    axis = min(batch.axes[v] - len(shape_of(v)) for v in node.operands if v in batch.axes)
    for position, value in enumerate(node.operands):
        rank = len(shape_of(value))
        size = shape_of(value)[axis] if rank >= -axis else 1
        if value in batch.axes:
            expect(size == shape[axis], MIXES)
            if batch.axes[value] - rank != axis:
                batch.realign(node, position, axis)
        elif size != 1 or node.kind in ("ADD_N", "SELECT"):
            batch.repeat(node, position, axis + rank)
    return axis + len(shape)


def _select(batch: Batch, node: Node) -> int:
    expect(len({value.shape for value in node.operands}) == 1, _UNKNOWN)
    return _broadcasting(batch, node)


def _batch_matmul(batch: Batch, node: Node) -> int:
    if node.y not in batch.axes and batch.axes[node.x] >= len(shape_of(node.x)) - 2:
        return _by_description(batch, node)
    expect(all(batch.axes.get(v, -1) < len(shape_of(v)) - 2 for v in node.operands), MIXES)
    return _broadcasting(batch, node)


def _space_to_batch(batch: Batch, node: Node) -> int:
    """It interleaves the examples, which is harmless if each row is left to itself until the
    BATCH_TO_SPACE_ND that sorts them again, as in a dilated convolution."""
    value, rows = node.output, shape_of(node.output)[0]
    while True:
        expect(len(value.uses) == 1 and not value.is_output, MIXES)
        (user,) = value.users
        if user.kind == "BATCH_TO_SPACE_ND":
            expect(shape_of(user.output)[0] == shape_of(node.x)[0], MIXES)
            batch.axes[user.output] = 0
            return _in_front(batch, node)
        is_by_row = user.kind in RESHAPES or (
            result_axis(user, user.inputs.index(value), 0) == 0
            and sum(read.axis == 0 for reads in reads_of(user).values() for read in reads) == 1
        )
        expect(is_by_row and shape_of(user.output)[0] == rows, MIXES)
        value = user.output


def _batch_to_space(batch: Batch, node: Node) -> int:
    expect(node.output in batch.axes, MIXES)  # Its SPACE_TO_BATCH_ND has vouched for it.
    return _in_front(batch, node)


def _in_front(batch: Batch, node: Node) -> int:
    expect(batch.axis_of(node, node.x) == 0, MIXES)
    return 0


def _fully_connected(batch: Batch, node: Node) -> int:
    if node.keep_num_dims:
        return _by_description(batch, node)
    axis = batch.axis_of(node, node.x)
    expect(product(shape_of(node.x)[:axis]) == 1, MIXES)
    expect(shape_of(node.output)[0] % batch.old == 0, MIXES)
    return 0


def _reshape(batch: Batch, node: Node) -> int:
    """The examples stay in blocks along the first axis that has as many elements before it."""
    before, shape = product(shape_of(node.x)[: batch.axis_of(node, node.x)]), shape_of(node.output)
    fitting = [
        axis
        for axis, size in enumerate(shape)
        if product(shape[:axis]) == before and size % batch.old == 0
    ]
    if batch.old == 1 and shape and is_static(shape) and batch.follows_unit_axes:
        # Converters write a transpose that only moves an axis of size 1 as a reshape.
        axis = shape.index(1) if 1 in shape[: -1 if len(shape) != node.x.rank else None] else 0
        if product(shape[:axis]) != before:
            batch.move_examples(node, hint(before), math.prod(shape[:axis]))
        fitting = [axis]
    expect(fitting, f"the shape {list(shape)} has no place for the batch")
    sizes = marked(batch.scaled(shape, fitting[0]))
    expect(sizes.count(-1) <= 1, _AT_RUN_TIME)
    node.become(builtin_op("RESHAPE"))
    batch.set_operand(node, "shape", sizes)
    return fitting[0]


def _reduction(batch: Batch, node: Node) -> int:
    """Exporters also reduce over a batch of 1, as PyTorch's layer norm does."""
    axis, named = batch.axis_of(node, node.x), named_axes(node)
    if axis not in named:
        return _by_description(batch, node)
    others = set(named) - {axis}
    expect(others and shape_of(node.x)[axis] == 1, MIXES)
    batch.set_operand(node, "axes", sorted(others))
    if node.keep_dims:
        return axis
    # The batch axis is no longer dropped, so it is merged into the next one.
    result, place = node.output, axis - sum(other < axis for other in others)
    shape = shape_of(result)
    expect(place < len(shape) and is_static(shape), MIXES)
    b = Emitter()
    b.Reshape(stand_in(result), [-1])
    with batch.session.transaction(node, forced=True) as edit:
        edit.insert(ending_in(b, result), node.next or node.graph or edit.graph, node.origin)
    batch.set_operand(b.nodes[-1], "shape", batch.scaled(shape, place))
    batch.axes[result] = place
    return place


def _composite(batch: Batch, node: Node) -> None:
    """A runtime may put its own kernel in its place, which expects the batch in front."""
    (callee,) = node.subgraphs
    expect(batch.calls[callee] == 1, "other operators share its decomposition")
    for parameter, argument in zip(callee.inputs, node.values, strict=True):
        if argument in batch.axes:
            expect(batch.axes[argument] == 0, _UNKNOWN)
            batch.axes[parameter] = 0
    _follow(batch, callee)
    for result, returned in zip(node.outputs, callee.outputs, strict=True):
        if returned in batch.axes:
            batch.axes[result] = batch.axes[returned]


def _shape(batch: Batch, node: Node) -> None:
    """Each example goes on seeing the shape that it saw. Operators that need more are changed."""
    expect(is_static(node.x.shape), _AT_RUN_TIME)
    expect(node.kind == "RANK" or not node.output.is_output, "the model returns the batch size")
    former = node.output
    former.producer, former.declared = None, None
    former.buffer = Value.constant(np.array(former.elements, former.dtype.numpy)).buffer
    assert node.graph
    node.graph.remove(node)


def _lstm(batch: Batch, node: Node) -> int:
    axis = batch.axis_of(node, node.x)
    expect(axis == node.time_major, MIXES)
    for state in (value for value in node.operands if value.is_variable):
        expect(len(state.uses) == 1 and state.rank == 2, "its state is fixed to the old batch")
        expect(isinstance(batch.new, int), "its state needs a fixed batch")
        state.shape, state.buffer = tuple(batch.scaled(shape_of(state), 0)), None
        state.declared = declare(state)
    return axis


_Rule = Callable[[Batch, Node], int | None]
_SPECIAL: dict[str, _Rule] = {
    "BATCH_MATMUL": _batch_matmul,
    "BATCH_TO_SPACE_ND": _batch_to_space,
    "FULLY_CONNECTED": _fully_connected,
    "RANK": _shape,
    "SELECT": _select,
    "SHAPE": _shape,
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "STABLEHLO_COMPOSITE": _composite,
    LSTM: _lstm,
    **dict.fromkeys(RESHAPES, _reshape),
}


def _rule_for(node: Node) -> _Rule:
    expect(not node.pinned or node.kind == LSTM, _UNKNOWN)
    if node.kind in _SPECIAL:
        return _SPECIAL[node.kind]
    expect(reads_of(node), _UNKNOWN)
    if node.op.elementwise:
        return _broadcasting
    return _reduction if "keep_dims" in node.options else _by_description
