"""For each pass switch, a small graph of the kind that luci's pass of that name takes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from flatbuffers import flexbuffers

from circle_rewrite.ir import Activation, Buffer, DType, Padding, Quantization, Value
from circle_rewrite.ops import builtin_op, custom_op
from tests.circle.test_fusions import rms_norm, rotating_rope, split_halves, tensorflow_norm
from tests.passes.lowering.test_unroll_lstm import lstm
from tests.support import custom, half, signed, sparse

IMAGE, ROWS = (1, 4, 6, 3), (2, 3)
TO_NHWC, TO_NCHW = [0, 2, 3, 1], [0, 3, 1, 2]
GAMMA, BETA = np.float32([2, 0.5, 3]), np.float32([1, -1, 0.5])


class Example(NamedTuple):
    build: Callable
    """Takes a graph builder and an input, and returns the output or a list of them."""
    leaves: str | None
    """The operators afterwards."""
    shape: tuple = IMAGE
    twin: Callable | None = None
    """What it has to equal afterwards, if it cannot run or the pass changes results."""
    shows: Callable | None = None
    """Holds for the rewritten graph only, where the operators alone do not show the work."""


def constant(g, *shape):
    return g.constant(signed(*shape, seed=7))


def conv(g, x):
    return g.Conv2D(x, signed(3, 3, 3, 3), signed(3))


def dwconv(g, x):
    return g.DepthwiseConv2D(x, signed(1, 3, 3, 3), signed(3))


def tconv(g, x, size=(8, 12), padding=Padding.SAME):
    weights = signed(3, 3, 3, 3)
    return g.TransposeConv([1, *size, 3], weights, x, padding=padding, stride_h=2, stride_w=2)


def dense(g, x, seed=0, factor=1.0):
    return g.FullyConnected(x, factor * signed(3, 3, seed=seed), factor * signed(3, seed=seed))


def batchnorm(g, x, gamma=GAMMA, activation=Activation.NONE):
    return g.Add(g.Mul(x, gamma), BETA, activation=activation)


def preactivation(g, x, gamma=GAMMA):
    return conv(g, batchnorm(g, g.Add(x, conv(g, x)), gamma, Activation.RELU))


def quantize(g, x, scale=0.05, dtype=DType.INT8):
    return g.Quantize(x, dtype=dtype, quantization=Quantization.of(scale))


def rounded(g, x, **how):
    return g.Dequantize(quantize(g, x, **how))


def tensorflow(g, name, *operands, shape=None, **attributes):
    return custom(g, name, *operands, shape=shape, options=bytes(flexbuffers.Dumps(attributes)))


def with_results(g, name, operands, results, **attributes):
    node = g.opaque(custom_op(name), *operands, results=results)
    node.custom_options = Buffer(bytes(flexbuffers.Dumps(attributes)))
    return results


def fake_quant(g, x):
    result = Value("", x.dtype, x.shape)
    g.opaque(builtin_op("FAKE_QUANT"), x, results=[result], min=-6.0, max=6.0, num_bits=8)
    return result


def erf_gelu(g, x):
    return g.Mul(g.Mul(x, g.Add(custom(g, "Erf", g.Mul(x, 0.5**0.5)), 1.0)), 0.5)


def erf_between_layers(g, x):
    erf = custom(g, "Erf", dense(g, x, factor=0.5**0.5))
    return dense(g, g.Mul(dense(g, x), g.Add(erf, 1.0)), 1)


def gelu_between_layers(g, x):
    return dense(g, g.Mul(g.Gelu(dense(g, x)), 2.0), 1)


def custom_split(g, x):
    operands = x, g.constant([1, 2]), g.constant(1)
    results = [Value("", x.dtype, (2, size)) for size in (1, 2)]
    return with_results(g, "SplitV", operands, results, num_split=2)


def custom_argmax_pool(g, x):
    results = [Value("", dtype, (1, 1, 2, 1)) for dtype in (x.dtype, DType.INT64)]
    window = {"ksize": [1, 1, 2, 1], "strides": [1, 1, 2, 1], "padding": "VALID"}
    return with_results(g, "MaxPoolWithArgmax", [x], results, **window)


def argmax_pool(g, x):
    pairs = g.Reshape(x, [1, 1, 2, 1, 2])
    starts = g.constant([[0], [2]], DType.INT64)
    return [
        g.ReduceMax(pairs, [4]),
        g.Add(g.ArgMax(pairs, 4, dtype=DType.INT64, output_type=4), starts),
    ]


def guarded_gather(g, x):
    indices = g.ArgMax(x, 1, dtype=DType.INT32, output_type=2)
    return g.Gather(x, g.FloorMod(g.Add(indices, 3), 3), axis=1)


def last(graph):
    return list(graph)[-1]


E = Example
EXAMPLES = {
    "common_subexpression_elimination": E(lambda g, x: g.Add(g.Tanh(x), g.Tanh(x)), "TANH ADD"),
    "convert_nchw_to_nhwc": E(
        lambda g, x: g.Add(g.Transpose(conv(g, g.Transpose(g.Relu(x), TO_NHWC)), TO_NCHW), x),
        "TRANSPOSE RELU CONV_2D TRANSPOSE ADD TRANSPOSE",
        (1, 3, 4, 6),
    ),
    "decompose_hardswish": E(lambda g, x: g.HardSwish(x), "ADD MUL MUL"),
    "decompose_softmax": E(lambda g, x: g.Softmax(x), "REDUCE_MAX SUB EXP SUM DIV"),
    "dynamic_batch_to_single_batch": E(
        lambda g, x: g.Tanh(x),
        "TANH",
        (None, 4, 6, 3),
        shows=lambda graph: graph.outputs[0].shape == IMAGE,
    ),
    "expand_broadcast_const": E(
        lambda g, x: g.Add(x, signed(1, 4, 6, 1)),
        "ADD",
        shows=lambda graph: last(graph).y.shape == IMAGE,
    ),
    "fold_add_v2": E(
        lambda g, x: g.Mul(x, tensorflow(g, "AddV2", constant(g, 3), g.constant(BETA))),
        "MUL",
        twin=lambda g, x: g.Mul(x, signed(3, seed=7) + BETA),
    ),
    "fold_cast": E(
        lambda g, x: g.Mul(x, g.Cast(g.constant([1, 2, 3]), dtype=DType.FLOAT32)), "MUL"
    ),
    "fold_densify": E(lambda g, x: g.Add(x, sparse(g, DType.FLOAT32)), "ADD", (9, 40)),
    "fold_dequantize": E(lambda g, x: g.Add(x, half(g, signed(3))), "ADD"),
    "fold_dwconv": E(lambda g, x: g.Add(x, dwconv(g, constant(g, *IMAGE))), "ADD"),
    "fold_fully_connected": E(lambda g, x: g.Add(x, dense(g, constant(g, *ROWS))), "ADD", ROWS),
    "fold_gather": E(lambda g, x: g.Add(x, g.Gather(constant(g, 5), [4, 0, 2])), "ADD"),
    "fold_mul": E(lambda g, x: g.Add(x, g.Mul(constant(g, 3), GAMMA)), "ADD"),
    "fold_reshape": E(lambda g, x: g.Add(x, g.Reshape(constant(g, 18), [6, 3])), "ADD"),
    "fold_shape": E(
        lambda g, x: g.Reshape(g.Transpose(x, [1, 0]), g.Shape(x)), "TRANSPOSE RESHAPE", ROWS
    ),
    "fold_sparse_to_dense": E(
        lambda g, x: g.Add(x, g.SparseToDense([[1]], [3], g.constant([2.0]), g.constant(0.5))),
        "ADD",
    ),
    "fold_squeeze": E(lambda g, x: g.Add(x, g.Squeeze(constant(g, 3, 1))), "ADD"),
    "forward_reshape_to_unaryop": E(lambda g, x: g.Neg(g.Reshape(x, [4, 18])), "NEG RESHAPE"),
    "forward_transpose_op": E(lambda g, x: g.Abs(g.Transpose(x, TO_NCHW)), "ABS TRANSPOSE"),
    "fuse_activation_function": E(lambda g, x: g.Relu6(conv(g, x)), "CONV_2D"),
    "fuse_add_to_fullyconnected_bias": E(
        lambda g, x: dense(g, g.Add(x, BETA)), "FULLY_CONNECTED", ROWS
    ),
    "fuse_add_with_conv": E(lambda g, x: g.Add(conv(g, x), BETA), "CONV_2D"),
    "fuse_add_with_fully_connected": E(
        lambda g, x: g.Add(dense(g, x), BETA), "FULLY_CONNECTED", ROWS
    ),
    "fuse_add_with_tconv": E(lambda g, x: g.Add(tconv(g, x), BETA), "TRANSPOSE_CONV"),
    "fuse_batchnorm_with_conv": E(lambda g, x: batchnorm(g, conv(g, x)), "CONV_2D"),
    "fuse_batchnorm_with_dwconv": E(lambda g, x: batchnorm(g, dwconv(g, x)), "DEPTHWISE_CONV_2D"),
    "fuse_batchnorm_with_tconv": E(lambda g, x: batchnorm(g, tconv(g, x)), "TRANSPOSE_CONV"),
    "fuse_gelu": E(erf_gelu, "GELU", twin=lambda g, x: g.Gelu(x)),
    "fuse_horizontal_fc_layers": E(
        lambda g, x: g.Add(dense(g, x), dense(g, x, 1)), "FULLY_CONNECTED", ROWS
    ),
    "fuse_instnorm": E(lambda g, x: tensorflow_norm(g, x, GAMMA), "INSTANCE_NORM"),
    "fuse_mean_with_mean": E(lambda g, x: g.Mean(g.Mean(x, [1]), [1]), "MEAN"),
    "fuse_mul_to_fullyconnected_weights": E(
        lambda g, x: dense(g, g.Mul(x, GAMMA)), "FULLY_CONNECTED", ROWS
    ),
    "fuse_mul_with_conv": E(lambda g, x: g.Mul(conv(g, x), GAMMA), "CONV_2D"),
    "fuse_mul_with_div": E(lambda g, x: g.Div(3.0, g.Mul(x, 2.0)), "DIV"),
    "fuse_mul_with_fullyconnected": E(
        lambda g, x: g.Mul(dense(g, x), GAMMA), "FULLY_CONNECTED", ROWS
    ),
    "fuse_mul_with_rmsnorm": E(lambda g, x: g.Mul(g.RmsNorm(x, BETA), GAMMA), "RMS_NORM"),
    "fuse_preactivation_batchnorm": E(preactivation, "CONV_2D ADD ADD CONV_2D"),
    "fuse_prelu": E(
        lambda g, x: g.Add(g.Relu(x), g.Mul(g.Mul(g.Sub(x, g.Abs(x)), GAMMA), 0.5)), "PRELU"
    ),
    "fuse_rmsnorm": E(rms_norm, "RMS_NORM"),
    "fuse_rope": E(
        lambda g, x: rotating_rope(
            g, x, signed(1, 1, 1, 8), signed(1, 1, 1, 8, seed=1), split_halves
        ),
        "ROPE",
        (1, 2, 3, 8),
    ),
    "fuse_rsqrt": E(lambda g, x: g.Div(1.0, g.Sqrt(g.Exp(x))), "EXP RSQRT"),
    "fuse_slice_with_tconv": E(
        lambda g, x: g.Slice(tconv(g, x, (9, 13), Padding.VALID), [0] * 4, [1, 8, 12, 3]),
        "TRANSPOSE_CONV",
    ),
    "fuse_transpose_with_mean": E(lambda g, x: g.Mean(g.Transpose(x, TO_NCHW), [2, 3]), "MEAN"),
    "make_batchnorm_gamma_positive": E(
        lambda g, x: batchnorm(g, x, BETA, Activation.RELU),
        "MUL ADD",
        twin=lambda g, x: batchnorm(g, x, BETA.clip(0), Activation.RELU),
        shows=lambda graph: (last(graph).x.producer.y.array > 0).all(),
    ),
    "remove_duplicate_const": E(
        lambda g, x: g.Add(g.Mul(x, GAMMA), GAMMA),
        "MUL ADD",
        shows=lambda graph: len({node.y for node in graph}) == 1,
    ),
    "remove_fakequant": E(
        lambda g, x: g.Tanh(fake_quant(g, x)), "TANH", twin=lambda g, x: g.Tanh(x)
    ),
    "remove_gather_guard": E(guarded_gather, "ARG_MAX GATHER", ROWS),
    "remove_qdq_for_mpo": E(
        lambda g, x: rounded(g, rounded(g, x), scale=0.001, dtype=DType.INT16),
        "QUANTIZE DEQUANTIZE",
        twin=lambda g, x: rounded(g, x, scale=0.001, dtype=DType.INT16),
    ),
    "remove_quantdequant": E(
        lambda g, x: g.Tanh(rounded(g, x)), "TANH", twin=lambda g, x: g.Tanh(x)
    ),
    "remove_redundant_quantize": E(
        lambda g, x: quantize(g, quantize(g, x), 0.1),
        "QUANTIZE",
        twin=lambda g, x: quantize(g, x, 0.1),
    ),
    "remove_redundant_reshape": E(lambda g, x: g.Reshape(g.Reshape(x, [4, 18]), [72]), "RESHAPE"),
    "remove_redundant_transpose": E(
        lambda g, x: g.Transpose(g.Transpose(x, TO_NCHW), TO_NCHW), "TRANSPOSE"
    ),
    "remove_unnecessary_add": E(lambda g, x: g.Tanh(g.Add(x, np.zeros(3))), "TANH"),
    "remove_unnecessary_cast": E(lambda g, x: g.Tanh(g.Cast(x, dtype=x.dtype)), "TANH"),
    "remove_unnecessary_div": E(lambda g, x: g.Tanh(g.Div(x, np.ones(3))), "TANH"),
    "remove_unnecessary_mul": E(lambda g, x: g.Tanh(g.Mul(x, np.ones(3))), "TANH"),
    "remove_unnecessary_reshape": E(lambda g, x: g.Tanh(g.Reshape(x, IMAGE)), "TANH"),
    "remove_unnecessary_slice": E(lambda g, x: g.Tanh(g.Slice(x, [0, 0], [-1, 3])), "TANH", ROWS),
    "remove_unnecessary_split": E(lambda g, x: g.Tanh(*g.Split(1, x, num_splits=1)), "TANH"),
    "remove_unnecessary_strided_slice": E(
        lambda g, x: g.Tanh(g.StridedSlice(x, [0, 0], ROWS, [1, 1])), "TANH", ROWS
    ),
    "remove_unnecessary_transpose": E(
        lambda g, x: g.Transpose(g.Reshape(g.Transpose(x, TO_NCHW), [1, 3, 24]), [0, 2, 1]),
        "RESHAPE",
    ),
    "replace_cw_mul_add_with_depthwise_conv": E(batchnorm, "DEPTHWISE_CONV_2D"),
    "replace_non_const_fc_with_batch_matmul": E(
        lambda g, x: g.FullyConnected(x, g.input([4, 3])), "BATCH_MATMUL", ROWS
    ),
    "replace_sub_with_add": E(lambda g, x: g.Sub(x, BETA), "ADD"),
    "replace_with_fc_gelu_fc": E(
        erf_between_layers, "FULLY_CONNECTED GELU FULLY_CONNECTED", ROWS, gelu_between_layers
    ),
    "resolve_customop_add": E(
        lambda g, x: tensorflow(
            g,
            "AddV2",
            x,
            tensorflow(g, "BroadcastTo", constant(g, 3), g.constant(IMAGE), shape=IMAGE),
        ),
        "ADD",
        twin=lambda g, x: g.Add(x, constant(g, 3)),
    ),
    "resolve_customop_batchmatmul": E(
        lambda g, x: tensorflow(g, "BatchMatMulV2", x, x, shape=(1, 4, 6, 6), adj_y=True),
        "BATCH_MATMUL",
        twin=lambda g, x: g.BatchMatMul(x, x, adj_y=True),
    ),
    "resolve_customop_matmul": E(
        lambda g, x: tensorflow(g, "MatMul", x, constant(g, 3, 3), transpose_b=True),
        "FULLY_CONNECTED",
        ROWS,
        lambda g, x: g.FullyConnected(x, constant(g, 3, 3)),
    ),
    "resolve_customop_max_pool_with_argmax": E(
        custom_argmax_pool,
        None,
        (1, 1, 4, 1),
        argmax_pool,
        lambda graph: not any(node.op.is_custom for node in graph),
    ),
    "resolve_customop_splitv": E(
        custom_split, "SPLIT_V", ROWS, lambda g, x: g.SplitV(x, [1, 2], 1, num_splits=2)
    ),
    "resolve_former_customop": E(
        lambda g, x: tensorflow(g, "BroadcastTo", x, g.constant([4, *ROWS]), shape=(4, *ROWS)),
        "BROADCAST_TO",
        ROWS,
        lambda g, x: g.BroadcastTo(x, [4, *ROWS]),
    ),
    "shuffle_weight_to_16x1float32": E(
        lambda g, x: g.FullyConnected(x, signed(32, 3)),
        "FULLY_CONNECTED",
        ROWS,
        shows=lambda graph: last(graph).weights_format,
    ),
    "substitute_expand_dims_to_reshape": E(lambda g, x: g.ExpandDims(x, 1), "RESHAPE", ROWS),
    "substitute_pack_to_reshape": E(lambda g, x: g.Pack(x, axis=1), "RESHAPE", ROWS),
    "substitute_padv2_to_pad": E(
        lambda g, x: g.MaxPool2D(
            g.PadV2(g.Relu(x), [[0, 0], [1, 1], [1, 1], [0, 0]], -1e30),
            padding=Padding.VALID,
            filter_height=3,
            filter_width=3,
        ),
        "RELU PAD MAX_POOL_2D",
    ),
    "substitute_splitv_to_split": E(lambda g, x: g.SplitV(x, [2, 2], 1, num_splits=2), "SPLIT"),
    "substitute_squeeze_to_reshape": E(lambda g, x: g.Squeeze(x), "RESHAPE"),
    "substitute_strided_slice_to_reshape": E(
        lambda g, x: g.StridedSlice(x, [0] * 4, IMAGE, [1] * 4, shrink_axis_mask=1), "RESHAPE"
    ),
    "substitute_transpose_to_reshape": E(lambda g, x: g.Transpose(x, [1, 2, 0, 3]), "RESHAPE"),
    "transform_min_max_to_relu6": E(lambda g, x: g.Maximum(g.Minimum(x, 6.0), 0.0), "RELU6"),
    "transform_min_relu_to_relu6": E(lambda g, x: g.Relu(g.Minimum(x, 6.0)), "RELU6"),
    "transform_sqrt_div_to_rsqrt_mul": E(lambda g, x: g.Div(x, g.Sqrt(g.Exp(x))), "EXP RSQRT MUL"),
    "unroll_unidirseqlstm": E(
        lstm, None, (1, 2, 3), shows=lambda graph: not any("LSTM" in node.kind for node in graph)
    ),
}
