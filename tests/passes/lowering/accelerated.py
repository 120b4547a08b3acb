"""Models that Vela leaves partly on the CPU, by the name of the rule that changes that."""

import numpy as np

from circle_rewrite.ir import DType, Padding, Quantization, Value
from circle_rewrite.ops import builtin_op
from tests.support import GraphBuilder, model_of, quantized, signed

Q = Quantization.of(0.05, -7)


def int8_model(build, shape=(1, 6, 5, 4)):
    return model_of(build, (shape, DType.INT8, Q))


def filters(g, count, height, width, depth):
    """Per-channel weights and a bias."""
    scales = np.linspace(0.02, 0.03, count)
    weights = quantized(g, signed(count, height, width, depth), scales)
    return weights, quantized(g, signed(count), scales * Q.scale, dtype=DType.INT32)


def transpose_conv(strides, window, padding, extra=0):
    def build(g, x):
        sizes = [
            size * stride - extra if padding == Padding.SAME else (size - 1) * stride + span + extra
            for size, stride, span in zip(x.shape[1:3], strides, window, strict=True)
        ]
        weights, bias = filters(g, 3, *window, 4)
        options = {"stride_h": strides[0], "stride_w": strides[1], "padding": padding}
        scale = Quantization.of(0.3, 5)
        return g.TransposeConv([1, *sizes, 3], weights, x, bias, quantization=scale, **options)

    return int8_model(build)


def mean(axes, **options):
    scale = Quantization.of(0.03, 4)
    return int8_model(lambda g, x: g.Mean(x, axes, quantization=scale, **options), (1, 6, 5, 20))


def pack_of_indices():
    g = GraphBuilder()
    rows, columns = (g.input([7], DType.INT32) for _ in range(2))
    return g.model(g.Pack(rows, columns, np.arange(7), axis=1))


def streaming(zero_points=(-128, -128, -128), reads_again=False):
    """A chain of layers that each keep their last rows in a variable."""

    def handle(g, number):
        value = Value("", DType.RESOURCE, ())
        g.opaque(builtin_op("VAR_HANDLE"), results=[value], shared_name=f"rows{number}")
        return value

    def read(variable, shape, scale):
        value = Value("", DType.INT8, shape, scale)
        g.opaque(builtin_op("READ_VARIABLE"), variable, results=[value])
        return value

    g, start = GraphBuilder(), GraphBuilder("start")
    x = g.input([1, 1, 1, 4], DType.INT8, Q)
    call = g.opaque(builtin_op("CALL_ONCE"), results=[])
    for number, zero_point in enumerate(zero_points):
        scale, shape = Quantization.of(0.031 * (number + 1), zero_point), (1, number + 1, 1, 4)
        first = quantized(start, abs(signed(*shape)), scale.scale, zero_point)
        start.opaque(builtin_op("ASSIGN_VARIABLE"), handle(start, number), first, results=[])
        variable = handle(g, number)
        rows = g.Concatenation(
            read(variable, shape, scale),
            g.Quantize(x, dtype=DType.INT8, quantization=scale),
            axis=1,
        )
        newest = g.Slice(rows, [0, 1, 0, 0], shape)
        g.opaque(builtin_op("ASSIGN_VARIABLE"), variable, newest, results=[])
        if reads_again:
            rows = g.Concatenation(rows, read(variable, shape, scale), axis=1)
        x = g.Mean(rows, [1], keep_dims=True, quantization=scale)
    call.options = {"init_subgraph": (initializer := start.graph())}
    return g.model(x, subgraphs=[initializer])


EXAMPLES = [
    ("mean_along_one_row", mean([3], keep_dims=True)),
    ("mean_along_one_row", mean([-1, 2], keep_dims=False)),
    ("gather_as_slices", int8_model(lambda g, x: g.Gather(x, 1, axis=2))),
    ("gather_as_slices", int8_model(lambda g, x: g.Gather(x, [[5, 0], [2, 4]], axis=1))),
    ("gather_as_slices", int8_model(lambda g, x: g.GatherNd(x, [[0, n, n] for n in range(5)]))),
    (
        "slice_at_rank_4",
        int8_model(
            lambda g, x: g.StridedSlice(x, [1, 0, 0, 0], [4, 1, 5, 4], [2, 1, 1, 1]), (4, 1, 5, 4)
        ),
    ),
    ("broadcast_as_tile", int8_model(lambda g, x: g.BroadcastTo(x, [2, 6, 3, 4]), (6, 1, 4))),
    (
        "nearest_as_tile",
        int8_model(lambda g, x: g.ResizeNearestNeighbor(x, [18, 10], half_pixel_centers=True)),
    ),
    ("blocks_as_transpose", int8_model(lambda g, x: g.DepthToSpace(x, block_size=2), (1, 3, 5, 8))),
    ("blocks_as_transpose", int8_model(lambda g, x: g.SpaceToDepth(x, block_size=2), (1, 4, 6, 3))),
    ("arg_max_on_last_axis", int8_model(lambda g, x: g.ArgMax(x, 1, dtype=DType.INT32))),
    ("pack_as_sum", pack_of_indices()),
    ("transpose_conv_by_phases", transpose_conv((1, 2), (1, 5), Padding.VALID)),
    ("transpose_conv_by_phases", transpose_conv((4, 3), (8, 2), Padding.SAME)),
    (
        "select_after_quantize",
        int8_model(
            lambda g, x: g.Quantize(
                g.Pad(g.Sin(g.Dequantize(x)), [[0, 0], [1, 1], [0, 0], [0, 0]]),
                dtype=DType.INT8,
                quantization=Q,
            )
        ),
    ),
    ("select_before_dequantize", int8_model(lambda g, x: g.ReduceMax(g.Dequantize(x), [2]))),
    ("merge_streaming_state", streaming()),
]
