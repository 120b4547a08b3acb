"""Recurrent layers in the forms that Keras converts them to."""

import numpy as np

from circle_rewrite.ir import Activation, DType, Value
from circle_rewrite.ops import builtin_op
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
