"""Small helpers for building and reading test graphs."""

import numpy as np

from circle_rewrite.formats import from_bytes, to_bytes
from circle_rewrite.ir import Buffer, DType, Quantization, Value
from circle_rewrite.ops import custom_op


def signed(*shape, seed=0):
    """Seeded float32 numbers of both signs."""
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape), np.float32)


def half(g, numbers):
    """A float16 constant behind DEQUANTIZE."""
    return g.Dequantize(g.constant(numbers, DType.FLOAT16))


def quantized(g, numbers, scale, zero_point=0, dtype=DType.INT8, axis=0):
    """A quantized constant that stands for these real numbers."""
    quantization = Quantization.of(scale, zero_point, axis)
    return g.constant(quantization.quantize(np.asarray(numbers), dtype), dtype, quantization)


def custom(g, name, *operands, like=None, shape=None, options=None):
    """A custom operator with one result, typed like `like` or the first operand."""
    like = like or operands[0]
    result = Value("", like.dtype, like.shape if shape is None else tuple(shape), like.quantization)
    node = g.opaque(custom_op(name), *operands, results=[result])
    node.custom_options = Buffer(options) if options else None
    return result


def copy(model):
    """The model as a user would get it from a file."""
    return from_bytes(to_bytes(model))


def kinds(model):
    return [node.kind for node in model.nodes()]
