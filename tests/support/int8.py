"""Building small int8 networks."""

import numpy as np

from circle_rewrite.ir import DType, Quantization

Q = Quantization.of


def int8_input(g, shape, scale=0.05, zero_point=-3):
    return g.input(shape, DType.INT8, Q(scale, zero_point))


def stored(g, numbers, scale, zero_point=0):
    return g.constant(numbers, DType.INT8, Q(scale, zero_point))


def random_int8(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(-127, 128, shape).astype(np.int8)


def layer(g, spelling, x, weights, bias=None, zero_point=5, per_channel=True, **options):
    """A layer whose scales keep most results in range. `weights` are stored numbers, or a shape."""
    weights = random_int8(*weights, seed=len(g.nodes)) if isinstance(weights, tuple) else weights
    axis = 3 if spelling == "DepthwiseConv2D" else 0
    count, rng = weights.shape[axis], np.random.default_rng(weights.shape)
    scales = rng.uniform(0.005, 0.01, count if per_channel else 1).astype(np.float32)
    bias = rng.integers(-3000, 3000, count) if bias is None else bias
    result = Q(x.quantization.scale * np.sqrt(weights.size / count), zero_point)
    return getattr(g, spelling)(
        x=x,
        filter=g.constant(weights, DType.INT8, Q(scales, axis=axis)),
        bias=g.constant(bias, DType.INT32, Q(scales * x.quantization.scale)),
        quantization=result,
        **options,
    )
