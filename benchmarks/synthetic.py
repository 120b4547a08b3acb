"""Writes the large models that `speed.py` measures: `synthetic.py weights|operators SIZE PATH`."""

import sys

import numpy as np

from circle_rewrite import Model, save
from circle_rewrite.ir import Value
from circle_rewrite.ops import GraphBuilder

RANDOM = np.random.default_rng(0)


def numbers(*shape: int, scale: float = 1.0) -> np.ndarray:
    return (RANDOM.random(shape, np.float32) - 0.5) * np.float32(scale)


def heavy_model(megabytes: int) -> Model:
    """30 FULLY_CONNECTED layers, each with a RELU behind it."""
    width = round((megabytes * 1e6 / 4 / 30) ** 0.5)
    g = GraphBuilder()
    x = g.input([1, width])
    for _ in range(30):
        x = g.Relu(g.FullyConnected(x, numbers(width, width, scale=5 / width**0.5), numbers(width)))
    return g.model(x)


def long_model(operators: int) -> Model:
    """Blocks of twelve operators that become three: layout, batch norm, PReLU and clean-up."""
    g = GraphBuilder()
    to_nchw, to_nhwc = g.constant([0, 3, 1, 2]), g.constant([0, 2, 3, 1])

    def block(x: Value) -> Value:
        y = g.Transpose(g.Conv2D(x, numbers(4, 1, 1, 4), numbers(4)), to_nchw)
        y = g.Sub(g.Mul(y, numbers(4, 1, 1)), numbers(4, 1, 1))
        y = g.Add(g.Relu(y), g.Mul(g.Relu(g.Neg(y)), numbers(4, 1, 1)))
        return g.Add(g.Mul(g.Transpose(y, to_nhwc), 1.0), x)

    x = g.input([1, 6, 5, 4])
    for _ in range(operators // 12):
        x = block(x)
    return g.model(x)


if __name__ == "__main__":
    kind, size, path = sys.argv[1:]
    save({"weights": heavy_model, "operators": long_model}[kind](int(size)), path)
