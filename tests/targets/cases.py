"""One-operator graphs in every element type, to hold a target's table against its runtime."""

import math

import numpy as np

from circle_rewrite.ir import Activation, Buffer, DType, Padding, Quantization, Value
from circle_rewrite.ops import GraphBuilder, ShapeError
from circle_rewrite.ops.shapes import expect
from tests.support import half, quantized, signed

F32, I8, U8, I16, I32, I64, BOOL = (
    DType[name] for name in ("FLOAT32", "INT8", "UINT8", "INT16", "INT32", "INT64", "BOOL")
)
TYPES = (F32, I8, U8, I16, I32, I64, BOOL)
SHAPES = [(2, 3, 2, 3, 2, 2, 3)[:rank] for rank in range(8)]
NONE = np.zeros(0, np.int32)
ZERO_POINTS = {I8: -3, U8: 125, I16: 0}


class Case(GraphBuilder):
    """A graph whose tensors have one type. Narrow integers are quantized, up to about ±`reach`."""

    def __init__(self, dtype):
        super().__init__()
        self.dtype = dtype
        self.feeds = []

    def scaled(self, reach=4.0, dtype=None):
        dtype = dtype or self.dtype
        if dtype not in ZERO_POINTS:
            return None
        return Quantization.of(reach / 2 ** (dtype.bits - 1), ZERO_POINTS[dtype])

    def unit(self, low):
        """The quantization that kernels prescribe for results from `low` to 1."""
        if self.dtype is I16:
            return Quantization.of(2**-15)
        zero_point = (0 if low else -128) + 128 * (self.dtype is U8)
        return self.scaled() and Quantization.of((1 - low) / 256, zero_point)

    def stored(self, shape, quantization, positive=False):
        numbers = signed(*shape, seed=len(self.feeds) + len(self.nodes)) * 1.5
        numbers = np.abs(numbers) + 0.5 if positive else numbers
        if quantization:
            return quantization.quantize(numbers, self.dtype)
        if self.dtype is BOOL:
            return np.asarray(numbers > 0)
        return np.asarray(numbers * (1 if self.dtype is F32 else 5), self.dtype.numpy)

    def x(self, *shape, positive=False, reach=4.0):
        return self.fed(self.stored(shape, self.scaled(reach), positive), self.scaled(reach))

    def fed(self, array, quantization=None):
        self.feeds.append(np.asarray(array))
        return self.input(np.shape(array), DType.of(self.feeds[-1]), quantization)

    def index(self, numbers):
        return self.fed(np.asarray(numbers, np.int32))

    def mask(self, *shape):
        return self.fed(signed(*shape, seed=9) > 0)

    def const(self, *shape):
        return self.constant(self.stored(shape, self.scaled()), self.dtype, self.scaled())

    def long(self, numbers):
        return self.constant(numbers, I64)

    def weighted(self, spelling, x, shape, *, axis=0, bias=True, channels=False, **options):
        """A linear operator with a filter of this shape, and the bias that belongs to it."""
        count = shape[axis]
        numbers, offsets = signed(*shape) / math.sqrt(math.prod(shape) / count), signed(count)
        bias_type = options.pop("bias_type", None) or (I64 if self.dtype is I16 else I32)
        if x.quantization:
            dtype = U8 if self.dtype is U8 else I8
            scales = np.linspace(0.01, 0.02, count if channels else 1)
            zero_point = options.pop("zero_point", 0) + 128 * (dtype is U8)
            scheme = Quantization.of(scales, zero_point, axis)
            kernel = self.constant(scheme.quantize(numbers, dtype).clip(-127), dtype, scheme)
            product = Quantization.of(scales * x.quantization.scale)
            offsets = self.constant(product.quantize(offsets, I32), bias_type, product)
        else:
            options.pop("zero_point", None)
            kernel, offsets = (self.constant(each, self.dtype) for each in (numbers, offsets))
        return getattr(self, spelling)(
            x=x,
            filter=kernel,
            bias=offsets if bias else None,
            **{**options.pop("operands", {}), **options},
            quantization=self.scaled(6),
        )


def _unary(name, reach=4.0, positive=False, **options):
    return lambda g, shape=(2, 3, 4): getattr(g, name)(
        g.x(*shape, positive=positive), quantization=g.scaled(reach), **options
    )


def _binary(name, left, right, **options):
    def build(g):
        is_extreme = name in ("Maximum", "Minimum")
        x, y = g.x(*left), g.x(*right, positive="Div" in name or "Mod" in name)
        result = getattr(g, name)(x, y, **options)
        if result.dtype is not BOOL:
            result.quantization = g.scaled(4 if is_extreme else 9)
        return result

    return build


def _slope(g, count):
    return quantized(g, signed(count), 0.02) if g.dtype is I16 else g.const(count)


_PLAIN_UNARY = "Abs Neg Sign Square Exp Sin Cos Floor Ceil Round ZerosLike LogicalNot"
_OTHER_BINARY = "FloorDiv FloorMod SquaredDifference Maximum Minimum LogicalAnd LogicalOr"
_COMPARISONS = "Equal NotEqual Less LessEqual Greater GreaterEqual"


def _elementwise():
    for name in _PLAIN_UNARY.split():
        yield name, _unary(name, 5)
    for name in ["Relu", "Relu6", "ReluN1To1", "Relu0To1", "Elu", "HardSwish", "Gelu"]:
        yield name, _unary(name)
        yield f"{name} rescaling", _unary(name, 7)
    for name in ("Sqrt", "Rsqrt", "Log"):
        yield name, _unary(name, positive=True)
    yield "LeakyRelu", _unary("LeakyRelu", 5, alpha=0.2)
    yield "Logistic", lambda g: g.Logistic(g.x(2, 9), quantization=g.unit(0))
    yield "Tanh", lambda g: g.Tanh(g.x(2, 9), quantization=g.unit(-1))
    arithmetic = ["Add", "Sub", "Mul", "Div"]
    for name in (*arithmetic, *_OTHER_BINARY.split(), *_COMPARISONS.split()):
        yield name, _binary(name, (4, 5), (4, 5))
        yield f"{name} broadcasting 4", _binary(name, SHAPES[4], (3, 1, 3))
        yield f"{name} broadcasting 6", _binary(name, (2, 1, 2, 1, 2, 1), (1, 3, 1, 3, 1, 2))
    for name in arithmetic:
        yield f"{name} clamped", _binary(name, (4, 5), (5,), activation=Activation.RELU_N1_TO_1)
    for name in ("Maximum", "Minimum"):
        yield (
            f"{name} rescaling",
            lambda g, name=name: getattr(g, name)(g.x(9), g.x(9, reach=7), quantization=g.scaled()),
        )
    yield "Pow", lambda g: g.Pow(g.x(9, positive=True), g.x(9, positive=True))
    yield "AddN", lambda g: g.AddN(g.x(9), g.x(9), g.x(9), quantization=g.scaled(9))
    for rank in (2, 4, 5):
        yield (
            f"PRelu {rank}",
            lambda g, s=SHAPES[rank]: g.PRelu(g.x(*s), _slope(g, s[-1]), quantization=g.scaled(6)),
        )
    for name, mask, x, y in (
        ("Select", (3, 4), (3, 4), (3, 4)),
        ("SelectV2", (3, 4), (3, 4), (3, 4)),
        ("SelectV2", (3, 1), (3, 4), ()),
        ("SelectV2", (2,), SHAPES[5], ()),
        ("SelectV2", (2,), SHAPES[6], ()),
    ):
        yield (
            f"{name} {mask} {len(x)}",
            lambda g, n=name, m=mask, x=x, y=y: getattr(g, n)(
                g.mask(*m), g.x(*x), g.x(*y), quantization=g.scaled()
            ),
        )
    for to in (*TYPES, DType.UINT32):
        yield (
            f"Cast to {to}",
            lambda g, to=to: g.Cast(g.fed(np.arange(9).astype(g.dtype.numpy)), dtype=to),
        )
    for to in (I8, U8, I16, I32):
        yield (
            f"Quantize to {to}",
            lambda g, to=to: g.Quantize(
                g.x(40), dtype=to, quantization=g.scaled(5, to) or Quantization.of(0.01)
            ),
        )
    yield "Dequantize", lambda g: g.Dequantize(g.x(9))


def _reductions():
    for name in ["Mean", "Sum", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceAny", "ReduceAll"]:
        for label, shape, axes, keep, reach in (
            ("last", (3, 4), [-1], False, 4),
            ("spatial", (2, 3, 3, 4), [1, 2], True, 4),
            ("rescaling", (2, 3, 4), [1], False, 9),
            ("three axes", SHAPES[5], [0, 2, 4], False, 4),
            ("five axes", SHAPES[6], [0, 1, 2, 4, 5], False, 4),
            ("rank 6", SHAPES[6], [3], True, 4),
        ):
            yield (
                f"{name} {label}",
                lambda g, n=name, s=shape, a=axes, k=keep, r=reach: getattr(g, n)(
                    g.x(*s), a, keep_dims=k, quantization=g.scaled(r)
                ),
            )
    for name in ("ArgMax", "ArgMin"):
        for to in (I32, I64):
            yield f"{name} {to}", lambda g, n=name, to=to: getattr(g, n)(g.x(3, 5, 2), 1, dtype=to)
        yield f"{name} long", lambda g, n=name: getattr(g, n)(g.x(3, 5), g.long(-1), dtype=I32)
    yield "Cumsum", lambda g: g.Cumsum(g.x(3, 4), 1, reverse=True, quantization=g.scaled(9))
    for rank in (1, 2, 5):
        yield (
            f"Softmax {rank}",
            lambda g, s=SHAPES[rank]: g.Softmax(g.x(*s), beta=0.5, quantization=g.unit(0)),
        )
        yield (
            f"LogSoftmax {rank}",
            lambda g, s=SHAPES[rank]: g.LogSoftmax(
                g.x(*s),
                quantization=g.scaled() and Quantization.of(1 / 16, 127 + 128 * (g.dtype is U8)),
            ),
        )
        yield (
            f"L2Normalization {rank}",
            lambda g, s=SHAPES[rank]: g.L2Normalization(g.x(*s), quantization=g.unit(-1)),
        )
    yield (
        "Softmax to int16",
        lambda g: g.Softmax(g.x(2, 9), dtype=I16, quantization=Quantization.of(2**-16, -32768)),
    )


def _movement():
    for rank in (4, 5, 6):
        s, zeros, ones = SHAPES[rank], [0] * rank, [1] * rank
        for name, build in {
            "Reshape": lambda g, s=s: g.Reshape(g.x(*s), [-1, 2]),
            "Transpose": lambda g, s=s: g.Transpose(g.x(*s), np.roll(range(len(s)), 1)),
            "Slice": lambda g, s=s, o=ones: g.Slice(g.x(*s), o, [-1] * len(s)),
            "StridedSlice": lambda g, s=s, z=zeros: g.StridedSlice(g.x(*s), z, s, [2] * len(s)),
            "Concatenation": lambda g, s=s: g.Concatenation(g.x(*s), g.x(*s), axis=-1),
            "Pack": lambda g, s=s: g.Pack(g.x(*s), g.x(*s), axis=1),
            "Unpack": lambda g, s=s: g.Unpack(g.x(*s), axis=0, num=2),
            "Split": lambda g, s=s: g.Split(0, g.x(*s), num_splits=2),
            "SplitV": lambda g, s=s: g.SplitV(g.x(*s), [1, -1], 0, num_splits=2),
            "Pad": lambda g, s=s: g.Pad(g.x(*s), [[1, 0]] * len(s)),
            "PadV2": lambda g, s=s: g.PadV2(g.x(*s), [[1, 0]] * len(s), g.const()),
            "MirrorPad": lambda g, s=s: g.MirrorPad(g.x(*s), [[1, 0]] * len(s)),
            "ReverseV2": lambda g, s=s: g.ReverseV2(g.x(*s), [-1]),
            "BroadcastTo": lambda g, s=s: g.BroadcastTo(g.x(1, *s[1:]), s),
            "ExpandDims": lambda g, s=s: g.ExpandDims(g.x(*s), -1),
            "Squeeze": lambda g, s=s: g.Squeeze(g.x(*s[1:], 1)),
            "Gather": lambda g, s=s: g.Gather(g.x(*s), g.index([1, 0, 1]), axis=-1),
            "GatherNd": lambda g, s=s: g.GatherNd(g.x(*s), g.index([[1], [0]])),
            "DynamicUpdateSlice": lambda g, s=s, o=ones: g.DynamicUpdateSlice(
                g.x(*s), g.x(*o), g.index(o)
            ),
        }.items():
            yield f"{name} {rank}", build
    yield from {
        "Concatenation of 11": lambda g: g.Concatenation(*(g.x(2) for _ in range(11))),
        "Concatenation of 10": lambda g: g.Concatenation(*(g.x(2) for _ in range(10))),
        "Concatenation rescaling": lambda g: g.Concatenation(g.x(4), g.x(4, reach=2)),
        "Pack of 20": lambda g: g.Pack(*(g.x(2) for _ in range(20))),
        "Reshape computed": lambda g: _sized(g.Reshape(g.x(6), g.index([2, 3])), 2, 3),
        "Transpose negative": lambda g: g.Transpose(g.x(2, 3, 4), [-1, 0, 1]),
        "Slice long": lambda g: g.Slice(g.x(4, 3), g.long([1, 1]), g.long([2, 2])),
        "Slice computed": lambda g: g.Slice(g.x(4, 3), g.index([1, 1]), [2, 2]),
        "StridedSlice backward": lambda g: g.StridedSlice(g.x(5), [3], [0], [-1], end_mask=1),
        "StridedSlice shrinking": lambda g: g.StridedSlice(
            g.x(4, 3), [-1, 0], [0, 3], [1, 1], shrink_axis_mask=1
        ),
        "StridedSlice ellipsis": lambda g: g.StridedSlice(
            g.x(2, 3, 4), [0, 1], [0, 3], [1, 1], ellipsis_mask=1
        ),
        "StridedSlice new axis": lambda g: g.StridedSlice(
            g.x(3, 4), [0, 1, 1], [0, 3, 3], [1, 1, 1], new_axis_mask=1
        ),
        "StridedSlice short": lambda g: g.StridedSlice(g.x(3, 4), [1], [3], [1]),
        "StridedSlice offset": lambda g: g.StridedSlice(g.x(9), [2], [3], [1], offset=True),
        "StridedSlice computed": lambda g: _sized(
            g.StridedSlice(g.x(9), g.index([2]), g.index([5]), [1]), 3
        ),
        "Pad long": lambda g: g.Pad(g.x(2, 3), g.long([[1, 0], [0, 2]])),
        "MirrorPad long": lambda g: g.MirrorPad(g.x(2, 3), g.long([[1, 0], [0, 2]]), mode=1),
        "ReverseV2 two axes": lambda g: g.ReverseV2(g.x(2, 3, 4), [1, 2]),
        "Gather long": lambda g: g.Gather(g.x(4, 3), g.long([3, 0])),
        "Gather batched": lambda g: g.Gather(g.x(2, 3), g.index([[2], [1]]), axis=1, batch_dims=1),
        "GatherNd long": lambda g: g.GatherNd(g.x(4, 3), g.long([[3, 0]])),
        "EmbeddingLookup": lambda g: g.EmbeddingLookup(g.index([3, 0]), g.const(4, 3)),
        "Fill": lambda g: g.Fill([2, 3], g.x(), quantization=g.scaled()),
        "Fill scalar": lambda g: g.Fill(NONE, g.x(), quantization=g.scaled()),
        "BroadcastTo scalar": lambda g: g.BroadcastTo(g.x(), NONE),
        "Pad scalar": lambda g: g.Pad(g.x(), NONE.reshape(0, 2)),
        "StridedSlice scalar": lambda g: g.StridedSlice(g.x(), NONE, NONE, NONE),
        "Reshape to scalar": lambda g: g.Reshape(g.x(1), NONE),
        "Shape": lambda g: g.Shape(g.x(2, 3), dtype=I32),
        "Shape long": lambda g: g.Shape(g.x(2, 3), dtype=I64),
        "Tile": lambda g: g.Tile(g.x(2, 3), [2, 2]),
        "SpaceToDepth": lambda g: g.SpaceToDepth(g.x(1, 4, 2, 3), block_size=2),
        "DepthToSpace": lambda g: g.DepthToSpace(g.x(1, 3, 2, 8), block_size=2),
        "SpaceToBatchNd": lambda g: g.SpaceToBatchNd(g.x(1, 3, 4, 2), [2, 2], [[1, 0], [0, 2]]),
        "SpaceToBatchNd 3": lambda g: g.SpaceToBatchNd(g.x(1, 3, 2), [2], [[1, 0]]),
        "BatchToSpaceNd": lambda g: g.BatchToSpaceNd(g.x(4, 3, 2, 2), [2, 2], [[1, 0], [0, 2]]),
        "BatchToSpaceNd 3": lambda g: g.BatchToSpaceNd(g.x(2, 3, 2), [2], [[1, 0]]),
    }.items()


def _sized(value, *shape):
    value.shape = shape
    return value


def _spatial():
    for name in ("MaxPool2D", "AveragePool2D", "L2Pool2D"):
        for label, extra in (("", {}), (" clamped", {"activation": Activation.RELU6})):
            yield name + label, lambda g, n=name, extra=extra: getattr(g, n)(
                g.x(2, 5, 4, 3), filter_height=3, filter_width=2, stride_h=2,
                quantization=g.scaled(), **extra,
            )  # fmt: skip
    for name in ("ResizeBilinear", "ResizeNearestNeighbor"):
        for options in ({}, {"align_corners": True}, {"half_pixel_centers": True}):
            yield (
                f"{name} {list(options)}",
                lambda g, n=name, options=options: getattr(g, n)(
                    g.x(1, 3, 4, 2), [7, 6], quantization=g.scaled(), **options
                ),
            )
    upsampled = {"operands": {"shape": [1, 8, 8, 6]}, "stride_h": 2, "stride_w": 2}
    for name, x, shape, common in (
        ("Conv2D", (2, 5, 4, 4), (6, 3, 2, 4), {}),
        ("DepthwiseConv2D", (2, 5, 4, 3), (1, 3, 2, 6), {"axis": 3}),
        ("TransposeConv", (1, 4, 4, 3), (6, 3, 3, 3), upsampled),
        ("FullyConnected", (3, 8), (6, 8), {}),
    ):
        for label, options in {
            "plain": {},
            "per channel": {"channels": True},
            "without bias": {"bias": False},
            "clamped": {"activation": Activation.RELU6},
            "int32 bias": {"bias_type": I32},
            "filter zero point": {"zero_point": 9},
        }.items():
            yield (
                f"{name} {label}",
                lambda g, n=name, x=x, s=shape, o=common | options: g.weighted(n, g.x(*x), s, **o),
            )
    dilated = {"dilation_h_factor": 2, "padding": Padding.VALID}
    yield "Conv2D dilated", lambda g: g.weighted("Conv2D", g.x(1, 6, 4, 2), (3, 2, 2, 2), **dilated)
    yield "Conv2D grouped", lambda g: g.weighted("Conv2D", g.x(1, 4, 4, 4), (6, 2, 2, 2))
    yield (
        "FullyConnected 5",
        lambda g: g.weighted("FullyConnected", g.x(2, 1, 2, 3, 8), (6, 8), keep_num_dims=True),
    )
    yield "FullyConnected flattening", lambda g: g.weighted("FullyConnected", g.x(2, 4, 4), (6, 8))
    for label, x, y, options in (
        ("plain", (2, 3, 4), (2, 4, 5), {}),
        ("adjoint", (2, 4, 3), (5, 4), {"adj_x": True, "adj_y": True}),
        ("5", (2, 1, 2, 3, 4), (3, 1, 4, 5), {}),
        ("6", (2, 1, 2, 1, 3, 4), (4, 5), {}),
    ):
        yield (
            f"BatchMatmul {label}",
            lambda g, x=x, y=y, o=options: g.BatchMatmul(
                g.x(*x), g.x(*y), quantization=g.scaled(20), **o
            ),
        )


def packed(numbers, quantization, dtype=DType.INT4):
    """A constant of 2- or 4-bit integers."""
    per_byte = 8 // dtype.bits
    fields = (np.ravel(numbers) & (2**dtype.bits - 1)).reshape(-1, per_byte)
    data = (fields << dtype.bits * np.arange(per_byte)).sum(axis=1).astype(np.uint8)
    return Value("", dtype, np.shape(numbers), quantization, Buffer(data.tobytes()))


def _with_filter(name, refit, *types):
    """A case whose filter is replaced."""

    def build(g):
        expect(g.dtype in types, "no kernel is meant for this")
        result = CASES[name](g)
        node = result.producer
        node.inputs[1] = refit(node.filter)
        return result

    return build


def _int4(value):
    return packed((value.array.astype(int) // 16).clip(-7, 7), value.quantization)


def _hybrid(value):
    scheme = Quantization.of(0.01)
    return Value.constant(scheme.quantize(value.array, I8).clip(-127), scheme)


def _wrong_multiplier(g):
    result = CASES["DepthwiseConv2D plain"](g)
    result.producer.options = {**result.producer.options, "depth_multiplier": 1}
    return result


def _split_with_two_scales(g):
    first, second = g.Split(0, g.x(4, 3), num_splits=2)
    first.quantization = g.scaled(7)
    return [first, second]


def _oddities():
    for name in ("Conv2D", "DepthwiseConv2D", "FullyConnected"):
        yield f"{name} int4", _with_filter(f"{name} plain", _int4, I8)
        yield f"{name} int4 per channel", _with_filter(f"{name} per channel", _int4, I8)
    for name in ("Conv2D", "FullyConnected"):
        yield f"{name} hybrid", _with_filter(f"{name} plain", _hybrid, F32)
    rows = Quantization.of([0.1, 0.2])
    yield from {
        "DepthwiseConv2D wrong multiplier": _wrong_multiplier,
        "Dequantize per channel": lambda g: g.Add(
            g.x(2, 3), g.Dequantize(g.constant([[1, 2, 3], [4, 5, 6]], I8, rows))
        ),
        "Dequantize float16": lambda g: g.Add(g.x(9), half(g, signed(9))),
        "EmbeddingLookup hybrid": lambda g: g.EmbeddingLookup(
            g.index([3, 0]), quantized(g, signed(4, 3), 0.02, 3 * (g.dtype is I8)),
            dtype=F32, quantization=None,
        ),
        "Cast fractions": lambda g: g.Cast(g.fed(np.float32([0, 0.9, 128.5, 255.9])), dtype=U8),
        "BroadcastArgs": lambda g: g.BroadcastArgs(
            *(g.fed(np.array(shape, g.dtype.numpy)) for shape in ([2, 1], [3]))
        ),
        "Concatenation empty": lambda g: g.Concatenation(g.x(2, 0), g.x(2, 3), axis=1),
        "Gather cast indices": lambda g: g.Gather(g.x(4, 3), g.Cast(g.index([3, 0]), dtype=I64)),
        "Gather best": lambda g: g.Gather(g.const(5, 2), g.ArgMax(g.x(3, 5), 1, dtype=I64)),
        "Gather large": lambda g: g.Gather(
            g.fed(np.int32([-(2**31), 2**31 - 1, -65537, 16777217])),
            g.index([3, 2, 1, 0]),
        ),
        "Gather best reshaped": lambda g: g.Gather(
            g.const(5, 2), g.Reshape(g.Slice(g.ArgMax(g.x(5, 5), 1, dtype=I64), [1], [4]), [2, 2])
        ),
        "Equal best": lambda g: g.Equal(g.ArgMax(g.x(9, 3), 1, dtype=I64), g.long(1)),
        "Cast mask twice": lambda g: g.Cast(g.Cast(g.mask(9), dtype=I64), dtype=F32),
        "Cumsum forward": lambda g: g.Cumsum(g.x(2, 5, 3), 1),
        "Cumsum exclusive": lambda g: g.Cumsum(g.x(2, 8), -1, exclusive=True),
        "Cumsum both": lambda g: g.Cumsum(g.x(3, 2), 0, exclusive=True, reverse=True),
        "Gelu 5": lambda g: g.Gelu(g.x(*SHAPES[5]), quantization=g.scaled()),
        "Tanh rescaling": lambda g: g.Tanh(g.x(2, 9), quantization=g.scaled(1.5)),
        "Logistic shifted": lambda g: g.Logistic(g.x(2, 9), quantization=g.scaled(0.5)),
        "Softmax rescaling": lambda g: g.Softmax(
            g.x(2, 9), quantization=g.scaled() and Quantization.of(0.005, g.unit(0).zero_point)
        ),
        "MaxPool2D rescaling": lambda g: g.MaxPool2D(
            g.x(1, 4, 4, 2), filter_height=2, filter_width=2, quantization=g.scaled(7)
        ),
        "Less two scales": lambda g: g.Less(g.x(40), g.x(40, reach=2)),
        "Softmax of nothing": lambda g: g.Softmax(g.x(2, 9, reach=1e-7), quantization=g.unit(0)),
        "Add empty": lambda g: g.Concatenation(
            g.Add(g.x(0, 3), g.x(3), quantization=g.scaled()), g.x(2, 3)
        ),
        "Split rescaling": _split_with_two_scales,
        "Select rows": lambda g: g.Select(g.mask(3), g.x(3, 3), g.x(3, 3), quantization=g.scaled()),
        "FloorDiv signed": lambda g: g.FloorDiv(g.x(9, 4), [-3, 3, -1, 2], quantization=g.scaled()),
        "FloorMod signed": lambda g: g.FloorMod(g.x(9, 4), [-3, 3, -1, 2], quantization=g.scaled()),
        "OneHot": lambda g: g.OneHot(g.index([[2, -1], [0, 3]]), 3, *_on_off(g, 1, 0), axis=-1),
        "OneHot first": lambda g: g.OneHot(g.index([2, 0]), 3, *_on_off(g, 5, 2), axis=0),
        "Pow cube": lambda g: g.Pow(g.x(9), 3),
        "Pow inverse": lambda g: g.Pow(g.x(9), -6),
        "Pow root": lambda g: g.Pow(g.x(9, positive=True), 0.3),
        "Pow of ten": lambda g: g.Pow(10, g.x(9)),
        "Gelu tanh": lambda g: g.Gelu(g.x(40), approximate=True, quantization=g.scaled()),
    }.items()  # fmt: skip


def _on_off(g, *numbers):
    return (g.constant(number, g.dtype) for number in numbers)


CASES = dict([*_elementwise(), *_reductions(), *_movement(), *_spatial(), *_oddities()])


def build(name, dtype):
    """The model of a case and inputs for it, or None if the case makes no sense in this type."""
    g = Case(dtype)
    try:
        results = CASES[name](g)
    except ShapeError:
        return None
    return g.model(*(results if isinstance(results, list) else [results])), g.feeds
