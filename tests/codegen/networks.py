"""Seeded random networks, rich in what a schedule has to get right: windows, branches and state."""

import math
import random

import numpy as np

from circle_rewrite.ir import Activation, DType, Padding, Quantization, Value
from circle_rewrite.ops import GraphBuilder, ShapeError, builtin_op
from tests.support import copy, cut

F32, I8, I16, I32, I64 = DType.FLOAT32, DType.INT8, DType.INT16, DType.INT32, DType.INT64
_MOST_ELEMENTS = 6000
_ACTIVATIONS = [Activation.NONE] * 3 + [Activation.RELU, Activation.RELU6, Activation.RELU_N1_TO_1]


def random_network(seed):
    return copy(Network(seed).random_model())


class Network(GraphBuilder):
    """Builds layers of one type, whose scales keep most results in range."""

    def __init__(self, seed=0, dtype=None):
        super().__init__()
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.dtype = dtype or self.pick(I8, I8, I8, I16, F32)
        self.values, self.subgraphs = [], []

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def scaled(self, reach=None, dtype=None):
        dtype = dtype or self.dtype
        if dtype is F32:
            return None
        zero_point = (
            self.pick(-128, 127, 0, *self.numbers.integers(-60, 60, 7)) if dtype is I8 else 0
        )
        return Quantization.of(
            (reach or self.random.uniform(2, 5)) / 2 ** (dtype.bits - 1), zero_point
        )

    def fed(self, *shape):
        return self.input(shape, self.dtype, self.scaled())

    def stored(self, *shape, quantization=None, dtype=None, spread=1.0):
        real = self.numbers.standard_normal(shape) * spread
        if (dtype := dtype or self.dtype) is F32:
            return self.constant(real)
        quantization = quantization or self.scaled(dtype=dtype)
        return self.constant(quantization.quantize(real, dtype), dtype, quantization)

    def weights(self, *shape, axis=0, per_channel=False):
        spread = (shape[axis] / math.prod(shape)) ** 0.5
        if self.dtype is F32:
            return self.stored(*shape, spread=spread)
        scales = self.numbers.uniform(0.01, 0.02, shape[axis] if per_channel else 1) * spread
        scheme = Quantization.of(scales, axis=axis)
        return self.stored(*shape, quantization=scheme, dtype=I8, spread=spread)

    def bias(self, x, weights, count, dtype=None):
        if self.dtype is F32:
            return self.stored(count)
        scheme = Quantization.of(np.multiply(weights.quantization.scales, x.quantization.scale))
        numbers = scheme.quantize(self.numbers.standard_normal(count) / 2, I32)
        return self.constant(numbers, dtype or (I64 if self.dtype is I16 else I32), scheme)

    def layer(self, spelling, x, shape, **options):
        axis = 3 if spelling == "DepthwiseConv2D" else 0
        weights = self.weights(*shape, axis=axis, per_channel=self.chance(0.7))
        is_narrow = spelling in ("Conv2D", "FullyConnected") and self.chance(0.3)
        bias = self.bias(x, weights, shape[axis], I32 if is_narrow else None)
        options.setdefault("activation", self.pick(*_ACTIVATIONS))
        if spelling == "TransposeConv":
            options["shape"] = options.pop("result")
        return getattr(self, spelling)(
            x=x, filter=weights, bias=bias, quantization=self.scaled(), **options
        )

    def variable(self, shape, dtype, quantization):
        value = Value("", dtype, shape, quantization)
        value.is_variable = True
        return value

    def lstm(self, x, cells, time_major=False):
        batch, depth = x.shape[time_major], x.shape[2]
        hidden = self.variable((batch, cells), self.dtype, self.scaled(1))
        cell = self.variable((batch, cells), F32, None)
        if self.dtype is not F32:
            cell = self.variable(
                cell.shape, I16, Quantization.of(2.0 ** self.pick(-11, -12, -13, -15))
            )
        filters = [self.weights(cells, size) for size in [depth] * 4 + [cells] * 4]
        result = Value("", self.dtype, (*x.shape[:2], cells), hidden.quantization)
        self.opaque(
            builtin_op("UNIDIRECTIONAL_SEQUENCE_LSTM"),
            *[x, *filters, None, None, None, *(self.bias(x, each, cells) for each in filters[:4])],
            *[None, None, hidden, cell, None, None, None, None],
            results=[result],
            activation=Activation.TANH,
            cell_clip=self.pick(0.0, 0.8, 10.0),
            time_major=time_major,
        )
        return result

    def svdf(self, x, units, rank, memory):
        (batch, depth), filters = x.shape, units * rank
        kind = F32 if self.dtype is F32 else self.pick(I8, I16)
        state = self.variable((batch, filters * memory), kind, self.scaled(dtype=kind))
        scheme = None if kind is F32 else Quantization.of(4 / 2 ** (kind.bits - 1))
        times = self.stored(filters, memory, quantization=scheme, dtype=kind, spread=0.3)
        result = Value("", self.dtype, (batch, units), self.scaled())
        operands = x, self.weights(filters, depth), times, self.bias(state, times, units), state
        activation = self.pick(Activation.NONE, Activation.RELU)
        self.opaque(
            builtin_op("SVDF"), *operands, results=[result], rank=rank, activation=activation
        )
        return result

    def remembered(self, x, rows, is_plain=False):
        """The last rows of all calls so far, from a resource variable, in one of several forms."""
        handle = Value("", DType.RESOURCE, ())
        self.opaque(builtin_op("VAR_HANDLE"), results=[handle], shared_name=f"v{len(self.nodes)}")
        old = Value("", x.dtype, (x.shape[0], rows, *x.shape[2:]), x.quantization)
        self.opaque(builtin_op("READ_VARIABLE"), handle, results=[old])
        log = self.Concatenation(old, x, axis=1)
        kept = cut(self, log, np.s_[:], np.s_[-rows:])
        if is_plain:
            self.opaque(builtin_op("ASSIGN_VARIABLE"), handle, kept)
            return log
        if rows > x.shape[1] and self.chance(0.5):
            kept = self.Concatenation(cut(self, old, np.s_[:], np.s_[x.shape[1] :]), x, axis=1)
        if self.chance(0.2):
            self.values.append(self.same_shape(old))
        self.opaque(builtin_op("ASSIGN_VARIABLE"), handle, kept)
        return self.pick(log, log, kept, old)

    def inner(self):
        inner = Network(self.random.getrandbits(30), self.dtype)
        inner.subgraphs = self.subgraphs
        return inner

    def like_input(self, x):
        return self.input(x.shape, x.dtype, x.quantization)

    def same_shape(self, x):
        """Some layers whose result can take the place of x."""
        channels = x.shape[3]
        y = self.layer("Conv2D", x, (channels, 3, self.pick(1, 3), channels), padding=Padding.SAME)
        return self.Add(x, y, quantization=x.quantization)

    def loop(self, x, y, rounds):
        """Each round changes x, and may swap it with y."""
        test, body = self.inner(), self.inner()
        counter, *_ = test.input([], I32), test.like_input(x), test.like_input(y)
        condition = test.graph(test.Less(counter, rounds))
        counter, first, second = body.input([], I32), body.like_input(x), body.like_input(y)
        changed = body.Add(body.same_shape(first), second, quantization=x.quantization)
        is_alike = y.quantization == x.quantization
        carried = [second, changed] if is_alike and self.chance(0.5) else [changed, second]
        graphs = {
            "cond_subgraph": condition,
            "body_subgraph": body.graph(body.Add(counter, 1), *carried),
        }
        self.subgraphs += graphs.values()
        results = [Value("", v.dtype, v.shape, v.quantization) for v in (counter, x, y)]
        self.opaque(builtin_op("WHILE"), self.constant(0), x, y, results=results, **graphs)
        return results[1]

    def branch(self, x):
        graphs = {}
        for name in ("then_subgraph", "else_subgraph"):
            side = self.inner()
            graphs[name] = side.graph(side.same_shape(side.like_input(x)))
        self.subgraphs += graphs.values()
        result = Value("", x.dtype, x.shape, x.quantization)
        self.opaque(builtin_op("IF"), self.input([1], DType.BOOL), x, results=[result], **graphs)
        return result

    def random_model(self):
        long, short = self.random.randint(5, 24), self.random.randint(2, 12)
        height, width = self.pick(*[(long, short)] * 3, (long * 3, 1), (1, long * 3))
        self.values = [self.fed(self.pick(1, 1, 1, 2), height, width, self.pick(1, 2, 3, 4, 8, 9))]
        steps = [
            *[self.convolution] * 5, *[self.residual] * 2, self.pool, self.resize, self.join,
            self.pad, self.crop, self.function, self.function, self.gate, self.upsample,
            self.shuffle, self.dense, self.reduce, self.recurrent, self.flow,
        ]  # fmt: skip
        while len(self.values) < 2:
            for _ in range(self.random.randint(2, 12)):
                self.step(self.pick(*steps))
        read = {value for node in self.nodes for value in node.operands}
        outputs = [value for value in self.values[1:] if value not in read or self.chance(0.05)]
        return self.model(*outputs, subgraphs=self.subgraphs)

    def step(self, make):
        x = self.values[-1] if self.chance(0.8) else self.pick(*self.values)
        lists = self.nodes, self.subgraphs, self.inputs, self.values
        counts = [len(each) for each in lists]
        try:
            y = make(x)
        except ShapeError:
            y = None
        if y and min(y.shape) > 0 and math.prod(y.shape) <= _MOST_ELEMENTS:
            self.values.append(y)
        else:
            for each, count in zip(lists, counts, strict=True):
                del each[count:]

    def window(self, x):
        return [self.pick(1, 2, 3, 3, 5) if size > 1 else 1 for size in x.shape[1:3]]

    def strides(self):
        return {"stride_h": self.pick(1, 1, 1, 2, 3), "stride_w": self.pick(1, 1, 1, 2, 3)}

    def convolution(self, x):
        options = {"padding": self.pick(*Padding), **self.strides()}
        if self.chance(0.2):
            options.update(dilation_h_factor=self.pick(1, 2, 3), dilation_w_factor=self.pick(1, 2))
        window, channels = self.pick(self.window(x), self.window(x), [1, 1]), x.shape[3]
        x = self.pad(x) if self.chance(0.25) else x
        if self.chance(0.35):
            shape = 1, *window, x.shape[3] * self.pick(1, 1, 1, 2, 3)
            return self.layer("DepthwiseConv2D", x, shape, **options)
        groups = 2 if channels % 2 == 0 and x.shape[3] == channels and self.chance(0.15) else 1
        shape = self.random.randint(1, 10) * groups, *window, x.shape[3] // groups
        return self.layer("Conv2D", x, shape, **options)

    def upsample(self, x):
        window, strides, padding = self.window(x), self.strides(), self.pick(*Padding)
        sizes = [
            size * stride - self.random.randrange(stride)
            if padding == Padding.SAME
            else (size - 1) * stride + taps
            for size, stride, taps in zip(x.shape[1:3], strides.values(), window, strict=True)
        ]
        count = self.random.randint(1, 5)
        options = {"result": [x.shape[0], *sizes, count], "padding": padding, **strides}
        return self.layer("TransposeConv", x, (count, *window, x.shape[3]), **options)

    def peer(self, x):
        return self.pick(*(value for value in self.values if value.shape == x.shape))

    def residual(self, x):
        y = self.same_shape(x) if self.chance(0.6) else self.peer(x)
        if self.chance(0.2):
            y = self.stored(*(size if self.chance(0.5) else 1 for size in x.shape))
        operator = self.pick(self.Add, self.Add, self.Sub, self.Mul)
        return operator(x, y, quantization=self.scaled(), activation=self.pick(*_ACTIVATIONS))

    def gate(self, x):
        means = self.Mean(
            x, self.pick([1, 2], [2], [3]), keep_dims=True, quantization=self.scaled()
        )
        return self.Mul(x, self.function(means), quantization=self.scaled())

    def function(self, x):
        unit = {F32: None, I8: Quantization.of(1 / 256, -128), I16: Quantization.of(2**-15)}
        forms = [
            lambda: self.Relu(x, quantization=self.scaled()),
            lambda: self.Relu6(x, quantization=x.quantization),
            lambda: self.Abs(x, quantization=self.scaled()),
            lambda: self.LeakyRelu(x, alpha=0.2, quantization=self.scaled()),
            lambda: self.Softmax(x, beta=self.pick(1.0, 0.3), quantization=unit[x.dtype]),
            lambda: self.Logistic(x, quantization=unit[x.dtype]),
            lambda: self.Mul(
                x, self.Logistic(x, quantization=unit[x.dtype]), quantization=self.scaled()
            ),
            lambda: self.Mul(x, self.stored(1), quantization=self.scaled()),
        ]
        if x.dtype is not I16:
            forms.append(lambda: self.PRelu(x, self.stored(x.shape[3]), quantization=self.scaled()))
        if x.dtype is not F32:
            forms.append(lambda: self.Quantize(x, dtype=x.dtype, quantization=self.scaled()))
            forms.append(
                lambda: self.Quantize(
                    self.Neg(self.Dequantize(x)), dtype=x.dtype, quantization=self.scaled()
                )
            )
        return self.pick(*forms)()

    def pool(self, x):
        height, width = x.shape[1:3] if self.chance(0.2) else self.window(x)
        return self.pick(self.MaxPool2D, self.AveragePool2D)(
            x, filter_height=height, filter_width=width, padding=self.pick(*Padding),
            activation=self.pick(*_ACTIVATIONS), quantization=x.quantization, **self.strides(),
        )  # fmt: skip

    def resize(self, x):
        sizes = [
            self.pick(size * 2, size * 2, size // 2 + 1, size + 3, size) for size in x.shape[1:3]
        ]
        options = self.pick({}, {"align_corners": True}, {"half_pixel_centers": True})
        is_smooth = x.dtype is not I16 and self.chance(0.5)
        operator = self.ResizeBilinear if is_smooth else self.ResizeNearestNeighbor
        return operator(x, sizes, quantization=x.quantization, **options)

    def join(self, x):
        return self.Concatenation(
            *self.pick([x, self.same_shape(x)], [x, x, x]), axis=self.pick(3, 3, 1, 2)
        )

    def pad(self, x):
        amounts = [
            [self.pick(0, 1, 1, 2) if size > 1 else 0 for _ in "ab"] for size in x.shape[1:3]
        ]
        if x.dtype is not I16 and min(x.shape[1:3]) > 2 and self.chance(0.2):
            return self.MirrorPad(x, [[0, 0], *amounts, [0, 0]], mode=self.pick(0, 1))
        return self.Pad(x, [[0, 0], *amounts, [0, self.pick(0, 0, 0, 0, 2)]])

    def crop(self, x):
        def part(size):
            return self.pick(
                np.s_[:],
                np.s_[:],
                np.s_[size // 3 :],
                np.s_[: size // 2 + 1],
                np.s_[::2],
                np.s_[::-1],
            )

        return cut(self, x, np.s_[:], *map(part, x.shape[1:]))

    def shuffle(self, x):
        if x.dtype is not I16 and self.chance(0.5):
            return self.pick(self.DepthToSpace, self.SpaceToDepth)(x, block_size=2)
        if x.shape[3] % 2:
            return self.Transpose(x, self.pick([0, 2, 1, 3], [0, 1, 3, 2], [0, 3, 1, 2]))
        halves = self.Reshape(x, [*x.shape[:3], 2, -1])
        return self.Reshape(self.Transpose(halves, [0, 1, 2, 4, 3]), x.shape)

    def dense(self, x):
        units = self.random.randint(1, 12)
        if self.chance(0.6):
            return self.layer("FullyConnected", x, (units, x.shape[3]), keep_num_dims=True)
        y = self.layer("FullyConnected", x, (units * 2, math.prod(x.shape[1:])))
        return self.Reshape(y, [x.shape[0], units, 2, 1])

    def reduce(self, x):
        axes = self.random.sample(range(4), self.pick(1, 2, 2))
        if x.dtype is not I16 and self.chance(0.3):
            return self.ReduceMax(x, axes, keep_dims=True, quantization=x.quantization)
        return self.pick(self.Mean, self.Sum)(x, axes, keep_dims=True, quantization=self.scaled())

    def recurrent(self, x):
        batch, height = x.shape[:2]
        if self.chance(0.4):
            return self.remembered(x, self.pick(2, height + 1, height + 3, 3 * height))
        if x.dtype is not I16 and self.chance(0.4):
            y = self.svdf(
                self.Reshape(x, [batch * height, -1]), 5, self.pick(1, 2), self.pick(1, 4)
            )
        else:
            y = self.lstm(self.Reshape(x, [batch, height, -1]), self.pick(3, 8), self.chance(0.3))
        return self.Reshape(y, [batch, height, 1, -1])

    def flow(self, x):
        return (
            self.branch(x) if self.chance(0.4) else self.loop(x, self.peer(x), self.pick(0, 1, 3))
        )
