"""Makes a model's state inputs and outputs, for runtimes without variables.

The app starts every state input as zero bytes, and then feeds each call the state outputs of the
call before. Where the state does not start as zero, the model picks its first contents itself, by
one more input that is 0 only in the first call.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from circle_rewrite.analysis.memory.sizes import sizes
from circle_rewrite.edits.liveness import drop_graphs
from circle_rewrite.edits.ports import ending_in, signatures_of
from circle_rewrite.errors import ModelError
from circle_rewrite.ir import Array, DType, Graph, Model, Node, Origin, Value, is_static
from circle_rewrite.ir.walks import reachable
from circle_rewrite.ops import Emitter, constant, declare
from circle_rewrite.rewrite import Rewriter, Session
from circle_rewrite.streaming.first_state import stored_zeros

_ACCESSES = ("READ_VARIABLE", "ASSIGN_VARIABLE")


class _State(NamedTuple):
    like: Value
    first: Array

    @property
    def starts_as_zero(self) -> bool:
        """Both as bytes and as real numbers, so that an app cannot start it wrongly."""
        return not (self.first.any() or stored_zeros(self.like).any())

    def tensor(self) -> Value:
        return Value("", self.like.dtype, self.like.shape, self.like.quantization)


def state_to_ports(model: Model) -> int:
    """Returns how many inputs each entry graph gained at its end, and as many outputs."""
    called = reachable(entries := model.entry_graphs())
    states = _resource_variables(model, called) | _variable_tensors(model, called)
    for graph in entries if states else ():
        _expose(model, graph, states)
    drop_graphs(model, called)
    return len(states) + _needs_flag(states)


def _needs_flag(states: Mapping[Hashable, _State]) -> bool:
    return not all(state.starts_as_zero for state in states.values())


def _variable_of(node: Node) -> Hashable:
    source = node.handle.producer
    if not source or source.kind != "VAR_HANDLE":
        raise ModelError(f"{node.kind} is handed its variable at run time")
    return source.container or "", source.shared_name or ""


def _resource_variables(model: Model, called: set[Graph]) -> dict[Hashable, _State]:
    """One that nothing initializes starts as on TFLite Micro: at the real number 0."""
    entries = model.entry_graphs()
    initializers = {n.init_subgraph for g in entries for n in g if n.kind == "CALL_ONCE"}
    firsts: dict[Hashable, Array] = {}
    reads: dict[Hashable, Value] = {}
    for node in model.nodes():
        if node.kind not in _ACCESSES or node.graph not in called:
            continue
        if node.graph in initializers:
            if node.kind == "READ_VARIABLE" or (first := constant(node.value)) is None:
                raise ModelError("the first contents of a variable are not constant")
            firsts[_variable_of(node)] = first
        elif node.graph not in entries:
            raise ModelError(f"a loop or a branch has {node.kind}, so its state cannot come out")
        elif node.kind == "READ_VARIABLE":
            reads.setdefault(_variable_of(node), node.output)
    states = {}
    for key, value in reads.items():
        _require_fixed(value)
        first = firsts.get(key, stored_zeros(value))
        if first.size != stored_zeros(value).size:
            raise ModelError(f"the variable behind {value.name!r} changes its size")
        states[key] = _State(value, first.reshape(sizes(value)))
    return states


def _variable_tensors(model: Model, called: set[Graph]) -> dict[Hashable, _State]:
    """The state of an LSTM or SVDF, which its kernel updates in place. Only int8 is offset."""
    states: dict[Hashable, _State] = {}
    for node in model.nodes():
        for value in (v for v in node.operands if v.is_variable and node.graph in called):
            if node.graph not in model.entry_graphs():
                raise ModelError(f"{node} is in a loop or a branch, so its state cannot come out")
            if value.producer or value.is_input:
                continue
            _require_fixed(value)
            zeros = stored_zeros(value)
            states[value] = _State(value, zeros if value.dtype is DType.INT8 else zeros * 0)
    return states


def _require_fixed(value: Value) -> None:
    if not is_static(value.shape) or not value.dtype.has_numpy:
        raise ModelError(f"the state {value.name!r} has no fixed size")


def _expose(model: Model, graph: Graph, states: Mapping[Hashable, _State]) -> None:
    rewriter = Rewriter(Session(model), graph, model.graphs.index(graph))
    inputs = [state.tensor() for state in states.values()]
    started, b = Value("", DType.INT32, (1,)), Emitter()
    current = {
        key: given if state.starts_as_zero else _first_or(b, given, state.first, started)
        for (key, state), given in zip(states.items(), inputs, strict=True)
    }
    for variable in (v for v in graph.values() if v in states):
        b.identity(current[variable])
        ending_in(b, variable)[-1].pinned = True
        current[variable] = variable
    with rewriter.transaction("state", forced=True) as edit:
        edit.insert(b.nodes, next(iter(graph), graph), Origin())
    _bypass_variables(rewriter, current)

    b, outputs = Emitter(), []
    for given, last in zip(inputs, current.values(), strict=True):
        is_free = last.producer and not (last.is_output or last.is_variable or last in outputs)
        outputs.append(
            last if is_free and last.shape == given.shape else b.reshape(last, sizes(given))
        )
        if last.is_variable:
            b.nodes[-1].pinned = True
    if _needs_flag(states):
        inputs.append(started)
        outputs.append(b.identity(b.constant([1], DType.INT32)))
    with rewriter.transaction("state", forced=True) as edit:
        edit.insert(b.nodes, graph, Origin())
    _add_ports(model, graph, inputs, outputs)


def _first_or(b: Emitter, given: Value, first: Array, started: Value) -> Value:
    """GATHER copies whole rows, where SELECT would test each element."""
    shape = (1, first.size) if sizes(given)[:1] != (1,) else sizes(given)
    start = Value.constant(first.reshape(shape), given.quantization)
    row = given if given.shape == shape else b.reshape(given, shape)
    chosen = b.Gather(b.Concatenation(start, row, axis=0), started, axis=0)
    return chosen if given.shape == shape else b.reshape(chosen, sizes(given))


def _bypass_variables(rewriter: Rewriter, current: dict[Hashable, Value]) -> None:
    """Each read gets what was last assigned. `current` ends as what the call leaves."""
    graph = rewriter.graph
    for node in graph:
        if node.kind == "ASSIGN_VARIABLE":
            if (key := _variable_of(node)) in current:
                current[key] = node.value
            graph.remove(node)
        elif node.kind == "READ_VARIABLE":
            _bypass_read(rewriter, node, current[_variable_of(node)])
    for node in graph:
        if node.kind == "CALL_ONCE":
            _drop_assignments(node.init_subgraph)
        is_idle = node.kind == "CALL_ONCE" and not any(n.has_effects for n in node.init_subgraph)
        if is_idle or (node.kind == "VAR_HANDLE" and not node.output.uses):
            graph.remove(node)
    graph.control_edges = [edge for edge in graph.control_edges if all(n.graph for n in edge)]


def _bypass_read(rewriter: Rewriter, read: Node, contents: Value) -> None:
    """A variable holds bytes, which a read may give another shape or scale."""
    graph, result = rewriter.graph, read.output
    is_alike = (contents.shape, contents.quantization) == (result.shape, result.quantization)
    if is_alike and not result.is_output:
        graph.replace_uses(result, contents)
    else:
        b = Emitter()
        b.reshape(contents, sizes(result))
        with rewriter.transaction(read, forced=True) as edit:
            edit.insert(ending_in(b, result), read)
    graph.remove(read)


def _drop_assignments(initializer: Graph) -> None:
    """It may also fill a table, and then has to stay."""
    for node in initializer:
        if node.kind in ("ASSIGN_VARIABLE", "VAR_HANDLE"):
            initializer.remove(node)


def _add_ports(
    model: Model, graph: Graph, inputs: Sequence[Value], outputs: Sequence[Value]
) -> None:
    signatures = signatures_of(model, graph)
    taken = {value.name for value in graph.values()}
    taken.update(key for each in signatures for key in (*each.inputs, *each.outputs))
    for name, given, result in zip(_names(len(inputs), taken), inputs, outputs, strict=True):
        given.name, result.name = name, f"next_{name}"
        given.declared, result.declared = declare(given), declare(result)
        for signature in signatures:
            signature.inputs[given.name], signature.outputs[result.name] = given, result
    graph.set_interface([*graph.inputs, *inputs], [*graph.outputs, *outputs])


def _names(count: int, taken: set[str]) -> Iterator[str]:
    """With leading zeros, since signatures list their tensors by name."""
    for number in range(count):
        name = f"state_{number:0{len(str(count - 1))}}"
        while not taken.isdisjoint((name, f"next_{name}")):
            name += "_"
        yield name
