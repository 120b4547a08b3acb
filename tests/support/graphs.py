"""Small helpers for building and reading test graphs."""

import numpy as np

from circle_rewrite.formats import from_bytes, to_bytes
from circle_rewrite.ir import Buffer, DType, Quantization, Value
from circle_rewrite.ops import GraphBuilder, custom_op
from circle_rewrite.ops.slicing import strided_slice_arguments


def model_of(compute, *inputs):
    """The model of `compute(g, *inputs)`. An input is a shape, or a shape and a type."""
    g = GraphBuilder()
    values = [g.input(*each) if isinstance(each, tuple) else g.input(each) for each in inputs]
    results = compute(g, *values)
    return g.model(*(results if isinstance(results, list | tuple) else [results]))


def signed(*shape, seed=0):
    """Seeded float32 numbers of both signs."""
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape), np.float32)


def every_integer(dtype):
    limits = np.iinfo(dtype.numpy)
    return np.arange(limits.min, limits.max + 1).astype(dtype.numpy)


def half(g, numbers):
    """A float16 constant behind DEQUANTIZE."""
    return g.Dequantize(g.constant(numbers, DType.FLOAT16))


def quantized(g, numbers, scale, zero_point=0, dtype=DType.INT8, axis=0):
    """A quantized constant that stands for these real numbers."""
    quantization = Quantization.of(scale, zero_point, axis)
    return g.constant(quantization.quantize(np.asarray(numbers), dtype), dtype, quantization)


def sparse(g, dtype):
    """A 9 x 40 constant behind DENSIFY. Rows are dense, and each lists its columns."""
    dense = np.where(signed(9, 40) > 1, signed(9, 40, seed=1), 0).astype(dtype.numpy)
    rows, columns = np.nonzero(dense)
    value = Value("weights", dtype, dense.shape, None, Buffer(dense[rows, columns].tobytes()))
    segments, indices = (
        ("Int32Vector", {"values": tuple(numbers.tolist())})
        for numbers in (np.searchsorted(rows, range(10)), columns)
    )
    levels = [
        {"format": 0, "dense_size": 9},
        {"format": 1, "array_segments": segments, "array_indices": indices},
    ]
    value.sparsity = {"traversal_order": (0, 1), "dim_metadata": levels}
    return g.Densify(value)


def cut(g, x, *items):
    """x[items], as a STRIDED_SLICE."""
    items = [*items, *[np.s_[:]] * (x.rank - len(items))]
    return g.StridedSlice(x, **strided_slice_arguments(items))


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
