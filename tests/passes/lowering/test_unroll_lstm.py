import numpy as np
import pytest

from circle_rewrite import load
from circle_rewrite.ir import Activation, DType, Value
from circle_rewrite.ops import builtin_op
from tests.support import (
    GraphBuilder,
    assert_same_results,
    check_rule,
    kinds,
    optimized,
    run,
    signed,
)

PASS, LSTM = ["unroll_unidirseqlstm"], "UNIDIRECTIONAL_SEQUENCE_LSTM"


def lstm(g, x, coupled=False, peephole=False, projected=False, normed=False, **options):
    cells, outputs, batch = 4, 3 if projected else 4, x.shape[options.get("time_major", 0)]
    seeds = iter(range(100))

    def weights(count, *shape, present=True, gated=True):
        skipped = [None] * (coupled and gated)
        made = [
            g.constant(signed(*shape, seed=next(seeds))) if present else None for _ in range(count)
        ]
        return skipped + made[len(skipped) :]

    states = [Value("", DType.FLOAT32, (batch, size)) for size in (outputs, cells)]
    for state in states:
        state.is_variable = True
    operands = [
        *weights(4, cells, x.shape[2]),
        *weights(4, cells, outputs),
        *weights(3, cells, present=peephole),
        *weights(4, cells),
        *weights(1, outputs, cells, present=projected, gated=False),
        *weights(1, outputs, present=projected, gated=False),
        *states,
        *weights(4, cells, present=normed),
    ]
    y = Value("", DType.FLOAT32, (*x.shape[:2], outputs))
    g.opaque(
        builtin_op(LSTM), x, *operands, results=[y], **{"activation": Activation.TANH, **options}
    )
    return y


def example(shape=(2, 3, 5), **traits):
    g = GraphBuilder()
    return g.model(lstm(g, g.input(shape), **traits))


@pytest.mark.parametrize(
    "traits",
    [
        {},
        {"time_major": True, "cell_clip": 0.5},
        {"coupled": True, "peephole": True},
        {"projected": True, "proj_clip": 0.7, "activation": Activation.RELU6},
        {"normed": True, "peephole": True},
        {"shape": (1, 1, 5), "activation": Activation.RELU},
    ],
    ids=str,
)
def test_every_kind_of_cell_keeps_results_and_state(traits):
    original = example(**traits)
    assert LSTM not in kinds(check_rule("unroll_lstm", original, twin=original))


def test_two_layers_have_states_of_their_own():
    g = GraphBuilder()
    original = g.model(lstm(g, lstm(g, g.input([1, 2, 5]))))
    assert_same_results(original, optimized(original, enable=PASS)[0])


def test_in_circle_each_call_starts_from_zero():
    original, x = example(), signed(2, 3, 5)
    original.format = "circle"
    model, result = optimized(original, passes=PASS)
    assert "state of zero" in result.notes[0]
    assert not {LSTM, "VAR_HANDLE"} & set(kinds(model))
    model.format = "tflite"
    np.testing.assert_allclose(run(model, x), run(example(), x), atol=1e-5)


def test_a_dynamic_length_is_left_and_reported():
    model, result = optimized(example((1, None, 5)), passes=PASS)
    assert kinds(model) == [LSTM]
    assert "not known before run time" in result.notes[0]


def test_real_models(corpus):
    model, _ = optimized(load(corpus("mnist_lstm")), enable=PASS)
    assert LSTM not in kinds(model)
    assert_same_results(load(corpus("mnist_lstm")), model)
    assert "not all float32" in optimized(load(corpus("dtln_lstm")), passes=PASS)[1].notes[0]
