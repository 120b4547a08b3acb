"""Quantizes random float graphs, and holds each reported ratio against one from fresh samples.

    python -m tests.quantization.honesty FIRST COUNT [SAMPLES]

The graphs have logarithms, divisions and unlike ranges. The fresh figure comes straight from the
interpreter, by none of the product's code.
"""

import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from circle_rewrite import DType, GraphBuilder, optimize
from circle_rewrite.formats import from_bytes, to_bytes
from circle_rewrite.runtime import litert

FRESH_SAMPLES = 500
ALLOWED_DB = 3
FLOAT_NOISE_DB = 90
"""Above this, both figures only say that the model is as good as float."""


def _dense(g, x, chance, **options):
    depth, units = x.shape[-1], int(chance.choice([4, 8, 16, 24]))
    weights = chance.standard_normal((units, depth)) / np.sqrt(depth)
    bias = chance.standard_normal(units) / 3
    return g.FullyConnected(x, weights, bias, keep_num_dims=x.rank > 2, **options)


def _like(g, x, chance):
    depth = x.shape[-1]
    weights = chance.standard_normal((depth, depth)) / np.sqrt(depth)
    return g.FullyConnected(x, weights, keep_num_dims=x.rank > 2)


def _small(chance):
    return 10.0 ** chance.integers(-6, 1)


def _unlike(chance, count):
    return 10 ** chance.uniform(-1.5, 1.5, count)


def _sum(g, x):
    return g.Sum(x, [-1], keep_dims=True)


STEPS = {
    "dense": _dense,
    "relu": lambda g, x, c: _dense(g, x, c, activation=1),
    "tanh": lambda g, x, c: g.Tanh(_dense(g, x, c)),
    "gate": lambda g, x, c: g.Mul(x, g.Logistic(_like(g, x, c))),
    "residual": lambda g, x, c: g.Add(x, _like(g, x, c)),
    "hard_swish": lambda g, x, c: g.HardSwish(x),
    "softmax": lambda g, x, c: g.Softmax(_dense(g, x, c)),
    "log_softmax": lambda g, x, c: g.Log(g.Softmax(g.Tanh(_dense(g, x, c)), beta=4.0)),
    "log_abs": lambda g, x, c: g.Log(g.Add(g.Abs(x), _small(c))),
    "log_power": lambda g, x, c: g.Log(g.Add(g.Square(_dense(g, x, c)), _small(c))),
    "softplus": lambda g, x, c: g.Log(g.Add(g.Exp(g.Minimum(x, 12.0)), 1.0)),
    "divide": lambda g, x, c: g.Div(x, g.Add(g.Abs(_like(g, x, c)), _small(c))),
    "divide_signed": lambda g, x, c: g.Div(x, g.Add(_like(g, x, c), c.uniform(0, 4))),
    "normalize": lambda g, x, c: g.Div(x, g.Add(_sum(g, g.Abs(x)), _small(c))),
    "rms_norm": lambda g, x, c: g.Mul(x, g.Rsqrt(g.Add(_sum(g, g.Square(x)), _small(c)))),
    "root": lambda g, x, c: g.Sqrt(g.Abs(x)),
    "rescale": lambda g, x, c: g.Mul(x, _unlike(c, x.shape[-1])),
    "join": lambda g, x, c: g.Concatenation(g.Mul(x, 10 ** c.uniform(0, 3)), g.Tanh(x), axis=-1),
}


def random_case(seed):
    """A model's bytes, the names of its steps, and a function that draws samples for it."""
    chance = np.random.default_rng(seed)
    shape = [*[(1,), (1, 6), (1, 4, 4)][chance.integers(3)], int(chance.choice([6, 12, 16]))]
    is_raw = chance.random() < 0.3
    scales = _unlike(chance, shape[-1]) if is_raw else 1
    offsets = scales * chance.uniform(-3, 3, shape[-1]) * is_raw
    kind = chance.choice(["standard_normal", "random", "laplace"])

    def draw(count):
        return (getattr(chance, kind)(size=(count, *shape)) * scales + offsets).astype(np.float32)

    g = GraphBuilder()
    x = g.input(shape)
    if is_raw and chance.random() < 0.7:
        x = g.Div(g.Sub(x, offsets), scales)
    names = ["dense", *chance.choice(list(STEPS), chance.integers(2, 6))]
    for name in names:
        x = STEPS[name](g, x, chance)
    return to_bytes(g.model(x)), names, draw


def _outputs(content, samples):
    kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    (source,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
    found = []
    for sample in samples:
        interpreter.set_tensor(source["index"], sample)
        interpreter.invoke()
        found.append(interpreter.get_tensor(result["index"]))
    return np.array(found, float)


class Outcome(NamedTuple):
    verdict: str
    """honest, off, refused, or float if no operator became an integer one and the figure holds."""
    details: str


def check(seed, count=192):
    content, names, draw = random_case(seed)
    model = from_bytes(content)
    with TemporaryDirectory() as folder:
        np.save(samples := Path(folder, "samples.npy"), draw(count))
        result = optimize(model, quantize="int8", calibrate=samples)
    if result.failures:
        return Outcome("refused", f"{' '.join(names)}: {result.failures[0]}")
    fresh = draw(FRESH_SAMPLES)
    wanted, got = _outputs(content, fresh), _outputs(to_bytes(model), fresh)
    with np.errstate(all="ignore"):
        actual = (
            10 * np.log10(wanted.var() / np.mean((wanted - got) ** 2))
            if (wanted != got).any()
            else np.inf
        )
    output = result.quality[0].outputs[0]
    reported = np.inf if output.snr_db is None else output.snr_db
    details = f"{' '.join(names)}: reported {output}, fresh {actual:.1f} dB"
    details += ", with a warning" * result.quality[0].evaluation.has_too_few_samples
    if not abs(min(reported, FLOAT_NOISE_DB) - np.minimum(actual, FLOAT_NOISE_DB)) <= ALLOWED_DB:
        return Outcome("off", details)
    is_float = all(node.output.dtype is DType.FLOAT32 for node in model.main)
    return Outcome("float" if is_float else "honest", details)


def main(first, count, *samples):
    litert.in_worker = lambda library, timeout, call, *arguments: call(*arguments)  # For speed.
    verdicts = Counter()
    for seed in range(first, first + count):
        verdict, details = check(seed, *samples)
        verdicts[verdict] += 1
        if verdict in ("off", "refused"):
            print(seed, verdict, details, flush=True)
    print(dict(verdicts))
    return verdicts["off"] > 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
