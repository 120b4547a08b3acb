"""Variables, loops, branches and custom operators."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from circle_rewrite.analysis.loops import trip_count
from circle_rewrite.codegen.layers import Custom
from circle_rewrite.codegen.lowering import moves
from circle_rewrite.codegen.lowering.context import Lowering, known, refuse, require, sizes
from circle_rewrite.codegen.lowering.rings import turn_ring
from circle_rewrite.codegen.rows import Access, Control, Flow, Tensor
from circle_rewrite.ir import DType, Graph, Node, Value
from circle_rewrite.targets.c_source import identifier


def variable_handle(lowering: Lowering, node: Node) -> None:
    lowering.handles[node.output] = _name(node)


def read_variable(lowering: Lowering, node: Node) -> None:
    state = _variable(lowering, node, node.output)
    moves.define(lowering, node.output, moves.identity(state, node.output))


def assign_variable(lowering: Lowering, node: Node) -> None:
    state = _variable(lowering, node, node.value)
    if _is_only_assignment(lowering, node) and turn_ring(lowering, node, state):
        return
    moves.settle_readers(lowering, state)
    lowering.add(moves.copy(lowering.tensor(node.value), state, node.kind))


def _is_only_assignment(lowering: Lowering, node: Node) -> bool:
    """Whether it runs once in each call, and nothing else but a reset writes its variable."""
    model = lowering.model
    resets = {each.init_subgraph for each in model.main if each.kind == "CALL_ONCE"}
    others = (n for n in model.nodes() if n.kind == node.kind and n.graph not in resets)
    names = [_name(other.handle.producer) for other in others]
    return (
        node.graph is model.main
        and None not in names
        and names.count(_name(node.handle.producer)) == 1
    )


def _name(handle: Node | None) -> tuple[str, str] | None:
    if handle and handle.kind == "VAR_HANDLE":
        return handle.container or "", handle.shared_name
    return None


def call_once(lowering: Lowering, node: Node) -> None:
    """What it assigns becomes the state after a reset."""
    in_use = set(lowering.variables)
    for inner in node.init_subgraph:
        if inner.kind == "VAR_HANDLE":
            variable_handle(lowering, inner)
        elif inner.kind == "ASSIGN_VARIABLE":
            require(
                lowering.handles.get(inner.handle) not in in_use, "its variable was used before"
            )
            first = known(inner.value, "first value of a variable")
            _variable(lowering, inner, inner.value).data = first.ravel()
        else:
            require(inner.op.pure, f"its subgraph has {inner.kind}")


def _variable(lowering: Lowering, node: Node, value: Value) -> Tensor:
    if (key := lowering.handles.get(node.handle)) is None:
        refuse("its variable is only known at run time")
    own = lowering.state(value)
    own.name = f"variable {node.handle.name}"
    state = lowering.variables.setdefault(key, own)
    require((state.dtype, state.size) == (own.dtype, own.size), "the variable changes its size")
    return state


def loop(lowering: Lowering, node: Node) -> None:
    moves.settle_readers(lowering)
    body = node.body_subgraph
    carried: dict[int, Tensor] = {}
    for position, value in enumerate(node.values):
        if body.outputs[position] is not body.inputs[position]:
            carried[position] = lowering.like(value, is_dense=True)
            lowering.add(moves.copy(lowering.tensor(value), carried[position], node.kind))

    def enter(values: Sequence[Value]) -> None:
        _bind(lowering, values, node.values)
        lowering.tensors.update((values[i], tensor) for i, tensor in carried.items())

    first = len(lowering.layers)
    _mark(lowering, node, Flow.LOOP)
    enter(node.cond_subgraph.inputs)
    lowering.lower_graph(node.cond_subgraph)
    _mark(lowering, node, Flow.EXIT_UNLESS, node.cond_subgraph.outputs[0])
    enter(body.inputs)
    lowering.lower_graph(body)
    results = {tensor: lowering.tensor(body.outputs[i]) for i, tensor in carried.items()}
    for target, source in results.items():
        if source is not target and source in results:  # It may be overwritten before its turn.
            results[target] = replace(source, is_dense=False)
            lowering.add(moves.copy(source, results[target], node.kind))
    _copy_all(lowering, node, results)
    _mark(lowering, node, Flow.REPEAT)
    rounds = trip_count(node) or 1
    for form in (form for layer in lowering.layers[first:] for form in layer.forms):
        form.rounds *= rounds
    enter(node.outputs)


def branch(lowering: Lowering, node: Node) -> None:
    moves.settle_readers(lowering)
    results = [lowering.new(value, is_dense=True) for value in node.outputs]

    def lower(graph: Graph) -> None:
        _bind(lowering, graph.inputs, node.values)
        lowering.lower_graph(graph)
        sources = map(lowering.tensor, graph.outputs)
        _copy_all(lowering, node, dict(zip(results, sources, strict=True)))

    _mark(lowering, node, Flow.IF, node.condition)
    lower(node.then_subgraph)
    _mark(lowering, node, Flow.ELSE)
    lower(node.else_subgraph)
    _mark(lowering, node, Flow.END_IF)


def _bind(lowering: Lowering, inner: Sequence[Value], outer: Sequence[Value]) -> None:
    for own, given in zip(inner, outer, strict=True):
        if given in lowering.handles:
            lowering.handles[own] = lowering.handles[given]
        else:
            require(sizes(own) == sizes(given), f"{given.name!r} changes its shape")
            lowering.tensors[own] = lowering.tensor(given)


def _copy_all(lowering: Lowering, node: Node, sources: dict[Tensor, Tensor]) -> None:
    for target, source in sources.items():
        require((source.dtype, source.size) == (target.dtype, target.size), "a result changes size")
        if source is not target:
            lowering.add(moves.copy(source, target, node.kind))


def _mark(lowering: Lowering, node: Node, flow: Flow, condition: Value | None = None) -> None:
    inputs = []
    if condition:
        require(condition.dtype is DType.BOOL, "its condition is not a bool")
        inputs.append(Access.whole(lowering.tensor(condition)))
    lowering.add(Control(inputs=inputs, outputs=[], flow=flow, kind=node.kind, name=node.name))


def custom(lowering: Lowering, node: Node) -> None:
    inputs = [Access.whole(lowering.tensor(value)) for value in node.operands]
    outputs = [Access.whole(lowering.new(value)) for value in node.outputs]
    # Operators whose names differ only in what C cannot spell share a function.
    called = [identifier(each.kind) for each in lowering.layers if isinstance(each, Custom)]
    earlier = called.count(identifier(node.kind))
    lowering.add(Custom(inputs=inputs, outputs=outputs, node=node, instance=earlier), node)


def shape(lowering: Lowering, node: Node) -> None:
    numbers = np.array(sizes(node.x), node.output.dtype.numpy)
    lowering.tensors[node.output] = lowering.tensor(Value.constant(numbers, name=node.name))
