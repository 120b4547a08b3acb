"""Seeded random graphs, rich in what rules look for.

Dimensions are mostly of one size, so that a wrong axis gives wrong numbers and not an error.
"""

import random

import numpy as np

from circle_rewrite.ir import Activation, Padding
from circle_rewrite.ops import ShapeError
from tests.support import GraphBuilder, copy, half
from tests.support.quantizing import to_int8
from tests.support.variants import dynamic_batch

_MOST_ELEMENTS = 4000
_ACTIVATIONS = [Activation.NONE] * 6 + [Activation.RELU, Activation.RELU6, Activation.RELU_N1_TO_1]


def random_model(seed):
    generator = _Generator(seed)
    model = copy(generator.model())
    if generator.flavour == "int8":
        to_int8(model)
    elif generator.flavour == "dynamic":
        dynamic_batch(model)
    return copy(model)


class _Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.g = GraphBuilder()
        self.size = self.pick(2, 3, 4, 4)
        self.flavour = self.pick("float", "float", "float", "float16", "int8", "int8", "dynamic")
        self.values, self.constants = [], []

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def model(self):
        rank = self.pick(2, 3, 4, 4, 4, 4, 5)
        shape = [1 if self.chance(0.4 if axis == 0 else 0.1) else self.size for axis in range(rank)]
        self.values = [self.g.input(shape) for _ in range(self.pick(1, 1, 2))]
        themes = [
            self.arithmetic,
            self.unary,
            self.transpose,
            self.reshape,
            self.linear,
            self.pool,
            self.pad,
            self.slice,
            self.join,
            self.split,
            self.reduce,
            self.spelled,
            self.matmul,
            self.sandwich,
            self.repeat,
        ]
        # A few themes a graph make long chains of related operators likely.
        steps = [
            *self.random.sample(themes, 4),
            self.arithmetic,
            self.pick(self.transpose, self.linear),
        ]
        for _ in range(self.random.randint(3, 14)):
            self.step(self.pick(*steps))
        if not self.g.nodes:
            self.values.append(self.g.Tanh(self.values[0]))
        read = {value for node in self.g.nodes for value in node.operands}
        computed = [value for value in self.values if value.producer]
        return self.g.model(*(v for v in computed if v not in read or self.chance(0.06)))

    def step(self, make):
        x = self.values[-1] if self.chance(0.75) else self.pick(*self.values)
        count, known = len(self.g.nodes), len(self.constants)
        try:
            y = make(x)
        except ShapeError:
            y = None
        results = y if isinstance(y, list) else [y]
        if all(
            r and r is not x and 0 < r.rank <= 5 and 0 < np.prod(r.shape) <= _MOST_ELEMENTS
            for r in results
        ):
            self.values += results
        else:
            del self.g.nodes[count:], self.constants[known:]

    def constant(self, *shape, scale=1.0):
        if (same := [c for c in self.constants if c.shape == shape]) and self.chance(0.2):
            return self.pick(*same)
        numbers = (
            self.numbers.uniform(0.3, 1.5, shape) * self.numbers.choice([-1, 1], shape) * scale
        )
        self.constants.append(
            half(self.g, numbers) if self.flavour == "float16" else self.g.constant(numbers)
        )
        return self.constants[-1]

    def operand_for(self, x):
        if self.chance(0.15):
            return self.g.constant(
                np.full(self.pick((), (1,), x.shape[-1:]), self.pick(0.0, 1.0, -1.0, 0.5, 6.0))
            )
        shape = [
            size if self.chance(0.4) else 1 for size in x.shape[self.random.randrange(x.rank) :]
        ]
        return self.constant(*self.pick((), x.shape[-1:], x.shape[-1:], shape, shape, [1, *shape]))

    def peer(self, x):
        return self.pick(*(value for value in self.values if value.shape == x.shape), x)

    def axis(self, x, extra=0):
        return self.random.randrange(-x.rank - extra, x.rank + extra)

    def activation(self):
        return self.pick(*_ACTIVATIONS)

    def arithmetic(self, x):
        g, y = self.g, self.peer(x) if self.chance(0.3) else self.operand_for(x)
        x, y = (y, x) if self.chance(0.3) else (x, y)
        if self.chance(0.2):
            return self.pick(g.Maximum, g.Minimum)(x, y)
        if self.chance(0.1) and y in self.constants and self.flavour != "int8":
            return g.Div(x, y, activation=self.activation())
        return self.pick(g.Add, g.Add, g.Mul, g.Mul, g.Sub)(x, y, activation=self.activation())

    def unary(self, x):
        g = self.g
        choices = [
            g.Relu,
            g.Relu,
            g.Relu6,
            g.ReluN1To1,
            g.Abs,
            g.Tanh,
            g.Logistic,
            g.HardSwish,
            g.Softmax,
            lambda x: g.LeakyRelu(x, alpha=0.25),
        ]
        if self.flavour != "int8":
            choices += [
                g.Neg,
                g.Neg,
                lambda x: g.PRelu(x, self.constant(x.shape[-1])) if x.rank < 5 else None,
            ]
        return self.pick(*choices)(x)

    def transpose(self, x):
        usual = [[0, 3, 1, 2], [0, 2, 3, 1]] if x.rank == 4 else []
        return self.g.Transpose(x, self.pick(*usual, self.random.sample(range(x.rank), x.rank)))

    def sandwich(self, x):
        perm = self.random.sample(range(x.rank), x.rank)
        inner = self.g.Transpose(x, perm)
        for _ in range(self.pick(1, 2, 3)):
            make = self.pick(
                self.arithmetic,
                self.unary,
                self.pad,
                self.slice,
                self.join,
                self.reduce,
                self.repeat,
            )
            inner = make(inner) or inner
            if not inner.rank:
                return None
        return (
            self.g.Transpose(inner, np.argsort(perm))
            if inner.rank == x.rank
            else self.transpose(inner)
        )

    def reshape(self, x):
        g, shape, at = self.g, list(x.shape), self.random.randrange(x.rank)
        kind = self.pick("merge", "merge", "split", "expand", "squeeze", "shuffle")
        if kind == "expand":
            return g.ExpandDims(x, self.axis(x, 1))
        if kind == "squeeze" and 1 in shape:
            return g.Squeeze(x, squeeze_dims=(shape.index(1),))
        if kind == "merge":
            shape[at : at + 2] = [int(np.prod(shape[at : at + 2]))]
        elif kind == "split" and (factors := [f for f in (2, 3, 4) if shape[at] % f == 0]):
            factor = self.pick(*factors)
            shape[at : at + 1] = [factor, shape[at] // factor]
        else:
            self.random.shuffle(shape)
        return g.Reshape(
            x, [-1, *shape[1:]] if self.flavour == "dynamic" or self.chance(0.2) else shape
        )

    def linear(self, x):
        g, depth, units = self.g, x.shape[-1], self.pick(self.size, self.size, x.shape[-1])
        kind = (
            self.pick("conv", "conv", "depthwise", "transposed", "dense")
            if x.rank == 4
            else "dense"
        )
        if kind == "dense":
            bias = self.constant(units) if self.chance(0.7) else None
            weights = self.constant(units, depth, scale=depth**-0.5)
            return g.FullyConnected(
                x, weights, bias, keep_num_dims=self.chance(0.6), activation=self.activation()
            )
        window, stride = (self.pick(1, 2, 3, 3), self.pick(1, 3, 3)), self.pick(1, 1, 2)
        options = {
            "padding": self.pick(*Padding),
            "stride_h": stride,
            "stride_w": stride,
            "activation": self.activation(),
        }
        if self.chance(0.3):
            x = g.Pad(
                x, [[0, 0], *([self.pick((w - 1) // 2, w // 2), w // 2] for w in window), [0, 0]]
            )
            options["padding"] = Padding.VALID
        if kind == "depthwise":
            units = depth * self.pick(1, 1, 2)
            return g.DepthwiseConv2D(
                x, self.constant(1, *window, units, scale=0.5), self.constant(units), **options
            )
        weights = self.constant(units, *window, depth, scale=(depth * np.prod(window)) ** -0.5)
        if kind == "conv":
            return g.Conv2D(x, weights, self.constant(units), **options)
        is_same = options["padding"] == Padding.SAME
        sizes = [
            n * stride if is_same else (n - 1) * stride + w
            for n, w in zip(x.shape[1:3], window, strict=True)
        ]
        bias = self.constant(units) if self.chance(0.5) else None
        return g.TransposeConv([x.shape[0], *sizes, units], weights, x, bias, **options)

    def matmul(self, x):
        if x.rank < 2:
            return None
        y = self.peer(x) if self.chance(0.5) else self.constant(x.shape[-1], x.shape[-1], scale=0.5)
        return self.g.BatchMatmul(x, y, adj_x=self.chance(0.2), adj_y=self.chance(0.4))

    def pool(self, x):
        window, stride = self.pick(1, 2, 3), self.pick(1, 2)
        return self.pick(self.g.MaxPool2D, self.g.AveragePool2D)(
            x, filter_height=window, filter_width=window, stride_h=stride, stride_w=stride,
            padding=self.pick(*Padding), activation=self.activation(),
        )  # fmt: skip

    def pad(self, x):
        amounts = [
            [self.pick(0, 0, 1), self.pick(0, 0, 1)] if size > 1 else [0, 0] for size in x.shape
        ]
        if self.chance(0.2):
            return self.g.MirrorPad(x, amounts, mode=self.pick(0, 1))
        return (
            self.g.PadV2(x, amounts, self.pick(0.0, -1.0))
            if self.chance(0.2)
            else self.g.Pad(x, amounts)
        )

    def slice(self, x):
        begin = [self.random.randrange(size) if self.chance(0.3) else 0 for size in x.shape]
        end = [
            self.random.randint(b + 1, n) if self.chance(0.3) else n
            for b, n in zip(begin, x.shape, strict=True)
        ]
        if self.chance(0.2):
            axis = self.axis(x)
            count = x.shape[axis]
            indices = self.pick(
                0,
                list(range(count)),
                list(range(count // 2, count)),
                self.random.choices(range(count), k=count),
            )
            return self.g.Gather(x, indices, axis=axis)
        if self.chance(0.4):
            return self.g.Slice(
                x, begin, [self.pick(e - b, -1) for b, e in zip(begin, end, strict=True)]
            )
        strides = [self.pick(1, 1, 1, 1, 2, -1) for _ in x.shape]
        backward = sum(1 << axis for axis, stride in enumerate(strides) if stride < 0)
        masks = {
            name: backward | self.random.getrandbits(x.rank) for name in ("begin_mask", "end_mask")
        }
        shrink = (1 << self.random.randrange(x.rank)) & ~backward if self.chance(0.25) else 0
        strides = [1 if shrink >> axis & 1 else stride for axis, stride in enumerate(strides)]
        return self.g.StridedSlice(x, begin, end, strides, shrink_axis_mask=shrink, **masks)

    def join(self, x):
        # Quantized, these kernels need one scale, which only parts of one tensor have.
        others = [
            x if self.flavour == "int8" else self.peer(x) for _ in range(self.pick(0, 1, 1, 2))
        ]
        if self.chance(0.3):
            return self.g.Pack(*others, x, axis=self.axis(x, 1))
        return self.g.Concatenation(*others, x, axis=self.axis(x))

    def split(self, x):
        g, axis = self.g, self.axis(x)
        size = x.shape[axis]
        if size > 6:
            return None
        ways = [
            lambda: g.Unpack(x, axis=axis),
            lambda: g.Split(axis, x, num_splits=self.pick(1, 2, size)),
        ]
        parts = self.pick(*ways, *([lambda: g.SplitV(x, [1, -1], axis)] if size > 1 else []))()
        if self.chance(0.5) or not parts[0].rank:
            return parts
        if self.chance(0.4):
            self.random.shuffle(parts)
        return self.pick(g.Concatenation, g.Pack)(*parts, axis=self.pick(axis, self.axis(parts[0])))

    def repeat(self, x):
        if self.chance(0.5):
            return self.g.Tile(x, [self.pick(1, 1, 2) for _ in x.shape])
        if self.chance(0.5) or self.flavour == "dynamic":
            return self.g.ReverseV2(x, [self.axis(x)])
        return self.g.BroadcastTo(
            x, [self.size if size == 1 and self.chance(0.5) else size for size in x.shape]
        )

    def reduce(self, x):
        g, axes = self.g, [self.axis(x) for _ in range(self.pick(1, 1, 2))]
        return self.pick(g.Mean, g.Mean, g.Sum, g.ReduceMax)(x, axes, keep_dims=self.chance(0.6))

    def spelled(self, x):
        g, axis = self.g, self.pick(-1, -1, self.axis(x))

        def softmax():
            shifted = g.Exp(g.Sub(x, g.ReduceMax(x, [axis], keep_dims=True)))
            return g.Div(shifted, g.Sum(shifted, [axis], keep_dims=True))

        def norm():
            mean = g.Mean(x, [axis], keep_dims=True)
            variance = g.Mean(g.SquaredDifference(x, mean), [axis], keep_dims=True)
            scale = g.Rsqrt(g.Add(variance, 0.5))
            if self.chance(0.5):
                return g.Mul(g.Sub(x, mean), scale)
            scale = g.Mul(scale, self.operand_for(x))
            return g.Add(g.Mul(x, scale), g.Sub(self.operand_for(x), g.Mul(mean, scale)))

        forms = [
            lambda: g.Add(g.Relu(x), g.Mul(self.operand_for(x), g.Sub(x, g.Abs(x)))),
            lambda: g.Mul(g.Mul(x, g.Add(x, 3.0, activation=Activation.RELU6)), 1 / 6),
            lambda: g.Maximum(x, g.Mul(x, self.pick(0.2, 1.5, -0.5))),
            lambda: g.Minimum(g.Maximum(x, self.pick(0.0, -1.0)), self.pick(6.0, 1.0)),
            lambda: g.Mul(g.Sum(x, [axis], keep_dims=True), 1 / self.size),
            lambda: g.Mul(difference := g.Sub(x, self.peer(x)), difference),
        ]
        if self.flavour != "int8":
            forms += [
                softmax,
                norm,
                lambda: g.Add(g.Relu(x), g.Mul(self.operand_for(x), g.Relu(g.Neg(x)))),
            ]
        return self.pick(*forms)()
