"""A sequence LSTM as plain operators, one set for each time step."""

from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from circle_rewrite.ir import Activation, DType, Graph, Node, Value
from circle_rewrite.ops import Emitter, builtin_op
from circle_rewrite.ops.functions import FUSED_CLAMPS
from circle_rewrite.ops.variables import (
    assign_variable,
    read_variable,
    unused_variable_names,
    variable_handle,
)
from circle_rewrite.rewrite import Pass, Session, require, static_shape
from circle_rewrite.rewrite.transaction import Transaction

unroll_unidirseqlstm = Pass(
    "unroll_unidirseqlstm",
    "A float UNIDIRECTIONAL_SEQUENCE_LSTM becomes plain operators for each time step.",
    grows_file=True,
    notes_refusals=True,
)

_MOST_STEPS = 10_000
_NORM_EPSILON = 1e-8
_ACTIVATIONS = FUSED_CLAMPS | {Activation.TANH: builtin_op("TANH")}


class _Places(NamedTuple):
    """Where a gate has its parameters among the operands."""

    weights: int
    recurrent: int
    peephole: int | None
    bias: int
    norm: int


_INPUT_GATE = _Places(1, 5, 9, 12, 20)
_FORGET_GATE = _Places(2, 6, 10, 13, 21)
_CELL_GATE = _Places(3, 7, None, 14, 22)
_OUTPUT_GATE = _Places(4, 8, 11, 15, 23)
_PROJECTION, _STATES = slice(16, 18), slice(18, 20)


@unroll_unidirseqlstm.model_step
def unroll_lstm(session: Session) -> None:
    """lstm(x) → pack(h₁, …, hₙ), where (hₜ, cₜ) = cell(xₜ, hₜ₋₁, cₜ₋₁)

    The state lasts from call to call. In a .tflite file it moves into resource variables. ONE's
    tools have none, so in a .circle file each call starts from zero, as after luci's pass.
    """
    for rewriter in session.rewriters():
        for node in rewriter.graph:
            if node.op is builtin_op("UNIDIRECTIONAL_SEQUENCE_LSTM"):
                with rewriter.transaction(node) as edit:
                    _require_plain(node, rewriter.graph)
                    consequence = _replace(edit, node)
                if edit.committed:
                    session.note(f"{node} now {consequence}")


def _require_plain(lstm: Node, graph: Graph) -> None:
    require(len(lstm.inputs) in (20, 24) and len(lstm.outputs) == 1, "operands are missing")
    gates = [_FORGET_GATE, _CELL_GATE, _OUTPUT_GATE]
    gates += [_INPUT_GATE] if lstm.inputs[_INPUT_GATE.weights] else []
    needed = [lstm.inputs[i] for gate in gates for i in (gate.weights, gate.recurrent, gate.bias)]
    require(all((*needed, *lstm.inputs[_STATES])), "operands are missing")
    require(all(v.dtype is DType.FLOAT32 for v in lstm.operands), "it is not all float32")
    is_diagonal = lstm.options.get("diagonal_recurrent_tensors")
    require(not is_diagonal, "its recurrent weights are diagonal")
    require(lstm.activation in _ACTIVATIONS, "its activation is neither TANH nor a RELU")
    require(not any(lstm in edge for edge in graph.control_edges), "a control edge orders it")
    shape = static_shape(lstm.x)
    require(len(shape) == 3 and 0 not in shape, "its input is not a batch of sequences")
    require(shape[_time_axis(lstm)] <= _MOST_STEPS, f"it has over {_MOST_STEPS:,} steps")
    for state, size in zip(lstm.inputs[_STATES], _state_sizes(lstm), strict=True):
        assert state
        is_own = len(state.uses) == 1 and not (state.is_input or state.is_output)
        require(state.is_variable and is_own, f"its state {state.name!r} is not its own variable")
        require(np.prod(static_shape(state)) == np.prod(size), "its state has another batch")


def _time_axis(lstm: Node) -> int:
    return 0 if lstm.time_major else 1


def _state_sizes(lstm: Node) -> list[tuple[int, int]]:
    recurrent: Any = lstm.inputs[_OUTPUT_GATE.recurrent]
    require(recurrent.rank == 2, "its recurrent weights are not a matrix")
    cells, outputs = static_shape(recurrent)
    batch = static_shape(lstm.x)[1 - _time_axis(lstm)]
    return [(batch, outputs), (batch, cells)]


def _replace(edit: Transaction, lstm: Node) -> str:
    """Returns what becomes of the state."""
    model, b = edit.session.model, edit.builder(lstm)
    zeros = [np.zeros(size, np.float32) for size in _state_sizes(lstm)]
    edit.remove(lstm)
    if model.format == "circle":
        edit.replace(lstm.output, _unrolled(b, lstm, *map(b.constant, zeros))[0])
        return "starts each call from a state of zero"
    names = list(islice(unused_variable_names(model, "lstm_state"), len(zeros)))
    initializer, start = Graph(f"{names[0]}_init"), Emitter()
    for name, zero in zip(names, zeros, strict=True):
        assign_variable(start, variable_handle(start, name), start.constant(zero))
    edit.insert(start.nodes, initializer, lstm.origin)
    edit.set_graphs([*model.graphs, initializer])
    b.opaque(builtin_op("CALL_ONCE"), init_subgraph=initializer)
    handles = [variable_handle(b, name) for name in names]
    states = [read_variable(b, h, b.constant(zero)) for h, zero in zip(handles, zeros, strict=True)]
    result, last = _unrolled(b, lstm, *states)
    for handle, state in zip(handles, last, strict=True):
        assign_variable(b, handle, state)
    edit.replace(lstm.output, result)
    return "keeps its state in resource variables; a new interpreter resets it"


def _unrolled(b: Emitter, lstm: Node, output: Value, cell: Value) -> tuple[Value, list[Value]]:
    """The sequence of outputs, and the last output and cell state."""
    admit = _Gate.of(b, lstm, _INPUT_GATE) if lstm.inputs[_INPUT_GATE.weights] else None
    forget, update, emit = (_Gate.of(b, lstm, g) for g in (_FORGET_GATE, _CELL_GATE, _OUTPUT_GATE))
    projection, projection_bias = lstm.inputs[_PROJECTION]
    activated = partial(b.emit, _ACTIVATIONS[lstm.activation])

    def clipped(x: Value, limit: float) -> Value:
        return b.Maximum(b.Minimum(x, limit), -limit) if limit > 0 else x

    outputs = []
    for step in range(len(forget.from_input)):
        kept = b.Logistic(forget.sum(b, step, output, cell))
        admitted = b.Logistic(admit.sum(b, step, output, cell)) if admit else b.Sub(1.0, kept)
        candidate = activated(update.sum(b, step, output, cell))
        cell = clipped(b.Add(b.Mul(kept, cell), b.Mul(admitted, candidate)), lstm.cell_clip)
        output = b.Mul(b.Logistic(emit.sum(b, step, output, cell)), activated(cell))
        if projection:
            output = clipped(b.FullyConnected(output, projection, projection_bias), lstm.proj_clip)
        outputs.append(output)
    return b.Pack(*outputs, axis=_time_axis(lstm)), [output, cell]


class _Gate(NamedTuple):
    from_input: list[Value]
    """What the input contributes at each step. One product serves them all."""
    recurrent: Value
    peephole: Value | None
    bias: Value
    norm: Value | None

    @staticmethod
    def of(b: Emitter, lstm: Node, places: _Places) -> "_Gate":
        operands: dict[int | None, Any] = dict(enumerate(lstm.inputs))
        weights, recurrent, peephole, bias, norm = (operands.get(place) for place in places)
        shape, axis = static_shape(lstm.x), _time_axis(lstm)
        products = b.FullyConnected(lstm.x, weights, None if norm else bias, keep_num_dims=True)
        steps = b.Unpack(products, axis=axis, num=shape[axis])
        return _Gate(steps, recurrent, peephole, bias, norm)  # type: ignore[arg-type]

    def sum(self, b: Emitter, step: int, output: Value, cell: Value) -> Value:
        total = b.Add(self.from_input[step], b.FullyConnected(output, self.recurrent))
        if self.peephole:
            total = b.Add(total, b.Mul(cell, self.peephole))
        if self.norm:
            centred = b.Sub(total, b.Mean(total, [1], keep_dims=True))
            variance = b.Mean(b.Mul(centred, centred), [1], keep_dims=True)
            normal = b.Mul(centred, b.Rsqrt(b.Add(variance, _NORM_EPSILON)))
            total = b.Add(b.Mul(normal, self.norm), self.bias)
        return total
