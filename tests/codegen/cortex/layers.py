"""Models of many independent layers, with odd sizes and extreme numbers."""

import math

import numpy as np

from circle_rewrite.ir import Activation, Padding, Quantization
from circle_rewrite.ops import ShapeError
from tests.codegen.networks import F32, I8, I16, I32, I64, Network
from tests.support import copy

_MOST_ELEMENTS, _MOST_MACS = 20_000, 600_000


def odd_layers(kind, seed, count, builder=None):
    network = (builder or OddLayers)(seed, I16 if kind == "int16" else I8)
    outputs = []
    while len(outputs) < count:
        known = len(network.nodes), len(network.inputs)
        try:
            result = getattr(network, f"odd_{kind}")()
        except ShapeError:
            result = None
        if result and min(result.shape) > 0:
            outputs.append(result)
        else:
            del network.nodes[known[0] :], network.inputs[known[1] :]
    return copy(network.model(*outputs))


def odd_calls(ports, seed):
    """Noise, the two extremes mixed, and small numbers."""
    rng = np.random.default_rng(seed)
    draws = [
        lambda shape: rng.integers(-128, 128, shape),
        lambda shape: rng.choice([-128, 127], shape, p=rng.permutation([0.1, 0.9])),
        lambda shape: rng.integers(-3, 4, shape),
        lambda shape: rng.integers(-128, -100, shape),
    ]
    return [[_stored(draw(shape), dtype) for dtype, shape in ports] for draw in draws]


def _stored(numbers, dtype):
    if dtype is I16:
        return (numbers * 257 + 128).astype(np.int16)
    return (numbers / 4 if dtype is F32 else numbers).astype(dtype.numpy)


class OddLayers(Network):
    def size(self, *large):
        return self.pick(self.random.randint(1, 5), self.random.randint(1, 20), *large)

    def scaled(self, reach=None, dtype=None):
        """Powers of two make ties in rounding."""
        scale = self.pick(2.0 ** self.random.randint(-6, -4), self.random.uniform(0.01, 0.1))
        if reach:
            scale = reach / 128
        if I16 in (dtype, self.dtype):
            return Quantization.of(scale / 256)
        return Quantization.of(
            scale, self.pick(-128, -128, 127, 0, *self.numbers.integers(-128, 128, 2))
        )

    def activation(self):
        return self.pick(Activation.NONE, Activation.NONE, Activation.RELU, Activation.RELU6)

    def maybe_table(self, x):
        return self.LeakyRelu(x, alpha=0.3, quantization=self.scaled()) if self.chance(0.2) else x

    def filter_numbers(self, shape):
        return self.pick(
            *[self.numbers.normal(0, 40, shape).clip(-127, 127)] * 3,
            self.numbers.integers(-128, 128, shape),
            self.numbers.choice([-127, 127], shape),
            self.numbers.integers(-2, 3, shape),
            np.full(shape, self.pick(-128, 127)),
        )

    def filtered(self, spelling, x, shape, **options):
        axis = 3 if spelling == "DepthwiseConv2D" else 0
        count, result = shape[axis], self.scaled()
        if (
            math.prod(x.shape) > _MOST_ELEMENTS
            or math.prod(x.shape[1:-1]) * math.prod(shape) > _MOST_MACS
        ):
            return None
        weights = self.filter_numbers(shape).astype(int)
        usual = 1 / (weights.std() + 1) / (weights.size / count) ** 0.5
        factors = usual * 2 ** self.numbers.uniform(-1.5, 1, count)
        bias = self.numbers.normal(0, 30, count) / factors
        if self.chance(0.25):
            factors = 2 ** np.round(np.log2(factors))
        if self.chance(0.25):
            odd = self.numbers.random(count) < 0.3
            factors[odd] = self.numbers.choice([1e-12, 3e-8, 2e-6, 0.3, 0.7, 1, 3.3], odd.sum())
            bias[odd] = (self.numbers.normal(0, 60, count) / factors)[odd].clip(-(2**30), 2**30)
        scales = factors * result.scale / x.quantization.scale
        weights = self.constant(weights, I8, Quantization.of(scales, axis=axis))
        is_wide = self.dtype is I16 and (axis or self.chance(0.7))
        bias = self.constant(
            bias.astype(int),
            I64 if is_wide else I32,
            Quantization.of(scales * x.quantization.scale),
        )
        layer = getattr(self, spelling)
        options["activation"] = self.activation()
        return self.maybe_table(
            layer(x=x, filter=weights, bias=bias, quantization=result, **options)
        )

    def geometry(self):
        """The window, the image, and the options."""
        window = self.pick(
            [3, 3],
            [3, 3],
            [1, 1],
            [self.size(), 1],
            [1, self.size()],
            *[[self.random.randint(1, 7) for _ in "hw"]] * 2,
        )
        dilation = [self.pick(1, 1, 1, 1, 2, 3) for _ in "hw"]
        options = {"dilation_h_factor": dilation[0], "dilation_w_factor": dilation[1]}
        spans = [(taps - 1) * step for taps, step in zip(window, dilation, strict=True)]
        image = spans[0] + self.pick(1, 2, 3), spans[1] + self.size(self.random.randint(20, 70))
        return window, image, {"padding": self.pick(*Padding), **self.strides(), **options}

    def odd_convolution(self):
        (window, image, options), groups = self.geometry(), self.pick(*[1] * 7, 2, 3)
        depth, count = self.size(1, 3, 16, self.random.randint(20, 300)), self.size(8, 70)
        x = self.fed(1, *image, depth * groups)
        return self.filtered("Conv2D", x, (count * groups, *window, depth), **options)

    def odd_dense(self):
        depth = self.size(*self.numbers.integers(20, 200, 2), self.random.randint(200, 2500))
        x = self.fed(self.pick(1, 1, 1, 2, 3, 7), int(depth))
        return self.filtered("FullyConnected", x, (self.size(8, 24, 69, 200), int(depth)))

    def odd_depthwise(self):
        window, image, options = self.geometry()
        channels = self.size(8, 16, self.random.randint(17, 70), self.pick(130, 256, 301))
        shape = 1, *window, channels * self.pick(*[1] * 9, 2)
        return self.filtered("DepthwiseConv2D", self.fed(1, *image, channels), shape, **options)

    def odd_elementwise(self):
        shape = [self.pick(1, 2), self.pick(1, 2, 3), self.size(), self.size(64, 99)]

        def combined(x, make):
            y = make(*(size if self.chance(0.7) else 1 for size in shape))
            operator = self.pick(self.Add, self.Add, self.Sub, self.Mul)
            result = self.pick(self.scaled(), self.scaled(), self.scaled(self.pick(0.1, 60)))
            operands = self.pick((x, y), (y, x))
            return self.maybe_table(
                operator(*operands, quantization=result, activation=self.activation())
            )

        if self.chance(0.15):
            return self.Quantize(
                self.input(shape, F32), dtype=I8, quantization=self.scaled(self.pick(64, 25.6, 9.7))
            )
        if self.chance(0.1):
            return self.Abs(self.fed(*shape), quantization=self.scaled())
        if self.chance(0.15):
            x, others = self.fed(*shape), [size if self.chance(0.7) else 1 for size in shape]
            y = self.input(others, I8, x.quantization)
            return self.pick(self.Maximum, self.Minimum)(x, y, quantization=x.quantization)
        if self.chance(0.15):
            slopes = self.stored(shape[-1])
            return self.PRelu(self.fed(*shape), slopes, quantization=self.scaled())
        if self.chance(0.3):
            return combined(combined(self.fed(*shape), self.stored), self.stored)
        return combined(self.fed(*shape), self.fed)

    def odd_fold(self):
        x = self.fed(self.pick(1, 2), self.size(), self.size(), self.size(16, 40))
        return self.maybe_table(self.pick(self.pool, self.pool, self.reduce)(x))

    def odd_int16(self):
        return self.pick(self.odd_convolution, self.odd_dense, self.odd_depthwise)()

    def odd_move(self):
        x = self.fed(1, self.size(), self.size(40), self.size(33))
        return self.pick(self.shuffle, self.crop, self.pad)(x)

    def odd_anything(self):
        """Each kind in turn."""
        kinds = "convolution", "depthwise", "elementwise", "fold", "dense", "recurrent", "move"
        return getattr(self, f"odd_{kinds[len(self.inputs) % len(kinds)]}")()

    def odd_recurrent(self):
        if self.chance(0.5):
            return self.svdf(
                self.fed(self.pick(1, 2), self.size(40)),
                self.size(),
                self.pick(1, 2),
                self.size(32),
            )
        return self.lstm(self.fed(self.pick(1, 2), 3, self.size(40)), self.size(4, 8, 16))
