"""Recurrent layers in the forms that Keras converts them to."""

import numpy as np

from circle_rewrite.ir import Activation, DType, Value
from circle_rewrite.ops import GraphBuilder, builtin_op
from tests.support.graphs import signed


def fused_lstm(g, x, cells, *, peepholes=False, seed=0, **options):
    """UNIDIRECTIONAL_SEQUENCE_LSTM, with its state in two variable tensors."""
    batch, depth = x.shape[options.get("time_major", 0)], x.shape[2]

    def gates(*shape, start):
        numbers = (signed(*shape, seed=seed + start + n) / np.sqrt(shape[-1]) for n in range(4))
        return [g.constant(each) for each in numbers]

    states = [Value("", DType.FLOAT32, (batch, cells)) for _ in range(2)]
    for state in states:
        state.is_variable = True
    result = Value("", DType.FLOAT32, (*x.shape[:2], cells))
    node = g.opaque(
        builtin_op("UNIDIRECTIONAL_SEQUENCE_LSTM"),
        x,
        *gates(cells, depth, start=0),
        *gates(cells, cells, start=4),
        *(gates(cells, start=12)[:3] if peepholes else [None] * 3),
        *gates(cells, start=8),
        *[None, None, *states, None, None, None, None],
        results=[result],
        **{"activation": Activation.TANH, "cell_clip": 10.0, **options},
    )
    node.pinned = True
    return result


def _gates(b, x, h, count, seed):
    units = count * h.shape[-1]
    own, recurrent = (
        signed(units, value.shape[-1], seed=seed + n) / np.sqrt(value.shape[-1])
        for n, value in enumerate((x, h))
    )
    return b.FullyConnected(x, own, signed(units, seed=seed) / 2), b.FullyConnected(h, recurrent)


def lstm_cell(b, x, states, seed):
    h, c = states
    admit, forget, update, emit = b.Split(1, b.Add(*_gates(b, x, h, 4, seed)), num_splits=4)
    c = b.Add(b.Mul(b.Logistic(forget), c), b.Mul(b.Logistic(admit), b.Tanh(update)))
    return [b.Mul(b.Logistic(emit), b.Tanh(c)), c]


def gru_cell(b, x, states, seed):
    (h,) = states
    own, recurrent = (b.Split(1, each, num_splits=3) for each in _gates(b, x, h, 3, seed))
    keep, reset = (b.Logistic(b.Add(own[n], recurrent[n])) for n in range(2))
    update = b.Tanh(b.Add(own[2], b.Mul(reset, recurrent[2])))
    return [b.Add(b.Mul(keep, h), b.Mul(b.Sub(1.0, keep), update))]


def looped(g, x, cell, units, mask=None, seed=0):
    """A WHILE over `x` of [steps, 1, features]. Returns the output of each step, and subgraphs."""
    steps = x.shape[0]
    states = [g.constant(np.zeros((1, units))) for _ in range(1 + (cell is lstm_cell))]
    starts = [g.constant(0), g.constant(np.zeros((steps, 1, units))), x, *states]
    starts += [mask] if mask else []
    condition, body = GraphBuilder(f"condition_{seed}"), GraphBuilder(f"body_{seed}")
    counter, *_ = (condition.input(value.shape, value.dtype) for value in starts)
    i, outputs, inputs, *rest = (body.input(value.shape, value.dtype) for value in starts)
    old, masks = rest[: len(states)], rest[len(states) :]
    new = cell(body, body.Gather(inputs, i), old, seed)
    for is_given in (body.Gather(each, i) for each in masks):
        new = [body.SelectV2(is_given, *pair) for pair in zip(new, old, strict=True)]
    item = body.Reshape(new[0], [1, 1, units])
    outputs = body.DynamicUpdateSlice(outputs, item, body.Pack(i, 0, 0))
    graphs = [
        condition.graph(condition.Less(counter, steps)),
        body.graph(body.Add(i, 1), outputs, inputs, *new, *masks),
    ]
    results = [Value("", value.dtype, value.shape) for value in starts]
    options = {"cond_subgraph": graphs[0], "body_subgraph": graphs[1]}
    g.opaque(builtin_op("WHILE"), *starts, results=results, **options)
    return results[1], graphs
