"""Changing a batch size that operators have in their constants.

Each tensor that depends on the batch has one axis along which it holds the examples, one block
after the other. If every operator keeps those blocks apart, the graph computes each example as
it did before, and only the sizes along that axis have to change.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from circle_rewrite.edits.batch_axes import MIXES, Batch
from circle_rewrite.edits.ports import ending_in, stand_in
from circle_rewrite.errors import ModelError
from circle_rewrite.ir import Graph, Model, Node, Value, is_static, marked, product
from circle_rewrite.ops import Emitter, NotInferable, ShapeError, builtin_op, declare
from circle_rewrite.ops.shapes import expect, normalize_axis, numbers, shape_of
from circle_rewrite.ops.slicing import known_subscript, strided_slice_arguments
from circle_rewrite.rewrite import Rewriter, Session, permutation

LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"
_REDUCTIONS = "MEAN REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD SUM"
_UNKNOWN = "it is not known to keep the examples of a batch apart"
_AT_RUN_TIME = "a shape or an operand is only known at run time"


def spread_batch(
    model: Model, graph: Graph, inputs: Sequence[Value], old: int, new: int
) -> dict[Value, int]:
    """Make the operators fit the new batch, and return each tensor's batch axis.

    Shapes are those of the old batch, and are left so. Raises ModelError.
    """
    calls = Counter(callee for node in model.nodes() for callee in node.subgraphs)
    batch = Batch(Rewriter(Session(model), graph, 0), old, new, dict.fromkeys(inputs, 0), calls)
    _follow(batch)
    return batch.axes


def _follow(batch: Batch) -> None:
    for node in batch.rewriter.graph:
        if any(value in batch.axes for value in node.operands):
            try:
                if (axis := _rule_for(node)(batch, node)) is not None:
                    batch.axes.update(dict.fromkeys(node.outputs, axis))
            except (ShapeError, NotInferable) as error:
                reason = str(error) if error.args else _AT_RUN_TIME
                raise ModelError(
                    f"the model cannot take a batch of {batch.new}: {node}: {reason}"
                ) from error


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
    rank, rows = len(shape_of(node.x)), -1 if node.adj_x else -2
    if node.y not in batch.axes and batch.axes[node.x] == rank + rows:
        return len(shape_of(node.output)) - 2
    expect(all(batch.axes.get(v, -1) < len(shape_of(v)) - 2 for v in node.operands), MIXES)
    return _broadcasting(batch, node)


def _on_images(batch: Batch, node: Node) -> int:
    expect(batch.axis_of(node, node.x) == 0, MIXES)
    if node.kind == "TRANSPOSE_CONV":
        batch.set_operand(node, "shape", batch.scaled(tuple(numbers(node.shape)), 0))
    return 0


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
            return _on_images(batch, node)
        others = [operand for operand in user.operands if operand is not value]
        is_by_row = _RULES.get(user.kind) in (_on_images, _reshape) or (
            user.op.elementwise
            and all(v.is_constant and len(shape_of(v)) < len(shape_of(value)) for v in others)
        )
        expect(is_by_row and shape_of(user.output)[0] == rows, MIXES)
        value = user.output


def _batch_to_space(batch: Batch, node: Node) -> int:
    expect(node.output in batch.axes, MIXES)  # Its SPACE_TO_BATCH_ND has vouched for it.
    return _on_images(batch, node)


def _on_last_axis(batch: Batch, node: Node) -> int:
    axis = batch.axis_of(node, node.x)
    expect(axis < len(shape_of(node.x)) - 1, MIXES)
    return axis


def _fully_connected(batch: Batch, node: Node) -> int:
    if node.keep_num_dims:
        return _on_last_axis(batch, node)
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
    expect(fitting, f"the shape {list(shape)} has no place for the batch")
    sizes = marked(batch.scaled(shape, fitting[0]))
    expect(sizes.count(-1) <= 1, _AT_RUN_TIME)
    node.become(builtin_op("RESHAPE"))
    batch.set_operand(node, "shape", sizes)
    return fitting[0]


def _transpose(batch: Batch, node: Node) -> int:
    return permutation(numbers(node.perm)).index(batch.axis_of(node, node.x))


def _along_axes(batch: Batch, node: Node) -> int:
    """Reductions, splits and the like: they work along some axes, and may drop those."""
    axis, rank = batch.axis_of(node, node.x), len(shape_of(node.x))
    named = node.axes if "axes" in node.op.positions else node.axis
    listed = [named] if isinstance(named, int) else numbers(named)
    axes = {normalize_axis(each, rank) for each in listed}
    if axis in axes and node.kind in _REDUCTIONS.split() and shape_of(node.x)[axis] == 1:
        return _reduce_within_examples(batch, node, axis, axes - {axis})
    is_whole = node.kind in ("SPLIT", "SPLIT_V") and len(node.outputs) == 1
    expect(is_whole or axis not in axes, MIXES)
    return axis if node.output.rank == rank else axis - sum(other < axis for other in axes)


def _reduce_within_examples(batch: Batch, node: Node, axis: int, others: set[int]) -> int:
    """Exporters also reduce over a batch of 1, as PyTorch's layer norm does."""
    expect(others, MIXES)
    batch.set_operand(node, "axes", sorted(others))
    if node.keep_dims:
        return axis
    # The batch axis is no longer dropped, so it is merged into the next one.
    result, place = node.output, axis - sum(other < axis for other in others)
    shape = shape_of(result)
    expect(place < len(shape) and is_static(shape), MIXES)
    b = Emitter()
    b.Reshape(stand_in(result), [-1])
    batch.rewriter.add(ending_in(b, result), node.next, node.origin)
    batch.set_operand(b.nodes[-1], "shape", batch.scaled(shape, place))
    batch.axes[result] = place
    return place


def _joining(batch: Batch, node: Node) -> int:
    (axis, *others) = {batch.axes[value] for value in node.operands if value in batch.axes}
    along = normalize_axis(node.axis, len(shape_of(node.output)))
    expect(not others and (node.kind == "PACK" or along != axis), MIXES)
    for position, value in enumerate(node.operands):
        if value not in batch.axes:
            batch.repeat(node, position, axis)
    return axis + (node.kind == "PACK" and along <= axis)


def _whole_axis(batch: Batch, node: Node) -> int:
    """Pads, tiles and slices that leave the batch axis as it is."""
    axis, shape = batch.axis_of(node, node.x), shape_of(node.output)
    rank = len(shape_of(node.x))
    expect(len(shape) == rank and shape[axis] == shape_of(node.x)[axis], MIXES)
    if node.kind == "SLICE":
        sizes = numbers(node.size)
        batch.set_operand(node, "begin", numbers(node.begin))
        batch.set_operand(node, "size", [-1 if i == axis else n for i, n in enumerate(sizes)])
    elif node.kind == "BROADCAST_TO":
        batch.set_operand(node, "shape", batch.scaled(tuple(numbers(node.shape)), axis))
    return axis


def _strided_slice(batch: Batch, node: Node) -> int:
    axis, items = batch.axis_of(node, node.x), known_subscript(node)
    place = [i for i, item in enumerate(items) if item is not None][axis]
    part, size = items[place], shape_of(node.x)[axis]
    whole = range(size) if isinstance(size, int) else None
    expect(whole is not None and isinstance(part, slice) and whole[part] == whole, MIXES)
    items[place] = slice(None, None, 1)
    arguments = strided_slice_arguments([slice(None) if i is None else i for i in items])
    arguments["new_axis_mask"] = sum(1 << bit for bit, item in enumerate(items) if item is None)
    for name in ("begin", "end", "strides"):
        batch.set_operand(node, name, arguments.pop(name))
    node.options = {**node.op.defaults, **arguments}
    return sum(item is None or isinstance(item, slice) for item in items[:place])


def _gather(batch: Batch, node: Node) -> int:
    along = normalize_axis(node.axis, len(shape_of(node.x)))
    expect(not node.batch_dims, "its batch_dims are not followed")
    if node.indices in batch.axes:
        return along + batch.axis_of(node, node.indices)
    axis = batch.axes[node.x]
    expect(axis != along, MIXES)
    return axis if axis < along else axis + len(shape_of(node.indices)) - 1


def _embedding_lookup(batch: Batch, node: Node) -> int:
    return batch.axis_of(node, node.operands[0])


def _one_hot(batch: Batch, node: Node) -> int:
    axis = batch.axis_of(node, node.indices)
    return axis + (normalize_axis(node.axis, len(shape_of(node.output))) <= axis)


def _composite(batch: Batch, node: Node) -> None:
    """A runtime may put its own kernel in its place, which expects the batch in front."""
    (callee,) = node.subgraphs
    expect(batch.calls[callee] == 1, "other operators share its decomposition")
    for parameter, argument in zip(callee.inputs, node.values, strict=True):
        if argument in batch.axes:
            expect(batch.axes[argument] == 0, _UNKNOWN)
            batch.axes[parameter] = 0
    _follow(replace(batch, rewriter=Rewriter(batch.rewriter.session, callee, 0)))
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
    batch.rewriter.graph.remove(node)


def _lstm(batch: Batch, node: Node) -> int:
    axis = batch.axis_of(node, node.x)
    expect(axis == node.time_major, MIXES)
    for state in (value for value in node.operands if value.is_variable):
        expect(len(state.uses) == 1 and state.rank == 2, "its state is fixed to the old batch")
        state.shape, state.buffer = tuple(batch.scaled(shape_of(state), 0)), None
        state.declared = declare(state)
    return axis


_Rule = Callable[[Batch, Node], int | None]
_KINDS: dict[_Rule, str] = {
    _along_axes: f"ARG_MAX ARG_MIN CUMSUM REVERSE_V2 SPLIT SPLIT_V UNPACK {_REDUCTIONS}",
    _batch_matmul: "BATCH_MATMUL",
    _batch_to_space: "BATCH_TO_SPACE_ND",
    _composite: "STABLEHLO_COMPOSITE",
    _embedding_lookup: "EMBEDDING_LOOKUP",
    _fully_connected: "FULLY_CONNECTED",
    _gather: "GATHER",
    _joining: "CONCATENATION PACK",
    _lstm: LSTM,
    _on_images: "AVERAGE_POOL_2D CONV_2D DEPTH_TO_SPACE DEPTHWISE_CONV_2D L2_POOL_2D MAX_POOL_2D "
    "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SPACE_TO_DEPTH TRANSPOSE_CONV",
    _on_last_axis: "L2_NORMALIZATION LOCAL_RESPONSE_NORMALIZATION LOG_SOFTMAX SOFTMAX TOPK_V2",
    _one_hot: "ONE_HOT",
    _reshape: "EXPAND_DIMS RESHAPE SQUEEZE",
    _select: "SELECT",
    _shape: "RANK SHAPE",
    _space_to_batch: "SPACE_TO_BATCH_ND",
    _strided_slice: "STRIDED_SLICE",
    _transpose: "TRANSPOSE",
    _whole_axis: "BROADCAST_TO MIRROR_PAD PAD PADV2 SLICE TILE",
}
_RULES = {kind: rule for rule, kinds in _KINDS.items() for kind in kinds.split()}


def _rule_for(node: Node) -> _Rule:
    rule = _broadcasting if node.op.elementwise else _RULES.get(node.kind)
    if not rule or node.op.is_custom or (node.pinned and rule is not _lstm):
        raise ShapeError(_UNKNOWN)
    return rule
