"""A spectrogram in real arithmetic, for a target without complex numbers."""

import math

import numpy as np

from circle_rewrite.ir import Array, Node, Value
from circle_rewrite.ops.shapes import numbers
from circle_rewrite.passes.lowering import lowering, makers, moved_alike
from circle_rewrite.passes.shared.values import reshaped
from circle_rewrite.rewrite import Builder, require, static_shape
from circle_rewrite.rewrite.operators import ComplexAbs, Imag, Real

_MOST_WEIGHTS = 1 << 22


@lowering((ComplexAbs | Real | Imag).any("node"))
def spectrum_by_matrices(b: Builder, node: Node) -> Value:
    """abs(rfft2d(x)) → sqrt((x · cosines)² + (x · sines)²), and likewise for real and imag"""
    *moves, source = makers(node.x) or [node]
    require(source.kind == "RFFT2D", "its operand is no RFFT2D")
    *_, height, width = static_shape(source.x)
    lengths, shape = numbers(source.sizes), static_shape(source.output)
    require(
        height * width * shape[-2] * shape[-1] <= _MOST_WEIGHTS, "the matrices would be too large"
    )
    waves = np.kron(*map(_waves, shape[-2:], (height, width), lengths))
    frames = b.reshape(source.x, (math.prod(shape[:-2]), height * width))

    def part(weights: Array) -> Value:
        return b.FullyConnected(frames, weights, np.zeros(len(weights)))

    if node.kind == "COMPLEX_ABS":
        real, imaginary = part(waves.real), part(waves.imag)
        result = b.Sqrt(b.Add(b.Mul(real, real), b.Mul(imaginary, imaginary)))
    else:
        result = part(waves.real if node.kind == "REAL" else waves.imag)
    return moved_alike(b, reshaped(b, result, shape), moves)


def _waves(frequencies: int, samples: int, length: int) -> Array:
    """The transform cuts a longer signal off, and pads a shorter one with zeros."""
    times = np.arange(samples)
    return np.exp(-2j * np.pi * np.outer(np.arange(frequencies), times) / length) * (times < length)
