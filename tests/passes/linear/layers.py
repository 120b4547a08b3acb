"""Small layers of every kind. All sizes are equal, so a wrong axis does not show in a shape."""

import numpy as np

from circle_rewrite.ir import DType, Quantization
from tests.support import quantized, signed

C = 4
IMAGE = [2, C, C, C]
FILTERS = {
    "conv": (C, 3, 3, C),
    "pointwise": (C, 1, 1, C),
    "grouped": (C, 3, 3, C // 2),
    "depthwise": (1, 3, 3, C),
    "multiplier": (1, 3, 3, 2 * C),
    "tconv": (C, 3, 3, C),
    "fc": (C, C),
}
OPERATORS = {
    **dict.fromkeys(["conv", "pointwise", "grouped"], "CONV_2D"),
    **dict.fromkeys(["depthwise", "multiplier"], "DEPTHWISE_CONV_2D"),
    "tconv": "TRANSPOSE_CONV",
    "fc": "FULLY_CONNECTED",
}
QUANTIZED = [DType.INT8, DType.UINT8, DType.INT16]


def scale_for(dtype, scale=0.05):
    if dtype is DType.INT16:
        return Quantization.of(scale / 128)
    return Quantization.of(scale, 131 if dtype is DType.UINT8 else 3)


def source(g, shape=IMAGE, dtype=DType.FLOAT32):
    return g.input(shape, dtype, None if dtype is DType.FLOAT32 else scale_for(dtype))


def hybrid(per_channel):
    """Makes int8 filters for float layers."""

    def store(g, numbers, axis):
        scales = np.linspace(0.03, 0.04, numbers.shape[axis]) if per_channel else 0.03
        return quantized(g, numbers, scales, axis=axis)

    return store


def layer(g, kind, x, *, shape=None, seed=0, bias=True, store=None, **options):
    """A layer with weights that suit x's type. `store(g, numbers, axis)` makes another filter."""
    numbers = signed(*(shape or FILTERS[kind]), seed=seed)
    axis = 3 if OPERATORS[kind] == "DEPTHWISE_CONV_2D" else 0
    offsets = signed(numbers.shape[axis], seed=seed + 100)
    if x.quantization:
        is_unsigned = x.dtype is DType.UINT8
        weights = quantized(g, numbers, 0.03, *((128, x.dtype) if is_unsigned else ()))
        wide = DType.INT64 if x.dtype is DType.INT16 else DType.INT32
        offsets = quantized(g, offsets, x.quantization.scale * np.float32(0.03), dtype=wide)
        options.setdefault("quantization", scale_for(x.dtype, 0.4))
    else:
        weights = store(g, numbers, axis) if store else g.constant(numbers)
        offsets = g.constant(offsets)
    offsets = offsets if bias else None
    if kind == "fc":
        return g.FullyConnected(x, weights, offsets, **{"keep_num_dims": True, **options})
    if kind == "tconv":
        size = options.pop("size", x.shape[1:3])
        return g.TransposeConv([x.shape[0], *size, len(numbers)], weights, x, offsets, **options)
    return (g.DepthwiseConv2D if axis else g.Conv2D)(x, weights, offsets, **options)
