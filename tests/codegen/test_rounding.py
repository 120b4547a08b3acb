"""Whether a scale is divided in float32 or in float64 shows in one result of many thousands."""

from circle_rewrite.ir import Padding, Quantization
from tests.codegen.networks import I8, I16, I32, Network
from tests.codegen.oracle import faults, needs_micro, random_calls, trial

_SCALES = 3


def dense(g, x):
    weights = g.weights(16, 2)
    bias = g.bias(x, weights, 16, I32)
    return g.FullyConnected(g.Reshape(x, [-1, 2]), weights, bias, quantization=g.scaled())


def convolution(g, x):
    weights = g.weights(16, 1, 1, 2)
    image, bias = g.Reshape(x, [1, 1, -1, 2]), g.bias(x, weights, 16, I32)
    return g.Conv2D(image, weights, bias, padding=Padding.VALID, quantization=g.scaled())


def quotient(g, x):
    divisor = g.constant(
        g.numbers.integers(20, 127, (16, 1)), I8, Quantization.of(g.random.uniform(0.01, 0.02))
    )
    return g.Div(x, divisor, quantization=g.scaled())


def alone(spelling, **options):
    return lambda g, x: getattr(g, spelling)(x, quantization=g.scaled(), **options)


def paired(spelling):
    return lambda g, x: getattr(g, spelling)(x, g.fed(*x.shape), quantization=g.scaled(9))


OPERATORS = {
    I16: [
        *map(paired, ("Add", "Sub", "Mul", "SquaredDifference")),
        alone("Relu"),
        alone("Abs"),
        alone("LeakyRelu", alpha=0.7),
        alone("Quantize", dtype=I16),
        lambda g, x: g.Mean(g.Reshape(x, [-1, 3]), [1], quantization=g.scaled()),
        dense,
        convolution,
    ],
    I8: [
        quotient,
        lambda g, x: g.BatchMatmul(g.Reshape(x, [-1, 6]), g.fed(6, 200), quantization=g.scaled(9)),
        lambda g, x: g.svdf(g.Reshape(x, [-1, 6]), 64, 1, 2),
        lambda g, x: g.lstm(g.Reshape(x, [100, -1, 6]), 8),
    ],
}


@needs_micro
def test_multipliers_are_the_interpreters_to_the_last_bit():
    trials = {}
    for dtype, makers in OPERATORS.items():
        for number, make in enumerate(makers):
            g = Network(number, dtype)
            model = g.model(*(make(g, g.fed(1, 24000)) for _ in range(_SCALES)))
            name = f"{list(model.main)[-1].kind}_{dtype}"
            trials[name] = trial(model, name, random_calls(model, 1))
    assert faults(trials, ["-O1"]) == {}
