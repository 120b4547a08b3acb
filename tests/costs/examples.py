"""Small graphs that `benchmarks/fit_costs.py --counts` measures into `counts.json`."""

from pathlib import Path

import numpy as np

from circle_rewrite import DType, GraphBuilder, Padding
from tests.support.graphs import copy
from tests.support.int8 import Q, int8_input, layer, random_int8, stored

COUNTS = Path(__file__).with_name("counts.json")
IMAGE = (1, 16, 16, 32)
STRIDED = {"stride_h": 2, "stride_w": 2}


def weighted(spelling, shape, weights, **options):
    return lambda g: layer(g, spelling, int8_input(g, shape), weights, **options)


def binary(spelling, shape, other):
    return lambda g: getattr(g, spelling)(
        int8_input(g, shape), int8_input(g, other), quantization=Q(0.1)
    )


def logistic(scale):
    return lambda g: g.Logistic(int8_input(g, IMAGE, scale), quantization=Q(1 / 256, -128))


def quantize(source, dtype):
    return lambda g: g.Quantize(
        g.input(IMAGE, dtype, source), dtype=DType.INT8, quantization=Q(0.1)
    )


def lookup(shape):
    def build(g):
        positions = g.Add(g.Cast(int8_input(g, shape), dtype=DType.INT32), np.int32(128))
        return g.Gather(stored(g, random_int8(256), 0.1), positions)

    return build


def pool(spelling):
    window = {"filter_height": 2, "filter_width": 2, **STRIDED}
    return lambda g: getattr(g, spelling)(
        x := int8_input(g, IMAGE), quantization=x.quantization, **window
    )


EXAMPLES = {
    "conv 3x3": weighted("Conv2D", IMAGE, (32, 3, 3, 32)),
    "conv 1x1": weighted("Conv2D", IMAGE, (32, 1, 1, 32)),
    "conv 1x5 on a row": weighted("Conv2D", (1, 1, 128, 16), (16, 1, 5, 16), padding=Padding.VALID),
    "conv on 3 channels": weighted("Conv2D", (1, 32, 32, 3), (8, 3, 3, 3), **STRIDED),
    "first layer": weighted(
        "Conv2D", (1, 49, 49, 1), (8, 3, 3, 1), padding=Padding.VALID, **STRIDED
    ),
    "first layer, folded": weighted(
        "Conv2D", (1, 49, 7, 8), (32, 3, 2, 8), padding=Padding.VALID, stride_h=2
    ),
    "depthwise 3x3": weighted("DepthwiseConv2D", IMAGE, (1, 3, 3, 32)),
    "depthwise 5x5": weighted("DepthwiseConv2D", IMAGE, (1, 5, 5, 32)),
    "depthwise, dilated": weighted("DepthwiseConv2D", IMAGE, (1, 3, 3, 32), dilation_h_factor=2),
    "dense": weighted("FullyConnected", (1, 640), (128, 640), per_channel=False),
    "dense as conv": weighted("Conv2D", (1, 1, 1, 640), (128, 1, 1, 640), per_channel=False),
    "add": binary("Add", IMAGE, IMAGE),
    "add, broadcast": binary("Add", IMAGE, (32,)),
    "mul": binary("Mul", IMAGE, IMAGE),
    "mul of one channel, broadcast": binary("Mul", (1, 32, 32, 1), (1,)),
    "max pool": pool("MaxPool2D"),
    "average pool": pool("AveragePool2D"),
    "mean": lambda g: g.Mean(int8_input(g, IMAGE), [1, 2], quantization=Q(0.05)),
    "softmax": lambda g: g.Softmax(int8_input(g, (64, 32)), quantization=Q(1 / 256, -128)),
    "logistic": logistic(0.05),
    "logistic at a coarse scale": logistic(1.0),
    "requantize": quantize(Q(0.07, 3), DType.INT8),
    "uint8 to int8": quantize(Q(0.1, 128), DType.UINT8),
    "lookup": lookup((1, 16, 16, 8)),
    "lookup on one channel": lookup((1, 32, 32, 1)),
    "transpose": lambda g: g.Transpose(int8_input(g, IMAGE), [0, 3, 1, 2]),
    "pad": lambda g: g.Pad(int8_input(g, IMAGE), [[0, 0], [1, 1], [1, 1], [0, 0]]),
    "concatenation": lambda g: g.Concatenation(int8_input(g, IMAGE), int8_input(g, IMAGE), axis=3),
}


def example(name):
    g = GraphBuilder()
    return copy(g.model(EXAMPLES[name](g)))


def feed(value):
    """Even over the type's range. A coarse scale comes from outliers, so there most lie near 0."""
    scales, random = value.quantization, np.random.default_rng(0)
    if scales.scale >= 1:
        return scales.quantize(random.normal(0, 7, value.shape), value.dtype)
    return random.integers(-128, 128, value.shape).astype(value.dtype.numpy)
