"""Seeded image networks, with odd sizes, strides, dilations, paddings and branches."""

import numpy as np

from circle_rewrite import DType, GraphBuilder, Padding
from tests.support.graphs import signed
from tests.support.int8 import Q, int8_input, layer


def convolution(g, spelling, x, channels, taps, **options):
    depth = x.shape[3]
    shape = (1, *taps, depth) if spelling == "DepthwiseConv2D" else (channels, *taps, depth)
    if x.quantization:
        return layer(g, spelling, x, shape, zero_point=len(g.nodes) % 9 - 4, **options)
    count = shape[3] if spelling == "DepthwiseConv2D" else channels
    weights = signed(*shape, seed=len(g.nodes)) / np.sqrt(np.prod(shape) / count)
    return getattr(g, spelling)(x, weights, signed(count) / 4, **options)


def _window(rng, x):
    strides = rng.choice([1, 1, 1, 2, 3], 2) if min(x.shape[1:3]) > 12 else (1, 1)
    taps = tuple(
        min(int(n), size // 3 + 1)
        for n, size in zip(rng.integers(1, 5, 2), x.shape[1:3], strict=True)
    )
    options = {"stride_h": int(strides[0]), "stride_w": int(strides[1])}
    return taps, options | {"padding": Padding(rng.integers(2))}


def _step(g, rng, x):
    kind, (taps, options) = rng.integers(8), _window(rng, x)
    scale = x.quantization
    if kind == 0:
        x = g.Pad(x, [(0, 0), *rng.integers(0, 3, (2, 2)), (0, 0)])
    if kind <= 3:
        if options["stride_h"] == options["stride_w"] == 1 and min(x.shape[1:3]) > 8:
            options["dilation_h_factor"] = int(rng.integers(1, 3))
        spelling = "DepthwiseConv2D" if kind % 2 else "Conv2D"
        return convolution(g, spelling, x, int(rng.integers(3, 20)), taps, **options)
    if kind == 4:
        pool = g.MaxPool2D if rng.integers(2) else g.AveragePool2D
        return pool(x, filter_height=taps[0], filter_width=taps[1], quantization=scale, **options)
    if kind == 5 and max(x.shape[1:3]) < 24:
        resize = g.ResizeBilinear if rng.integers(2) else g.ResizeNearestNeighbor
        size = [2 * n for n in x.shape[1:3]]
        return resize(x, size, half_pixel_centers=bool(rng.integers(2)), quantization=scale)
    wide = convolution(g, "Conv2D", x, 2 * x.shape[3], (1, 1), activation=1)
    branch = convolution(g, "DepthwiseConv2D", wide, 0, taps)
    branch = convolution(g, "Conv2D", branch, x.shape[3], (1, 1))
    return g.Add(x, branch, quantization=scale and Q(branch.quantization.scale, 2))


def random_network(seed, dtype=DType.INT8, steps=4):
    rng, g = np.random.default_rng(seed), GraphBuilder()
    shape = (1, *map(int, rng.integers(17, 44, 2)), int(rng.integers(1, 4)))
    x = int8_input(g, shape) if dtype is DType.INT8 else g.input(shape)
    x, outputs = convolution(g, "Conv2D", x, 16, (3, 3)), []
    for _ in range(steps):
        x = _step(g, rng, x)
        if rng.integers(6) == 0:
            outputs.append(convolution(g, "Conv2D", x, 2, (1, 1)))
    return g.model(*outputs, g.Mean(x, [1, 2], quantization=x.quantization))


def mobile_network(size=64, blocks=2):
    """Inverted residuals that halve the image, behind explicit PADs."""
    g = GraphBuilder()
    x = convolution(g, "Conv2D", int8_input(g, (1, size, size, 3)), 8, (3, 3))
    for _ in range(blocks):
        x = g.Pad(convolution(g, "Conv2D", x, 32, (1, 1)), [(0, 0), (1, 1), (1, 1), (0, 0)])
        strided = {"stride_h": 2, "stride_w": 2, "padding": Padding.VALID}
        x = convolution(g, "DepthwiseConv2D", x, 0, (3, 3), **strided)
        x = convolution(g, "Conv2D", x, 8, (1, 1))
    return g.model(x)
