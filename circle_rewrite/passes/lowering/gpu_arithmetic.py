"""Operators in the forms that the GPU delegate's shaders have, and compute rightly."""

import math
from functools import partial

import numpy as np

from circle_rewrite.ir import Array, DType, Node, Padding, Quantization, Value
from circle_rewrite.ops import SPLITS, Emitter, stored_constant
from circle_rewrite.ops.axes import named_axes
from circle_rewrite.ops.shapes import only_axis
from circle_rewrite.passes.lowering import lowering
from circle_rewrite.passes.lowering.arithmetic import (
    add_in_pairs,
    clamp_by_extremes,
    leak_by_extremes,
)
from circle_rewrite.passes.lowering.merge_axes import accepted, in_the_middle, sliced, viewed_as
from circle_rewrite.passes.shared.channels import bias_for
from circle_rewrite.passes.shared.parts import parts_of
from circle_rewrite.passes.shared.patterns import Elementwise
from circle_rewrite.passes.shared.values import numbers_of, pad_amounts
from circle_rewrite.rewrite import (
    ANY,
    ANY_SCALE,
    SAME_SCALE,
    Builder,
    Const,
    Pass,
    Rewriter,
    Var,
    broadcasts_to,
    require,
    static_shape,
)
from circle_rewrite.rewrite import operators as op
from circle_rewrite.targets.checks.gpu_faults import lacks_bias_scales, skips_pixels, top_paddings
from circle_rewrite.targets.checks.gpu_fusions import wrong_fusion

lower_for_shaders = Pass(
    "lower_for_shaders",
    "What the GPU delegate lacks or computes wrongly becomes what it has, and computes rightly.",
    grows_file=True,
)

x = Var("x")
_rule = partial(lowering, into=lower_for_shaders, quantized=ANY_SCALE)


@lower_for_shaders.rule(op.PRelu(x, Const("slope")), quantized=ANY_SCALE)
def slope_per_channel(b: Builder, x: Value, slope: Array) -> Value:
    """prelu(x, a) → prelu(x, a as a vector of one slope for each channel)"""
    channels, old = static_shape(x)[-1:], b.value("slope")
    require(channels and slope.shape != channels, "the slope has that shape already")
    require(slope.size and broadcasts_to(slope, x), "the slope would enlarge the input")
    require(not old.has_several_scales, "the slope has several scales")
    rows = slope.reshape(-1, *slope.shape[-1:] or [1])
    require((rows == rows[0]).all(), "the slope does not only depend on the channel")
    vector = np.broadcast_to(rows[0], channels)
    return b.like(b.root, x, b.constant(vector, old.dtype, old.quantization))


@_rule((op.Conv2D | op.DepthwiseConv2D | op.TransposeConv).any("layer"))
def restore_bias_scales(b: Builder, layer: Node) -> Value:
    """An integer convolution whose bias has no scales → one with those that kernels assume"""
    require(lacks_bias_scales(layer), "its bias lacks nothing")
    require(layer.x.quantization and layer.filter.quantization, "it is not quantized")
    bias = bias_for(layer.x, layer.filter, numbers_of(layer.bias))
    return b.like(layer, *(bias if each is layer.bias else each for each in layer.inputs))


# Any other slope, and what else the delegate lacks, are decomposed as for any other target.
lowering(op.PRelu(x, Var("alpha")), into=lower_for_shaders)(leak_by_extremes)
lowering(op.Relu0To1(x).node("relu"), into=lower_for_shaders)(clamp_by_extremes)
lowering(op.AddN(...).node("node"), into=lower_for_shaders)(add_in_pairs)


@lowering(op.PRelu(x, Var("alpha")), into=lower_for_shaders)
def leak_at_full_rank(b: Builder, x: Value, alpha: Value) -> Value:
    """prelu(x, alpha) → the same decomposition, with the rank that a batch needs of alpha"""
    added = len(static_shape(x)) - len(static_shape(alpha))
    require(static_shape(x)[:1] != (1,), "it has no batch")
    return leak_by_extremes(b, x, viewed_as(b, alpha, (1,) * added + static_shape(alpha)))


@lowering(op.Softmax(x, beta=Var("beta")), into=lower_for_shaders)
def softmax_without_beta(b: Builder, x: Value, beta: float) -> list[Value]:
    """softmax(x, beta) → softmax(beta * x)"""
    require(beta > 0 and beta != 1 and x.dtype is DType.FLOAT32, "its beta is not the obstacle")
    return accepted(b, b.Softmax(b.Mul(x, beta)))


@lowering(op.BroadcastTo(Const("c"), ...), into=lower_for_shaders, quantized=SAME_SCALE)
def store_broadcast_constant(b: Builder, c: Array) -> Array:
    """broadcast_to(constant) → the constant written out, up to a megabyte"""
    stored = np.broadcast_to(c, static_shape(b.result))
    require(stored.nbytes <= 1 << 20, "the result is too large to store")
    return stored


@_rule((op.Maximum | op.Sub)(x, x, options=ANY, activation=ANY))
def tell_operands_apart(b: Builder, x: Value) -> list[Value]:
    """f(x, x) → f(x, a copy of x)"""
    return accepted(b, b.like(b.root, x, b.identity(x)))


@_rule(Elementwise.any("node"))
def repeat_along_batch(b: Builder, node: Node) -> list[Value]:
    """f(x, constant), where only the constant has a batch → f(tile(x), constant)"""
    shape = static_shape(b.result)
    require(any(map(stored_constant, node.data)), "it has no constant operand")

    def repeated(value: Value) -> Value:
        own = (1,) * (len(shape) - (value.rank or 0)) + static_shape(value)
        if stored_constant(value) or own[:1] == shape[:1]:
            return value
        return b.Tile(viewed_as(b, value, own), [shape[0], *[1] * (len(shape) - 1)])

    return accepted(b, b.like(node, *map(repeated, node.data)))


@_rule(op.FullyConnected.any("node"))
def flatten_before_dense(b: Builder, node: Node) -> list[Value]:
    """fully_connected(x) → fully_connected(x as a matrix)"""
    count, depth = math.prod(static_shape(node.x)), static_shape(node.filter)[-1]
    require(depth, "the filter is empty")
    return accepted(b, b.like(node, viewed_as(b, node.x, [count // depth, depth])))


@_rule(op.LeakyRelu(x, alpha=Var("alpha")))
def leak_by_prelu(b: Builder, x: Value, alpha: float) -> list[Value]:
    """leaky_relu(x, alpha) → prelu(x, alpha for each channel)"""
    slope, scale = np.full(static_shape(x)[-1:], alpha), None
    require(not 0 <= alpha <= 1, "its slope is not the obstacle")
    if x.quantization:  # The slope is one step of its scale, so both kernels round alike.
        scale = Quantization.of(abs(alpha), int(x.dtype is DType.UINT8))
        slope = scale.quantize(slope, x.dtype)
    stored = b.constant(slope, x.dtype, scale)
    return accepted(b, b.PRelu(x, stored, quantization=b.result.quantization))


@_rule((op.Pad | op.PadV2 | op.MirrorPad).any("node"))
def pad_batch_apart(b: Builder, node: Node) -> list[Value]:
    """pad(x) → a pad of the first axis on a view, and one of the other axes"""
    shape, amounts = static_shape(node.x), pad_amounts(node)
    require(amounts[:1].any() and amounts[1:].any(), "it does not pad the batch and more")
    rows = viewed_as(b, node.x, [1, 1, shape[0], math.prod(shape[1:])])
    rows = b.like(node, rows, [[0, 0], [0, 0], amounts[0].tolist(), [0, 0]])
    batch = viewed_as(b, rows, [static_shape(b.result)[0], *shape[1:]])
    return accepted(b, b.like(node, batch, [[0, 0], *amounts[1:].tolist()]))


@_rule((op.ArgMax | op.ReverseV2).any("node"))
def channels_as_width(b: Builder, node: Node) -> list[Value]:
    """arg_max(x, -1) or reverse(x, -1) → the same along the width"""
    shape, axes = static_shape(node.x), named_axes(node)
    require(axes[-1:] == [len(shape) - 1], "it does not work along the channels")
    if node.kind == "ARG_MAX":  # A transpose spares the int32 result a RESHAPE on the CPU.
        last = len(shape) - 1
        require(last, "it is a vector")
        swapped = b.Transpose(node.x, [*range(last - 1), last, last - 1])
        return accepted(b, b.like(node, swapped, last - 1))
    rest = b.like(node, node.x, axes[:-1]) if axes[:-1] else node.x
    view = viewed_as(b, rest, [1, math.prod(shape[:-1]), shape[-1], 1])
    return accepted(b, b.like(node, view, [2]))


@lowering(op.Cumsum.any("node"), into=lower_for_shaders)
def plain_running_sum(b: Builder, node: Node) -> list[Value]:
    """cumsum(x, exclusive, reverse) → a plain one of a shifted or reversed x"""
    require(node.exclusive or node.reverse, "it is plain")
    view = [1, *in_the_middle(static_shape(node.x), only_axis(node))]
    terms = viewed_as(b, node.x, view)
    terms = b.ReverseV2(terms, [2]) if node.reverse else terms
    if node.exclusive:
        terms = b.Slice(b.Pad(terms, [[0, 0], [0, 0], [1, 0], [0, 0]]), [0] * 4, view)
    sums = b.Cumsum(terms, 2)
    return accepted(b, b.ReverseV2(sums, [2]) if node.reverse else sums)


@_rule(op.TransposeConv.any("node"))
def crop_instead_of_same(b: Builder, node: Node) -> list[Value]:
    """transpose_conv(x, SAME) → slice(transpose_conv(x, VALID))"""
    require(node.padding == Padding.SAME, "it is not padded")
    result, (_, height, width, _), taps = map(static_shape, (b.result, node.x, node.filter))
    rows = (height - 1) * node.stride_h + max(taps[1], node.stride_h)
    columns = (width - 1) * node.stride_w + max(taps[2], node.stride_w)
    whole = b.like(node, shape=[result[0], rows, columns, result[3]], padding=Padding.VALID)
    return accepted(b, b.Slice(whole, [0, *top_paddings(node, b.result), 0], result))


@_rule(op.DepthwiseConv2D.any("node"))
def repeat_channels_first(b: Builder, node: Node) -> list[Value]:
    """A 1x1 depthwise convolution with a multiplier → a GATHER of channels, and one without"""
    depth, (_, rows, columns, count) = static_shape(node.x)[3], static_shape(node.filter)
    require(rows == columns == 1 < depth < count, "it is no 1x1 filter with a multiplier")
    return accepted(b, b.like(node, b.Gather(node.x, np.arange(count) * depth // count, axis=3)))


@_rule(op.Conv2D.any("node"))
def widen_strided_filter(b: Builder, node: Node) -> Value:
    """A quantized 1x1 convolution with strides → a 1x2 one, whose second column is zero"""
    # A slice ahead of it would change the range that a hybrid layer finds in its input.
    require(skips_pixels(node), "it is no strided 1x1 filter of integers")
    weights = np.pad(numbers_of(node.filter), [(0, 0), (0, 0), (0, 1), (0, 0)])
    kernel = b.constant(weights, DType.INT8, node.filter.quantization)
    return b.like(node, node.x, kernel, padding=Padding.SAME, dilation_w_factor=1)


def _as_slices(b: Builder) -> list[Value]:
    cuts = ({axis: p.along(axis) for axis in p.cut_axes} for p in parts_of(b.root.outputs))
    return accepted(b, *(sliced(b, b.root.x, spans) for spans in cuts))


def _opaque_copy(b: Emitter, x: Value) -> Value:
    """The accelerator drops a RESHAPE that does nothing. This it keeps, in the writer's shader."""
    lowest = (np.finfo if x.dtype.is_float else np.iinfo)(x.dtype.numpy).min
    return b.Maximum(x, b.constant(lowest, x.dtype, x.quantization), quantization=x.quantization)


@_rule(op.BatchMatMul(x, x, options=ANY))
def square_by_copy(b: Builder, x: Value) -> list[Value]:
    """x @ x → x @ maximum(x, lowest)"""
    return accepted(b, b.like(b.root, x, _opaque_copy(b, x)))


@lower_for_shaders.graph_step
def prevent_wrong_fusions(rewriter: Rewriter) -> None:
    """g(f(x)), which must not be fused → g(maximum(f(x), lowest)), or slices for a split"""
    for value in [value for node in rewriter.graph for value in node.outputs]:
        if not (found := wrong_fusion(value, value.users, value.is_output)):
            continue
        if value.producer and value.producer.kind in SPLITS:
            rewriter.rewrite(value.producer, _as_slices)
        else:
            reader, b = found[0], Emitter()
            with rewriter.transaction(reader) as edit:
                copy = _opaque_copy(b, value)
                edit.insert(b.nodes, reader)
                for position, operand in enumerate(reader.inputs):
                    if operand is value:
                        edit.set_operand(reader, position, copy)
