"""Single operators of random sizes and options, to fit costs to. No real model is among them."""

import math
import random
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from circle_rewrite.analysis.memory.sizes import elements
from circle_rewrite.compression.encodings import as_int4
from circle_rewrite.formats import from_bytes, to_bytes
from circle_rewrite.ir import Activation, DType, Model, Padding, Quantization, Value
from circle_rewrite.ops import ShapeError, builtin_op, mac_count
from circle_rewrite.passes.shared.channels import bias_for
from tests.support import GraphBuilder, signed
from tests.targets.cases import F32, I8, I16, I32, I64, Case

CHANNELS = (
    1, 2, 3, 4, 6, 8, 8, 10, 12, 16, 16, 20, 24, 32, 32, 33, 40, 48, 64, 72, 96, 128, 160, 256,
)  # fmt: skip
WINDOWS = (
    *[(1, 1)] * 3, *[(3, 3)] * 4, (5, 5), (2, 2), (1, 3), (1, 5), (3, 1), (5, 1), (4, 4), (7, 7),
    (10, 4),
)  # fmt: skip
UNARY = "Abs Neg Square Exp Sin Cos Floor Ceil Round Relu Relu6 Elu HardSwish Gelu ZerosLike"
BINARY = "Add Sub Mul Div Maximum Minimum SquaredDifference FloorDiv FloorMod Pow Less Equal"


class Sample(Case):
    def __init__(self, dtype: DType, seed: str, largest: int) -> None:
        super().__init__(dtype)
        self.random, self.largest = random.Random(seed), largest
        self.pick = self.random.choice

    def image(self, batch: bool = False) -> list[int]:
        channels = self.pick(CHANNELS)
        pixels = max(self.largest / channels * self.random.random() ** 3, 1)
        height = self.pick([1, round(pixels), *[round(pixels**0.5)] * 4])
        count = self.pick([1] * 9 + [2]) if batch else 1
        return [count, height, max(round(pixels / height), 1), channels]

    def tensor(self) -> list[int]:
        _, height, width, channels = shape = self.image()
        others = [1, channels, height, width], [height, width, channels], [height * width, channels]
        return self.pick([shape, shape, *others])

    def window(self, dilates: bool = False) -> dict[str, int]:
        stride = self.pick([1, 1, 1, 2])
        options = {"stride_h": stride, "stride_w": stride, "padding": self.pick(list(Padding))}
        if dilates and stride == 1 and self.random.random() < 0.15:
            options |= {
                "dilation_h_factor": self.pick([2, 4]),
                "dilation_w_factor": self.pick([1, 2]),
            }
        return options

    def plain(self, name: str, *operands: object, reach: float = 5, **options: object) -> Value:
        result = getattr(self, name)(*operands, **options)
        if result.dtype is self.dtype:
            result.quantization = self.scaled(reach)
        return result


def convolution(g: Sample) -> Value:
    shape, (height, width) = g.image(batch=True), g.pick(WINDOWS)
    if g.random.random() < 0.1:
        shape[1:3], height, width = (1, shape[1] * shape[2]), 1, g.pick([2, 3, 5, 9])
    depth = shape[3] // g.pick([1] * 15 + [n for n in (2, 4) if shape[3] % n == 0])
    kernel = g.pick(CHANNELS) * (shape[3] // depth), height, width, depth
    return g.weighted("Conv2D", g.x(*shape), kernel, channels=True, **g.window(height * width > 1))


def depthwise(g: Sample) -> Value:
    shape = g.image(batch=True)
    kernel = 1, *g.pick(WINDOWS), shape[3] * g.pick([1] * (8 * (shape[3] > 3)) + [1, 2, 8])
    return g.weighted(
        "DepthwiseConv2D", g.x(*shape), kernel, axis=3, channels=True, **g.window(True)
    )


def transpose_conv(g: Sample) -> Value:
    (_, height, width, depth), channels = (shape := g.image()), g.pick(CHANNELS[:17])
    rows, columns = g.pick([(1, 1), (2, 2), (2, 2), (1, 2)])
    kernel = channels, *g.pick([(3, 3), (2, 2), (4, 4), (rows, 5)]), depth
    result = {"shape": [1, height * rows, width * columns, channels]}
    return g.weighted(
        "TransposeConv",
        g.x(*shape),
        kernel,
        channels=True,
        operands=result,
        stride_h=rows,
        stride_w=columns,
    )


def fully_connected(g: Sample) -> Value:
    depth, rows = (
        g.pick(CHANNELS) * g.pick([1, 1, 5]),
        g.pick([[1], [1], [7], [64], [1, 9], [1, 50]]),
    )
    per_channel = g.dtype is I8 and g.pick([True, False])
    return g.weighted(
        "FullyConnected",
        g.x(*rows, depth),
        (g.pick(CHANNELS), depth),
        channels=per_channel,
        keep_num_dims=True,
    )


def with_int4(build: Callable[[Sample], Value], g: Sample) -> Value:
    if g.dtype is not I8:
        raise ShapeError("only int8 layers take int4 filters")
    layer = (result := build(g)).producer
    scales = layer.filter.quantization
    if layer.kind == "FULLY_CONNECTED":
        scales = Quantization.of(scales.scales[0])
    weights = as_int4(Value.constant(layer.filter.array >> 4, scales))
    layer.inputs[1:] = weights, bias_for(layer.x, weights, layer.bias.array)
    return result


def batch_matmul(g: Sample) -> Value:
    batch, (rows, depth, columns) = g.pick([1, 4]), g.random.choices(CHANNELS, k=3)
    adj_y = g.pick([True, False])
    y = g.x(batch, columns, depth) if adj_y else g.x(batch, depth, columns)
    return g.plain("BatchMatmul", g.x(batch, rows, depth), y, adj_y=adj_y, reach=60)


def pool(name: str, g: Sample) -> Value:
    shape = g.image()
    height, width = g.pick([(2, 2), (3, 3), (5, 5), (1, 2), shape[1:3]])
    options = g.window() if height * width <= 25 else {"padding": Padding.VALID}
    return g.plain(name, g.x(*shape), filter_height=height, filter_width=width, reach=4, **options)


def binary(name: str, broadcasts: bool, g: Sample) -> Value:
    shape = g.tensor()
    other = g.pick([[1], shape[-1:], [*shape[:-1], 1]]) if broadcasts else shape
    x, y = g.x(*shape, positive=name == "Pow"), g.x(*other, positive=name not in ("Add", "Mul"))
    return g.plain(name, x, y, reach=4 if name.endswith("mum") else 9)


def reduction(name: str, g: Sample) -> Value:
    shape = g.tensor()
    axes = g.pick([[-1], [1], *[[1, 2]] * 2 * (len(shape) > 2)])
    return g.plain(name, g.x(*shape), axes, keep_dims=g.pick([True, False]), reach=4)


def sliced(is_strided: bool, g: Sample) -> Value:
    shape = g.tensor()
    axis, begin, steps = g.pick(range(1, len(shape))), [0] * len(shape), [1] * len(shape)
    begin[axis] = shape[axis] // g.pick([2, 4, 8])
    if not is_strided:
        return g.Slice(g.x(*shape), begin, [-1] * len(shape))
    steps[axis], dropped = g.pick([(1, 0), (1, 0), (2, 0), (1, 1 << axis)])
    return g.StridedSlice(g.x(*shape), begin, shape, steps, shrink_axis_mask=dropped)


def padded(name: str, g: Sample) -> Value:
    shape = g.image()
    rim = [[g.pick([0, 1]), 1] if size > 1 else [0, 0] for size in shape]
    rim[3], rim[2] = g.pick([([0, 0], rim[2])] * 3 + [(rim[3], [0, 0])])
    return getattr(g, name)(g.x(*shape), rim, *[g.const()] * (name == "PadV2"))


def joined(name: str, g: Sample) -> Value:
    shape = g.tensor()
    parts = [g.x(*shape) for _ in range(g.pick([2, 2, 3, 4, 8]))]
    return getattr(g, name)(*parts, axis=g.pick(range(len(shape))))


def parted(name: str, g: Sample) -> list[Value]:
    shape, count = g.tensor(), g.pick([2, 3, 4, 8])
    axis = g.pick(range(len(shape)))
    size = shape[axis] if name != "Unpack" else 1
    x = g.x(*shape[:axis], size * count, *shape[axis + 1 :])
    if name == "Unpack":
        return g.Unpack(x, axis=axis, num=count)
    return (
        g.Split(axis, x, num_splits=count) if name == "Split" else g.SplitV(x, [size] * count, axis)
    )


def gathered(g: Sample) -> Value:
    shape = g.tensor()
    if g.random.random() < 0.3:
        return g.Gather(g.const(256), g.index(np.arange(math.prod(shape)).reshape(shape) % 256))
    axis = g.pick(range(len(shape)))
    return g.Gather(g.x(*shape), np.arange(shape[axis])[::-1], axis=axis)


def transposed(g: Sample) -> Value:
    shape = g.tensor()
    orders = {
        2: [[1, 0]],
        3: [[0, 2, 1], [1, 0, 2]],
        4: [[0, 3, 1, 2], [0, 2, 3, 1], [0, 2, 1, 3], [0, 1, 3, 2]],
    }
    return g.Transpose(g.x(*shape), g.pick(orders[len(shape)]))


def shuffled(g: Sample) -> Value:
    _, height, width, channels = g.image()
    groups = g.pick([2, 2, 3, 4, 8])
    return g.Transpose(g.x(height * width, groups, -(-channels // groups) + 1), [0, 2, 1])


def resized(name: str, g: Sample) -> Value:
    shape = g.image()
    return g.plain(name, g.x(*shape), [2 * shape[1], 2 * shape[2]], reach=4)


def converted(name: str, g: Sample) -> Value:
    to = g.pick([I32, F32] if name == "Cast" else [I8, I8, I16])
    return getattr(g, name)(g.x(*g.tensor()), dtype=to, quantization=g.scaled(5, to))


def flipped(g: Sample) -> Value:
    x = g.x(*g.tensor())
    scale = x.quantization and Quantization.of(
        x.quantization.scale, x.quantization.zero_point + 128
    )
    return g.Quantize(x, dtype=DType.UINT8, quantization=scale or g.scaled(5, DType.UINT8))


def summed(g: Sample) -> Value:
    shape = g.tensor()
    return g.plain("AddN", *(g.x(*shape) for _ in range(g.pick([2, 4, 12]))), reach=30)


def log_softmax(g: Sample) -> Value:
    return g.LogSoftmax(g.x(*g.tensor()), quantization=g.scaled() and Quantization.of(1 / 16, 127))


def selected(g: Sample) -> Value:
    shape = g.tensor()
    return g.SelectV2(g.mask(*shape), g.x(*shape), g.x(*shape), quantization=g.scaled())


def repeated(g: Sample) -> Value:
    shape = g.tensor()
    return g.BroadcastTo(g.x(*(g.pick([1, size]) for size in shape)), shape)


def doubled(g: Sample) -> Value:
    _, height, width, channels = g.image()
    return g.x(1, 2 * height, 2 * width, channels)


def unary(name: str, g: Sample, positive: bool = False, **options: object) -> Value:
    return g.plain(name, g.x(*g.tensor(), positive=positive), **options)


def bounded(name: str, low: int, g: Sample, **options: object) -> Value:
    return getattr(g, name)(g.x(*g.tensor(), reach=8), quantization=g.unit(low), **options)


def state(g: Sample, dtype: DType, *shape: int) -> Value:
    scale = Quantization.of(2**-12) if dtype is I16 else g.scaled(1)
    value = Value("", dtype if g.scaled() else g.dtype, shape, g.scaled() and scale)
    value.is_variable = True
    return value


def weights(g: Sample, dtype: DType, *shape: int) -> Value:
    if not g.scaled():
        return g.const(*shape)
    return g.constant(signed(*shape) * 20, dtype, Quantization.of(0.01))


def lstm(g: Sample) -> Value:
    steps, depth, cells = g.pick([1, 1, 8]), g.pick(CHANNELS), g.pick(CHANNELS[4:])
    gates = [weights(g, I8, cells, size) for size in (depth, cells) for _ in range(4)]
    biases = [weights(g, I64 if g.dtype is I16 else I32, cells) for _ in range(4)]
    states = state(g, g.dtype, 1, cells), state(g, I16, 1, cells)
    result = Value("", g.dtype, (1, steps, cells), states[0].quantization)
    operands = g.x(1, steps, depth), *gates, *[None] * 3, *biases, None, None, *states, *[None] * 4
    op = builtin_op("UNIDIRECTIONAL_SEQUENCE_LSTM")
    g.opaque(op, *operands, results=[result], activation=Activation.TANH)
    return result


def svdf(g: Sample) -> Value:
    depth, units, memory = g.pick(CHANNELS), g.pick(CHANNELS), g.pick([4, 8, 32])
    result = Value("", g.dtype, (1, units), g.scaled())
    constants = weights(g, I8, units, depth), weights(g, I16, units, memory), weights(g, I32, units)
    constants[2].quantization = g.scaled() and Quantization.of(0.01 * 2**-12)
    operands = g.x(1, depth), *constants, state(g, I16, 1, units * memory)
    g.opaque(builtin_op("SVDF"), *operands, results=[result], rank=1, activation=Activation.RELU)
    return result


def variable(g: Sample) -> Value:
    x, handle = g.x(*g.tensor()), Value("", DType.RESOURCE, ())
    result = Value("", x.dtype, x.shape, x.quantization)
    g.opaque(builtin_op("VAR_HANDLE"), results=[handle], shared_name=str(g.random.random()))
    g.opaque(builtin_op("ASSIGN_VARIABLE"), handle, x)
    g.opaque(builtin_op("READ_VARIABLE"), handle, results=[result])
    return result


def family(function, names: str, *arguments: object, weight: int = 1) -> list:
    return [(partial(function, name, *arguments), weight) for name in names.split()]


FAMILIES = [
    (convolution, 40), (depthwise, 30), (transpose_conv, 10), (fully_connected, 10),
    (batch_matmul, 4), (lstm, 3), (svdf, 2), (variable, 2), (gathered, 3), (transposed, 5),
    (partial(sliced, False), 3), (partial(sliced, True), 5),
    *family(pool, "MaxPool2D AveragePool2D", weight=5),
    *family(binary, BINARY, False), *family(binary, BINARY + " PRelu", True, weight=2),
    *family(reduction, "Mean Sum ReduceMax ReduceMin", weight=3),
    *family(padded, "Pad PadV2 MirrorPad", weight=3),
    *family(joined, "Concatenation Pack", weight=3),
    *family(parted, "Split SplitV Unpack", weight=3),
    *family(resized, "ResizeBilinear ResizeNearestNeighbor", weight=2),
    *family(converted, "Cast Quantize"),
    *family(unary, UNARY),
    *family(partial(unary, positive=True), "Sqrt Rsqrt Log"),
    *family(partial(unary, alpha=0.1), "LeakyRelu"),
    *family(bounded, "Logistic", 0), *family(bounded, "Tanh L2Normalization", -1),
    *family(partial(bounded, beta=1.0), "Softmax", 0, weight=3),
    (lambda g: g.plain("Relu6", g.x(*g.tensor()), reach=4), 1),
    (log_softmax, 1),
    (lambda g: g.Dequantize(g.x(*g.tensor())), 1),
    (lambda g: g.Reshape(g.x(*g.tensor()), [-1]), 1),
    (lambda g: g.ExpandDims(g.x(*g.tensor()), 0), 1),
    (lambda g: g.Squeeze(g.x(*g.image())), 1),
    (lambda g: g.ArgMax(g.x(*g.tensor()), -1, dtype=I32), 1),
    (lambda g: g.ArgMin(g.x(*g.tensor()), -1, dtype=I32), 1),
    (lambda g: g.plain("Cumsum", g.x(*g.tensor()), 1, reach=60), 1),
    (summed, 2),
    (selected, 1),
    (repeated, 4),
    (lambda g: g.ReverseV2(g.x(*g.tensor()), [1]), 1),
    (lambda g: g.Tile(g.x(*g.image()), [1, 2, 1, 1]), 1),
    (lambda g: g.Shape(g.x(*g.tensor()), dtype=I32), 1),
    (lambda g: g.SpaceToDepth(doubled(g), block_size=2), 1),
    (lambda g: g.DepthToSpace(g.x(*(s := g.image())[:3], 4 * s[3]), block_size=2), 1),
    (lambda g: g.SpaceToBatchNd(doubled(g), [2, 2], [[0, 0], [0, 0]]), 1),
    (lambda g: g.BatchToSpaceNd(g.x(4, *g.image()[1:]), [2, 2], [[0, 0], [0, 0]]), 1),
    (shuffled, 2),
    (flipped, 1),
    (partial(with_int4, convolution), 60), (partial(with_int4, fully_connected), 15),
]  # fmt: skip


def samples(count: int, largest: int, most_macs: int) -> Iterator[Sample]:
    """Graphs of one operator each. Tensors have up to about `largest` elements."""
    for number, (build, weight) in enumerate(FAMILIES):
        for dtype in (I8, F32, I16, I32):
            for attempt in range(count * (weight if dtype is I8 else min(weight, 4))):
                g = Sample(dtype, f"{number} {attempt}", largest)
                with suppress(ShapeError):
                    build(g)
                    node = g.nodes[-1]
                    if mac_count(node) <= most_macs and all(map(elements, node.outputs)):
                        yield g


def joined_model(parts: list[Sample]) -> tuple[Model, list]:
    """One model that holds all these graphs side by side, and its inputs."""
    g = GraphBuilder()
    g.inputs = [value for part in parts for value in part.inputs]
    g.nodes = [node for part in parts for node in part.nodes]
    graph = g.graph(*(value for part in parts for value in part.nodes[-1].outputs))
    return from_bytes(to_bytes(Model([graph]))), [feed for part in parts for feed in part.feeds]
