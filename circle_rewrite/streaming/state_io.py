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
from circle_rewrite.ir import Array, DType, Graph, Model, Value, is_static
from circle_rewrite.ir.walks import reachable
from circle_rewrite.ops import Emitter, constant, declare
from circle_rewrite.passes.shared.channels import box_of
from circle_rewrite.passes.shared.values import in_shape
from circle_rewrite.passes.tiling.stencils import whole
from circle_rewrite.streaming.bypassing import ACCESSES, Variables
from circle_rewrite.streaming.first_state import stored_zeros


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
    variables = Variables(model)
    states = _resource_variables(model, called, variables) | _variable_tensors(model, called)
    for graph in entries:
        _expose(model, graph, states, variables)
    drop_graphs(model, called)
    return len(states) + _needs_flag(states)


def _needs_flag(states: Mapping[Hashable, _State]) -> bool:
    return not all(state.starts_as_zero for state in states.values())


def _resource_variables(
    model: Model, called: set[Graph], variables: Variables
) -> dict[Hashable, _State]:
    """One that nothing initializes starts as on TFLite Micro: at the real number 0."""
    entries = model.entry_graphs()
    initializers = {n.init_subgraph for g in entries for n in g if n.kind == "CALL_ONCE"}
    firsts: dict[Hashable, Array] = {}
    reads: dict[Hashable, Value] = {}
    for node in model.nodes():
        if node.kind not in ACCESSES or node.graph not in called:
            continue
        if node.graph in initializers:
            if node.kind == "READ_VARIABLE" or (first := constant(node.value)) is None:
                raise ModelError("the first contents of a variable are not constant")
            firsts[variables.of(node)] = first
        elif node.kind == "READ_VARIABLE":
            reads.setdefault(variables.of(node), node.output)
    states = {}
    for key, value in reads.items():
        _require_fixed(value)
        first = firsts.get(key, stored_zeros(value))
        if first.size != stored_zeros(value).size:
            raise ModelError(f"the variable of {value.name!r} changes its size")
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


def _expose(
    model: Model, graph: Graph, states: Mapping[Hashable, _State], variables: Variables
) -> None:
    inputs = [state.tensor() for state in states.values()]
    started, b = Value("", DType.INT32, (1,)), Emitter()
    contents = {
        key: given if state.starts_as_zero else _first_or(b, given, state.first, started)
        for (key, state), given in zip(states.items(), inputs, strict=True)
    }
    for variable in (value for value in graph.values() if value in states):
        # LiteRT would let a RESHAPE share its operand's memory, and leave the variable without any.
        box_of(b, contents[variable], whole(variable))
        ending_in(b, variable)[-1].pinned = True
        contents[variable] = variable
    variables.insert(b.nodes, next(iter(graph), graph))
    variables.bypass(graph, contents)
    outputs = variables.as_outputs(graph, inputs, contents.values())
    if _needs_flag(states):
        inputs.append(started)
        outputs += variables.as_outputs(graph, [started], [b.constant([1], DType.INT32)])
    _add_ports(model, graph, inputs, outputs)


def _first_or(b: Emitter, given: Value, first: Array, started: Value) -> Value:
    """GATHER copies whole rows, where SELECT would test each element."""
    shape = (1, first.size) if sizes(given)[:1] != (1,) else sizes(given)
    start = Value.constant(first.reshape(shape), given.quantization)
    both = b.Concatenation(start, in_shape(b, given, shape), axis=0)
    return in_shape(b, b.Gather(both, started, axis=0), sizes(given))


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
    if inputs:
        graph.set_interface([*graph.inputs, *inputs], [*graph.outputs, *outputs])


def _names(count: int, taken: set[str]) -> Iterator[str]:
    """With leading zeros, since signatures list their tensors by name."""
    for number in range(count):
        name = f"state_{number:0{len(str(count - 1))}}"
        while not taken.isdisjoint((name, f"next_{name}")):
            name += "_"
        yield name
