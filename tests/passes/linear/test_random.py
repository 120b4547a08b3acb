"""Seeded chains and trees of the operators that these rules meet, under all of their passes."""

import numpy as np
import pytest

from circle_rewrite.ir import Activation, Padding
from circle_rewrite.ops import ShapeError
from circle_rewrite.passes import all_passes
from circle_rewrite.rewrite import Phase
from tests.passes.linear.layers import OPERATORS, C, layer, source
from tests.support import GraphBuilder, assert_same_results, optimized

PASSES = [name for name, each in all_passes().items() if each.phase == Phase.FUSE and each.default]


def random_model(seed):
    rng, g = np.random.default_rng(seed), GraphBuilder()
    values = [source(g, [C] * 4)]

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def activation():
        return pick(*[Activation.NONE] * 6, Activation.RELU, Activation.RELU, Activation.RELU6)

    def constant():
        shape = pick((), (C,), (C,), (C,), (C, 1), (C, 1, 1), (C, C))
        return rng.uniform(0.5, 2, shape) * pick(1, 1, rng.choice([-1, 1], shape))

    def some_layer(x):
        kind = pick(*(kind for kind in OPERATORS if kind != "multiplier"))
        return layer(g, kind, x, seed=int(rng.integers(2)), activation=activation())

    def padded(x):
        x = g.Pad(x, [(0, 0), pick((1, 1), (2, 0)), (1, 1), (0, 0)])
        return layer(g, pick("conv", "depthwise"), x, padding=Padding.VALID)

    def joined(x):
        axis = pick(1, 3)
        both = g.Concatenation(pick(x, some_layer(x)), some_layer(x), axis=axis)
        return pick(*g.Split(axis, both, num_splits=2))

    def arithmetic(x):
        operands = pick((x, constant()), (x, constant()), (constant(), x), (x, pick(*values)))
        return pick(g.Add, g.Mul, g.Sub)(*operands, activation=activation())

    steps = [
        *[some_layer] * 4,
        *[arithmetic] * 6,
        padded,
        joined,
        lambda x: g.Add(some_layer(x), some_layer(pick(*values))),
        lambda x: pick(g.Relu, g.Relu6, g.Neg)(x),
        lambda x: g.Transpose(x, rng.permutation(4)),
        lambda x: g.Reshape(g.Mul(g.Reshape(x, pick([-1, C], [C, -1, C, C])), constant()), [C] * 4),
        lambda x: pick(g.MaxPool2D, g.AveragePool2D)(x, filter_height=2, filter_width=2),
        lambda x: g.Sub(x, g.Mean(x, [pick(1, 3)], keep_dims=True)),
        lambda x: g.BatchMatMul(x, pick(rng.normal(size=(C, C)), *values), adj_y=pick(False, True)),
    ]
    while len(values) < 8:
        try:
            y = pick(*steps)(pick(*values[-1:] * 8, pick(*values)))
        except ShapeError:
            continue
        if y.shape == (C,) * 4:
            values.append(y)
    model = g.model(*dict.fromkeys([values[-1], pick(values[-1], values[-1], *values[1:])]))
    model.main.remove_dead(model.main)
    return model


@pytest.mark.parametrize("seed", range(20))
def test_results_stay_and_rules_settle(seed):
    example = random_model(seed)
    model, _ = optimized(example, passes=PASSES)
    assert len(model.main) <= len(example.main)
    assert_same_results(example, model)
    assert not optimized(model, passes=PASSES)[1].rewrites
