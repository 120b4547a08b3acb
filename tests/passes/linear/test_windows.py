from itertools import product

import numpy as np
import pytest

from circle_rewrite.ir import Activation, DType, Padding
from tests.passes.linear.layers import OPERATORS, QUANTIZED, C, hybrid, layer, source
from tests.support import (
    GraphBuilder,
    assert_same_results,
    check_example,
    check_refused,
    check_rule,
    kinds,
    optimized,
    signed,
)

PAD, POOL = "pad_into_convolution", "pad_into_max_pool"
DILATION, CROP = "dilated_convolution", "crop_after_transpose_conv"
VALID, SAME = Padding.VALID, Padding.SAME


def spatial(rows, columns=None):
    return [(0, 0), rows, columns or rows, (0, 0)]


def test_pad_becomes_same():
    g = GraphBuilder()
    y = layer(g, "conv", g.Pad(source(g), spatial((1, 1))), padding=VALID)
    check_rule(PAD, g.model(y), ["CONV_2D"])


def test_every_small_geometry_keeps_its_results():
    g, results, foldable = GraphBuilder(), [], 0
    inputs = {size: g.input([1, size, 2, 1]) for size in (6, 7)}
    for size, taps, stride, dilation, before, after, padding in product(
        inputs, (1, 2, 3), (1, 2, 3), (1, 2), range(3), range(3), Padding
    ):
        x = g.Pad(inputs[size], spatial((before, after), (0, 0)))
        options = {"stride_h": stride, "dilation_h_factor": dilation, "padding": padding}
        results.append(layer(g, "conv", x, shape=(1, taps, 1, 1), **options))
        total = max(0, (size - 1) // stride * stride + (taps - 1) * dilation + 1 - size)
        foldable += padding == VALID and (before, after) == (total // 2, total - total // 2)
    example = g.model(*results)
    model = check_example(PAD, example)
    assert len(example.main) - len(model.main) > foldable > 30


@pytest.mark.parametrize("dtype", QUANTIZED)
@pytest.mark.parametrize("kind", ["conv", "depthwise"])
def test_quantized_pads(kind, dtype):
    g = GraphBuilder()
    x = g.Pad(source(g, [2, 8, 8, C], dtype), spatial((0, 1)))
    y = layer(g, kind, x, padding=VALID, stride_h=2, stride_w=2)
    check_example(PAD, g.model(y), [OPERATORS[kind]])


@pytest.mark.parametrize("dilation", [1, 2])
@pytest.mark.parametrize(
    ("kind", "per_channel"), [("conv", False), ("conv", True), ("depthwise", True)]
)
def test_hybrid_kernels_pad_alike(kind, per_channel, dilation):
    g = GraphBuilder()
    x = g.Pad(g.Add(source(g), 5.0), spatial((dilation, dilation)))
    factors = {"dilation_h_factor": dilation, "dilation_w_factor": dilation}
    y = layer(g, kind, x, padding=VALID, store=hybrid(per_channel), **factors)
    check_example(PAD, g.model(y), ["ADD", OPERATORS[kind]])


def test_dynamic_sizes_only_at_stride_one():
    def example(margin, stride):
        g = GraphBuilder()
        x = g.Pad(g.input([None, None, None, C]), spatial(margin))
        return g.model(layer(g, "conv", x, padding=VALID, stride_h=stride, stride_w=stride))

    check_example(PAD, example((1, 1), 1), ["CONV_2D"])
    check_refused(PAD, example((1, 1), 2), "elsewhere")
    check_refused(PAD, example((0, 1), 2), "elsewhere")


def test_a_pad_with_several_readers():
    g = GraphBuilder()
    x = g.Pad(source(g), spatial((1, 1)))
    example = g.model(*(layer(g, kind, x, padding=VALID) for kind in ("conv", "depthwise")))
    check_example(PAD, example, ["CONV_2D", "DEPTHWISE_CONV_2D"])


def test_a_one_dimensional_convolution():
    g = GraphBuilder()
    x = g.ExpandDims(g.Pad(g.input([None, 9, C]), [(0, 0), (1, 1), (0, 0)]), 1)
    y = layer(g, "conv", x, shape=(C, 1, 3, C), padding=VALID)
    check_example(PAD, g.model(y), ["RESHAPE", "CONV_2D"])


def test_other_pads_stay():
    g = GraphBuilder()
    ones = g.PadV2(source(g), spatial((1, 1)), 1.0)
    check_refused(PAD, g.model(layer(g, "conv", ones, padding=VALID)), "does not add zeros")
    g = GraphBuilder()
    deeper = g.Pad(source(g, [2, C, C, 3]), [(0, 0), (1, 1), (1, 1), (0, 1)])
    check_refused(PAD, g.model(layer(g, "conv", deeper, padding=VALID)), "more than the height")


def pooled(g, x):
    window = {"filter_height": 3, "filter_width": 3, "padding": VALID}
    return g.model(g.MaxPool2D(x, **window, quantization=x.quantization))


def test_max_pool_takes_a_padding_that_never_wins():
    g = GraphBuilder()
    check_example(POOL, pooled(g, g.PadV2(source(g), spatial((1, 1)), -np.inf)), ["MAX_POOL_2D"])
    g = GraphBuilder()
    x = layer(g, "conv", source(g), activation=Activation.RELU)
    check_rule(POOL, pooled(g, g.Pad(x, spatial((1, 1)))), ["CONV_2D", "MAX_POOL_2D"])


@pytest.mark.parametrize("dtype", [DType.FLOAT32, DType.INT8])
def test_max_pool_keeps_zeros_that_can_win(dtype):
    g = GraphBuilder()
    check_refused(POOL, pooled(g, g.Pad(source(g, dtype=dtype), spatial((1, 1)))), "takes part")


def dilated(kind="conv", paddings=(2, 3), crops=(0, 1), dtype=DType.FLOAT32, **options):
    g = GraphBuilder()
    x = g.SpaceToBatchNd(source(g, [2, 7, 7, C], dtype), [2, 2], [paddings] * 2)
    y = layer(g, kind, x, **{"padding": VALID, **options})
    return g.model(g.BatchToSpaceNd(y, [2, 2], [crops] * 2))


def test_dilation():
    (conv,) = check_rule(DILATION, dilated(), ["CONV_2D"]).main
    assert (conv.padding, conv.dilation_h_factor, conv.dilation_w_factor) == (SAME, 2, 2)


@pytest.mark.parametrize(
    ("arguments", "leaves"),
    [
        ({"kind": "multiplier"}, ["DEPTHWISE_CONV_2D"]),
        ({"kind": "depthwise", "dtype": DType.INT8}, ["DEPTHWISE_CONV_2D"]),
        ({"dtype": DType.UINT8}, ["CONV_2D"]),
        ({"dtype": DType.INT16}, ["CONV_2D"]),
        ({"paddings": (0, 1)}, ["CONV_2D"]),
        ({"paddings": (3, 2), "crops": (1, 0)}, ["CONV_2D"]),
        ({"paddings": (4, 1)}, ["PAD", "CONV_2D"]),
        ({"paddings": (0, 1), "padding": SAME}, ["CONV_2D"]),
        ({"paddings": (0, 1), "padding": SAME, "shape": (C, 2, 2, C)}, ["PAD", "CONV_2D"]),
        ({"paddings": (4, 5), "dilation_h_factor": 2, "dilation_w_factor": 2}, ["CONV_2D"]),
    ],
)
def test_kinds_of_dilation(arguments, leaves):
    check_example(DILATION, dilated(**arguments), leaves)


def test_what_is_no_dilation():
    check_refused(DILATION, dilated(paddings=(0, 1), crops=(1, 0)), "crops more")
    check_refused(DILATION, dilated(stride_h=2))
    check_refused(DILATION, dilated(store=hybrid(per_channel=True)), "each part of the batch")


@pytest.mark.parametrize("axis", [1, 2])
def test_one_dimensional_dilation(axis):
    g = GraphBuilder()
    x = g.ExpandDims(g.SpaceToBatchNd(g.input([2, 8, C]), [3], [(3, 4)]), axis)
    y = layer(g, "conv", x, shape=(C, 1, 3, C) if axis == 1 else (C, 3, 1, C), padding=VALID)
    y = g.BatchToSpaceNd(g.Squeeze(y, squeeze_dims=(axis,)), [3], [(0, 1)])
    check_example(DILATION, g.model(y), ["RESHAPE", "CONV_2D", "SQUEEZE"])


def test_dilation_with_computed_paddings_and_a_bias_on_each_side():
    g = GraphBuilder()
    x = g.input([None, None, None, C])
    extra = g.FloorMod(g.Sub(0, g.Slice(g.Shape(x), [1], [2])), 3)
    crops = g.Pack(g.constant([0, 0]), extra, axis=1)
    y = layer(g, "conv", g.SpaceToBatchNd(x, [3, 3], g.Add(crops, 3)), padding=VALID)
    example = g.model(g.Add(g.BatchToSpaceNd(g.Add(y, 1.0), [3, 3], crops), 2.0))
    model, _ = optimized(example)
    assert kinds(model) == ["CONV_2D"]
    assert_same_results(example, model)


def cropped(begin, size, margin=None, dtype=DType.FLOAT32, stride=2):
    g = GraphBuilder()
    x = source(g, dtype=dtype)
    x = g.Pad(x, spatial(margin)) if margin else x
    full = [(x.shape[1] - 1) * stride + 4] * 2
    options = {"stride_h": stride, "stride_w": stride, "padding": VALID}
    y = layer(g, "tconv", x, shape=(C, 4, 4, C), size=full, **options)
    return g.model(g.Slice(y, [0, *begin], [-1, *size]))


def test_a_crop_becomes_same():
    check_rule(CROP, cropped([1, 1, 0], [8, 8, C]), ["TRANSPOSE_CONV"])


@pytest.mark.parametrize(
    ("arguments", "leaves"),
    [
        (([1, 1, 1], [8, 7, 2]), ["TRANSPOSE_CONV"]),
        (([3, 3, 0], [8, 8, C], (1, 0)), ["TRANSPOSE_CONV"]),
        (([2, 2, 1], [4, 5, 2], (2, 0), DType.INT8, 1), ["TRANSPOSE_CONV", "SLICE"]),
    ],
)
def test_kinds_of_crops(arguments, leaves):
    check_example(CROP, cropped(*arguments), leaves)


def test_a_uint8_crop_only_if_no_result_is_left_over_from_the_blocks():
    check_example(CROP, cropped([1, 1, 0], [8, 8, C], dtype=DType.UINT8), ["TRANSPOSE_CONV"])
    check_refused(CROP, cropped([1, 1, 0], [7, 7, C], dtype=DType.UINT8), "last few results")


def test_crops_that_stay():
    check_refused(CROP, cropped([0, 0, 0], [8, 8, C]), "neither SAME nor VALID")
    check_refused(CROP, cropped([1, 1, 0], [6, 6, C]), "neither SAME nor VALID")
    check_refused(CROP, cropped([0, 0, 0], [8, 8, C], (1, 0)))


def keras_transpose_conv(g, x, taps, size, **options):
    sizes = g.Unpack(g.Shape(x), axis=0)
    spatial = map(g.constant, size) if size else sizes[1:3]
    shape = g.Pack(sizes[0], *spatial, g.constant(C), axis=0)
    return g.TransposeConv(shape, signed(C, taps, taps, C), x, signed(C), **options)


@pytest.mark.parametrize(("margin", "slices"), [(0, 0), (2, 1)])
def test_a_crop_with_a_dynamic_batch(margin, slices):
    g = GraphBuilder()
    x = source(g, [None, C, C, C])
    x = g.Pad(x, spatial((margin, 0))) if margin else x
    y = keras_transpose_conv(g, x, 4, [10 + 2 * margin] * 2, stride_h=2, stride_w=2, padding=VALID)
    start = 3 * margin or 1
    masks = {"begin_mask": 9, "end_mask": 9}
    y = g.StridedSlice(y, [0, start, start, 0], [0, -1, -1, 0], [1] * 4, **masks)
    left = kinds(check_example(CROP, g.model(y)))
    assert left == [*left[: left.index("PACK")], "PACK", "TRANSPOSE_CONV", *["SLICE"] * slices]


def test_a_transpose_conv_of_dynamic_size_is_a_convolution():
    g = GraphBuilder()
    y = keras_transpose_conv(g, source(g, [None, None, None, C]), 3, None)
    check_example("unstrided_transpose_conv", g.model(y), ["CONV_2D"])


def test_a_transpose_conv_without_stride_is_a_convolution():
    def example(*window, **options):
        g = GraphBuilder()
        return g.model(layer(g, "tconv", source(g), shape=(C, *window, C), **options))

    rule = "unstrided_transpose_conv"
    check_rule(rule, example(3, 5), ["CONV_2D"])
    check_example(rule, example(1, 1, padding=VALID, bias=False), ["CONV_2D"])
    check_refused(rule, example(2, 2), "not centred")
    check_refused(rule, example(3, 3, padding=VALID, size=(6, 6)), "not centred")
