"""Networks over a window of frames: the layers that they are made of, and random ones."""

import numpy as np

from circle_rewrite.ir import Activation, Padding
from circle_rewrite.ops import GraphBuilder
from tests.support.graphs import cut, signed
from tests.support.int8 import Q, int8_input, layer

_BLOCKS = (
    "conv",
    "conv",
    "strided",
    "pool",
    "causal",
    "residual",
    "cropped",
    "gate",
    "other",
    "other",
)
SAME, VALID = Padding.SAME, Padding.VALID


class Net:
    """Tensors are NHWC, with time along `axis`. The other spatial axis is frequency."""

    def __init__(self, is_int8=True, axis=1):
        self.g, self.is_int8, self.axis = GraphBuilder(), is_int8, axis

    def input(self, shape):
        return int8_input(self.g, shape) if self.is_int8 else self.g.input(shape)

    def pair(self, time, frequency):
        return (time, frequency) if self.axis == 1 else (frequency, time)

    def _layer(self, spelling, x, shape, **options):
        if self.is_int8:
            return layer(self.g, spelling, x, shape, **options)
        count = shape[3 if spelling == "DepthwiseConv2D" else 0]
        weights = signed(*shape, seed=len(self.g.nodes)) / np.float32(np.prod(shape) / count) ** 0.5
        return getattr(self.g, spelling)(x, weights, signed(count), **options)

    def conv(self, x, taps, channels=None, padding=VALID, stride=1, dilation=1, across=1, **more):
        """Depthwise, without `channels`."""
        size, depth = self.pair(taps, across), x.shape[3]
        more["stride_h"], more["stride_w"] = self.pair(stride, 1)
        more["dilation_h_factor"], more["dilation_w_factor"] = self.pair(dilation, 1)
        if channels:
            return self._layer("Conv2D", x, (channels, *size, depth), padding=padding, **more)
        return self._layer("DepthwiseConv2D", x, (1, *size, depth), padding=padding, **more)

    def pool(self, spelling, x, taps, stride, padding=VALID):
        options = {"padding": padding, "quantization": x.quantization}
        options["filter_height"], options["filter_width"] = self.pair(taps, 1)
        options["stride_h"], options["stride_w"] = self.pair(stride, 1)
        return getattr(self.g, spelling)(x, **options)

    def dense(self, x, units, **options):
        shape = units, x.shape[-1]
        if self.is_int8:
            options["per_channel"] = False
        return self._layer("FullyConnected", x, shape, **options)

    def pad(self, x, before, after=0):
        return self.g.Pad(x, [(0, 0), *self.pair((before, after), (0, 0)), (0, 0)])

    def frames(self, x, item):
        return cut(self.g, x, *[np.s_[:]] * self.axis, item)

    def add(self, x, y):
        scale = Q(x.quantization.scale + y.quantization.scale, -4) if self.is_int8 else None
        return self.g.Add(x, y, quantization=scale)

    def mean(self, x):
        return self.g.Mean(x, [1, 2], quantization=x.quantization)

    def flat(self, x):
        return self.g.reshape(x, (1, int(np.prod(x.shape))))


def keyword_spotter(is_int8=True, padding=VALID, frames=24, stride=1):
    net = Net(is_int8)
    x = net.input((1, frames, 1, 16))
    x = net.conv(x, 3, 16, padding, stride, activation=Activation.RELU)
    for taps in (3, 5):
        x = net.conv(net.conv(x, taps, padding=padding), 1, 32, activation=Activation.RELU)
    return net.g.model(net.dense(net.mean(x), 6))


def random_network(seed):
    """A model, the axis of its input that is time, and a hop."""
    random = np.random.default_rng(seed)

    def pick(*options):
        return options[random.integers(len(options))]

    net = Net(is_int8=pick(True, True, False), axis=pick(1, 2))
    g, frames = net.g, int(random.integers(12, 48))
    shape = (1, *net.pair(frames, pick(1, 1, 3)), pick(1, 2, 4, 16))
    is_flat = (net.axis == 1 or shape[1] == 1) and random.random() < 0.25
    x = g.reshape(net.input((1, int(np.prod(shape)))), shape) if is_flat else net.input(shape)
    outputs = []
    for _ in range(random.integers(1, 7)):
        if x.shape[net.axis] >= 6:
            x = _random_block(net, x, pick)
            outputs += [x] if random.random() < 0.08 else []
    head = pick("flatten", "mean", "last", "all")
    if head == "last":
        x = net.flat(net.frames(x, pick(-1, np.s_[-1:], np.s_[-2:], 0)))
    elif head != "all":
        x = net.flat(x) if head == "flatten" else net.mean(x)
    outputs.append(x if head == "all" else net.dense(x, 5))
    model = g.model(*dict.fromkeys(outputs))
    return model, 1 if is_flat else net.axis, pick(1, 1, 2, 2, 3, 4, 6, 8)


def _random_block(net, x, pick):
    g, length, channels = net.g, x.shape[net.axis], x.shape[3]
    taps, padding, dilation = pick(1, 2, 3, 3, 4, 5), pick(SAME, VALID, VALID), pick(1, 1, 2, 3)
    dilation = dilation if (taps - 1) * dilation < length - 2 else 1
    reach = (taps - 1) * dilation
    match pick(*_BLOCKS):
        case "conv":
            across = pick(1, x.shape[3 - net.axis], 2 if padding == SAME else 1)
            relu = pick(Activation.NONE, Activation.RELU)
            return net.conv(
                x, taps, pick(None, 3, 8), padding, 1, dilation, across, activation=relu
            )
        case "strided":
            return net.conv(x, taps, pick(None, 4), padding, pick(2, 2, 3))
        case "pool":
            return net.pool(pick("MaxPool2D", "AveragePool2D"), x, taps, pick(1, 2, 3), padding)
        case "causal":
            return net.conv(
                net.pad(x, reach, pick(0, 0, 2)), taps, pick(None, 4), dilation=dilation
            )
        case "residual":
            return net.add(x, net.conv(x, taps, pick(None, channels), SAME, dilation=dilation))
        case "cropped":
            start = pick(0, reach // 2, reach)
            skip = net.frames(x, np.s_[start : start + length - reach])
            return net.add(net.conv(x, taps, channels, dilation=dilation), skip)
        case "gate":
            both = net.conv(x, taps, 8, padding)
            left, right = g.Split(3, both, num_splits=2)
            gate = g.Logistic(right, quantization=Q(1 / 256, -128) if net.is_int8 else None)
            return g.Mul(left, gate, quantization=left.quantization)
    match pick(
        "dense",
        "thin",
        "repeat",
        "stack",
        "join",
        "transposed",
        "position",
        "mirror",
        "mirror",
        "frame",
        "frame",
    ):
        case "dense":
            if pick(True, False):
                return net.dense(x, 4, keep_num_dims=True)
            return g.reshape(net.dense(x, 4), (*x.shape[:3], 4))
        case "thin":
            return net.frames(x, np.s_[pick(0, 1) :: 2])
        case "repeat":
            size = np.multiply(x.shape[1:3], net.pair(2, 1))
            return g.ResizeNearestNeighbor(x, size)
        case "stack" if length % 2 == 0 and x.shape[3 - net.axis] == 1:
            return g.reshape(x, (1, *net.pair(length // 2, 1), 2 * channels))
        case "join":
            return g.Concatenation(x, net.pool("MaxPool2D", x, 3, 1, SAME), axis=3)
        case "mirror":
            amounts = [(0, 0), *net.pair((pick(0, 1, 3), pick(0, 2)), (0, 0)), (0, 0)]
            return g.MirrorPad(x, amounts, mode=pick(0, 1))
        case "frame" if x.shape[3 - net.axis] == 1:
            starts = np.arange(pick(0, 1), length - 3, pick(1, 2))
            frames = g.Gather(x, np.add.outer(starts, pick([0, 1, 2], [3, 0])), axis=net.axis)
            return g.reshape(
                frames, (1, *net.pair(len(starts), 1), np.prod(frames.shape).item() // len(starts))
            )
        case "position" if not net.is_int8:
            return g.Add(x, signed(*x.shape))
    turned = g.Transpose(x, (0, 3, 1, 2))
    rectified = g.Maximum(
        turned, g.constant(1, x.dtype, x.quantization), quantization=x.quantization
    )
    return g.Transpose(rectified, (0, 2, 3, 1))
