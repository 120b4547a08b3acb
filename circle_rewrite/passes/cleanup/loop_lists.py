"""Uses DYNAMIC_UPDATE_SLICE where a WHILE copies a whole tensor list to set one item."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from circle_rewrite.ir import Declared, DType, Graph, Node, Value
from circle_rewrite.ops import infer_model
from circle_rewrite.passes.cleanup.loops import private_loops
from circle_rewrite.passes.shared.patterns import AnyJoin
from circle_rewrite.rewrite import Builder, Pass, Rewriter, Session, require, static_shape
from circle_rewrite.rewrite.operators import Add, Concatenation, Less, LogicalAnd, Reshape, Slice
from circle_rewrite.rewrite.transaction import Transaction

fuse_list_update = Pass(
    "fuse_list_update",
    "A counted loop that rebuilds a list around one new item uses DYNAMIC_UPDATE_SLICE.",
)


class _Counter(NamedTuple):
    """A variable of the body with 0 ≤ value < limit in every iteration."""

    value: Value
    successor: Value
    limit: int


@fuse_list_update.model_step
def update_list_item(session: Session) -> None:
    """concat(list[:i], item, list[i + 1:]) → dynamic_update_slice(list, item, i), for i in range

    The list then provably keeps its length, so no tensor is resized in each iteration.
    """
    model, revision = session.model, session.model.revision
    numbers = {graph: number for number, graph in enumerate(model.graphs)}
    for _, loop in private_loops(session):
        body: Graph = loop.body_subgraph
        for position, result in enumerate(body.outputs):
            join = result.producer
            if not (join and Concatenation.matches(join) and len(join.values) == 3):
                continue
            replace = partial(_updated, loop=loop, position=position)
            Rewriter(session, body, numbers[body]).rewrite(join, replace)
    if model.revision != revision:
        infer_model(model)


def _updated(b: Builder, loop: Node, position: int) -> Value:
    items, shape = loop.body_subgraph.inputs[position], static_shape(loop.values[position])
    head, item, tail = b.root.values
    require(b.root.axis == 0 and not b.root.activation, "it does not join along the first axis")
    require(items.dtype is DType.FLOAT32, f"it is {items.dtype}")
    require(shape, "the list is a scalar")
    require(item.shape == (1, *shape[1:]), "the item does not fit the list")
    _fix_length(b.transaction, loop, position)
    counters = [counter for counter in _counters(loop) if counter.limit <= shape[0]]
    require(counters, "the loop does not count within the list")
    zeros, rest = [0] * (len(shape) - 1), [-1] * (len(shape) - 1)
    indices = [
        counter.value
        for counter in counters
        if _is_slice(head, items, [0, *zeros], [counter.value, *rest])
        and _is_slice(tail, items, [counter.successor, *zeros], [-1, *rest])
    ]
    require(indices, "it does not keep what is before and after the counter")
    result = b.DynamicUpdateSlice(items, item, b.Pack(indices[0], *zeros))
    if len(shape) < 4 and any(check(b.nodes[-1]) for check in b.session.kernel_checks):
        # The GPU accelerator only finds the place at rank 4.
        del b.nodes[-2:]
        ones = (1,) * (4 - len(shape))
        views = b.reshape(items, (*ones, *shape)), b.reshape(item, (*ones, 1, *shape[1:]))
        begin = b.Pack(*[0] * len(ones), indices[0], *zeros)
        result = b.reshape(b.DynamicUpdateSlice(*views, begin), shape)
    result.shape = b.result.shape
    return result


def _fix_length(edit: Transaction, loop: Node, position: int) -> None:
    body, shape = loop.body_subgraph, static_shape(loop.values[position])
    sides = (loop.outputs, loop.cond_subgraph.inputs, body.inputs, body.outputs)
    for value in (side[position] for side in sides):
        is_interface = value.is_output and value.producer is loop
        edit.update(value, shape=shape)
        if not is_interface:
            edit.update(value, declared=Declared(shape, None, True))


def _counters(loop: Node) -> list[_Counter]:
    """The loop runs while all terms of its condition hold, so any of them may bound a counter."""
    test = loop.cond_subgraph.outputs[0].producer
    terms = [value.producer for value in test.operands] if LogicalAnd.matches(test) else [test]
    counters = (_bounded_by(term, loop) for term in terms if term)
    return [counter for counter in counters if counter]


def _bounded_by(test: Node, loop: Node) -> _Counter | None:
    condition, body = loop.cond_subgraph, loop.body_subgraph
    if not Less.matches(test) or test.x not in condition.inputs:
        return None
    position = condition.inputs.index(test.x)
    index, successor = body.inputs[position], body.outputs[position]
    step, start, limit = successor.producer, _integer(loop.values[position]), _integer(test.y)
    if not Add.matches(step) or step.activation or start is None or limit is None or start < 0:
        return None
    counts = index in step.operands and 1 in map(_integer, step.operands)
    return _Counter(index, successor, limit) if counts and index.shape == () else None


def _integer(value: Value) -> int | None:
    numbers = value.array
    is_scalar = value.dtype is DType.INT32 and value.shape == ()
    return int(numbers) if numbers is not None and is_scalar else None


def _is_slice(value: Value, of: Value, begin: Sequence[object], size: Sequence[object]) -> bool:
    node = value.producer
    if not (node and Slice.matches(node) and node.x is of):
        return False
    return _entries(node.begin) == begin and _entries(node.size) == size


def _entries(vector: Value) -> list[object]:
    """The elements of an index vector: numbers, and the values that the others come from."""
    node = vector.producer
    if node and AnyJoin.matches(node):
        return [entry for value in node.values for entry in _leaves(value)]
    return _leaves(vector)


def _leaves(value: Value) -> list[object]:
    if value.array is not None:
        return value.array.ravel().tolist()
    node = value.producer
    return [node.x if node and Reshape.matches(node) else value]
