"""TensorFlow's lists of tensors become one tensor, once their length and items have fixed sizes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from circle_rewrite.ir import DType, Model, Node, Value, is_static
from circle_rewrite.ops import Emitter, constant, infer_model
from circle_rewrite.ops.propagation import handovers, pass_arguments
from circle_rewrite.rewrite import Pass, Session, refuse, require
from circle_rewrite.rewrite.refusal import Refusal

resolve_tensor_lists = Pass(
    "resolve_tensor_lists",
    "Flex TensorList operators on a list of fixed sizes become builtin operators on a tensor.",
    notes_refusals=True,
)

_TYPES = (DType.FLOAT32, DType.INT32, DType.INT64, DType.BOOL)
_VERBS = ("Reserve", "FromTensor", "SetItem", "GetItem", "Stack", "Length")
_FEWEST_OPERANDS = {"Reserve": 2, "SetItem": 3, "GetItem": 2}


def _verb(node: Node) -> str | None:
    verb = node.kind.removeprefix("Flex").removeprefix("TensorList")
    return verb if node.op.is_custom and "TensorList" in node.kind and verb in _VERBS else None


@resolve_tensor_lists.model_step
def stack_tensor_lists(session: Session) -> None:
    """list[i] = x → dynamic_update_slice(tensor, x, i), and list[i] → gather(tensor, i)"""
    model = session.model
    for start in [node for node in model.nodes() if _verb(node) in _VERBS[:2]]:
        if not start.graph:
            continue
        try:
            states = _states(model, start.output)
            handlers = {node for value in states for node in (value.producer, *value.users)}
            nodes = [node for node in model.nodes() if node in handlers and _verb(node)]
            dtype, shape = _stacked_type(nodes)
        except Refusal as refusal:
            session.refused(start, str(refusal))
            continue
        with session.transaction(start.name, forced=True) as edit:
            for value in states:
                edit.update(value, dtype=dtype, shape=shape, declared=None, extras={})
        for rewriter in session.rewriters(all_graphs=True):
            for node in [node for node in nodes if node.graph is rewriter.graph]:
                with rewriter.transaction(node, forced=True) as edit:
                    b = edit.builder(node)
                    edit.replace(node.output, _builtin(b, node, dtype, shape))
                    edit.remove(node)
                assert edit.committed
        for graph in model.entry_graphs():
            pass_arguments(model, graph)
        infer_model(model)


def _states(model: Model, first: Value) -> dict[Value, None]:
    """Every tensor that holds this list at some time, through loops and branches."""
    groups = (group for node in model.nodes() for group in _same_lists(node))
    ties = [group for group in groups if group[0].dtype is DType.VARIANT]
    states = {first: None}
    while news := [
        v for group in ties if not states.keys().isdisjoint(group) for v in group if v not in states
    ]:
        states.update(dict.fromkeys(news))
    ports = {value for graph in model.entry_graphs() for value in (*graph.inputs, *graph.outputs)}
    require(ports.isdisjoint(states), "the list is an input or output of the model")
    for value in states:
        for node in filter(None, (value.producer, *value.users)):
            require(_verb(node) or node.op.control_flow, f"{node} handles the list")
    return states


def _same_lists(node: Node) -> Iterator[tuple[Value, ...]]:
    if _verb(node) == "SetItem":
        yield node.operands[0], node.output
    elif node.op.control_flow:
        yield from handovers(node)


def _stacked_type(nodes: list[Node]) -> tuple[DType, tuple[int, ...]]:
    lengths: set[Any] = set()
    items: set[tuple[DType, Any]] = set()
    for node in nodes:
        verb, operands = _verb(node), node.operands
        needed = _FEWEST_OPERANDS.get(str(verb), 1)
        require(len(operands) >= needed and len(node.outputs) == 1, f"{node} is malformed")
        if verb == "Reserve":
            count = constant(operands[1])
            lengths.add(int(count.item()) if count is not None and count.size == 1 else None)
        elif verb == "FromTensor":
            shape = operands[0].shape or (None,)
            lengths.add(shape[0])
            items.add((operands[0].dtype, shape[1:]))
        elif verb == "SetItem":
            require(not operands[2].quantization, "its items are quantized")
            items.add((operands[2].dtype, operands[2].shape))
    shapes = [(length, *shape) for length in lengths for _, shape in items if shape is not None]
    if len(shapes) != 1 or len(items) != 1 or not is_static(shapes[0]) or min(shapes[0]) < 1:
        refuse("its sizes are not fixed: give --batch or --input-shape")
    dtype = items.pop()[0]
    require(dtype in _TYPES, f"builtin operators do not take its {dtype} items")
    return dtype, shapes[0]


def _builtin(b: Emitter, node: Node, dtype: DType, shape: tuple[int, ...]) -> Value:
    verb, (items, *others) = _verb(node), node.operands
    if verb == "Reserve":  # An item that was never set reads as zeros.
        return b.Fill(shape, b.constant(0, dtype))
    if verb == "Length":
        return b.constant(shape[0])
    if verb == "GetItem":
        return b.Gather(items, others[0])
    if verb != "SetItem":
        return b.identity(items)
    item = b.reshape(others[1], (1, *shape[1:]))
    if shape[0] == 1:
        return item
    begin = b.Concatenation(b.reshape(others[0], [1]), np.zeros(len(shape) - 1), axis=0)
    return b.DynamicUpdateSlice(items, item, begin)
