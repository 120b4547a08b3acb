import numpy as np
import pytest

from circle_rewrite.ir import DType, Quantization
from tests.passes.cleanup.helpers import I8, check_cleaned, inner
from tests.support import (
    check_example,
    check_refused,
    check_rule,
    cut,
    each_example,
    each_refusal,
    model_of,
)

RESHAPED, GONE = ["RESHAPE", "PACK"], ["PACK"]


@each_example(
    ("same_shape", lambda g, x: g.Reshape(x, [-1, 1, 3]), GONE),
    ("same_shape", lambda g, x: g.Slice(x, [0, 0, 0], [-1, 1, 3]), GONE),
    ("same_shape", lambda g, x: g.Split(2, x, num_splits=1)[0], GONE),
    ("same_shape", lambda g, x: g.SplitV(x, [3], 2)[0], GONE),
    ("merge_reshapes", lambda g, x: g.Reshape(g.Reshape(x, [-1]), [-1, 3]), RESHAPED),
    ("merge_reshapes", lambda g, x: g.ExpandDims(g.Squeeze(x, squeeze_dims=(1,)), 1), GONE),
    ("always_a_reshape", lambda g, x: g.Squeeze(x, squeeze_dims=(-2,)), RESHAPED),
    ("always_a_reshape", lambda g, x: g.ExpandDims(x, -1), RESHAPED),
    ("always_a_reshape", lambda g, x: g.Pack(x, axis=2), RESHAPED),
    ("always_a_reshape", lambda g, x: g.Concatenation(x, axis=2), GONE),
    ("same_count", lambda g, x: g.Mean(x, [1]), RESHAPED),
    ("same_count", lambda g, x: g.Pad(x, np.zeros((3, 2))), GONE),
    ("same_count", lambda g, x: g.Tile(x, [1, 1, 1]), GONE),
    ("same_count", lambda g, x: g.Unpack(x, axis=1)[0], RESHAPED),
    ("whole_strided_slice", lambda g, x: cut(g, x, np.s_[:], np.s_[0:9]), GONE),
    ("strided_slice_as_reshape", lambda g, x: cut(g, x, np.s_[:], 0), RESHAPED),
    ("transpose_as_reshape", lambda g, x: g.Transpose(x, [1, 0, 2]), RESHAPED),
    ("gather_as_reshape", lambda g, x: g.Gather(x, [[0, 1, 2]], axis=-1), RESHAPED),
    ("reverse_of_single_elements", lambda g, x: g.ReverseV2(x, [1]), GONE),
    ("reverse_twice", lambda g, x: g.ReverseV2(g.ReverseV2(x, [2]), [-1]), GONE),
)
def test_copies_go(rule, compute, leaves, vary):
    check_rule(rule, model_of(inner(compute), [3, 1, 3]), leaves, vary=vary)


@each_refusal(
    ("same_shape", lambda g, x: g.Slice(x, [0, 0, 1], [3, 1, 2]), "changes the shape"),
    ("whole_strided_slice", lambda g, x: cut(g, x, np.s_[::-1]), "reverses"),
    ("strided_slice_as_reshape", lambda g, x: cut(g, x, np.s_[::-1], 0), "reverses"),
    ("transpose_as_reshape", lambda g, x: g.Transpose(x, [2, 1, 0]), "reorders"),
    ("gather_as_reshape", lambda g, x: g.Gather(x, [0, 2, 1]), "picks"),
    ("reverse_of_single_elements", lambda g, x: g.ReverseV2(x, [0]), "reorders"),
    ("reverse_twice", lambda g, x: g.ReverseV2(g.ReverseV2(x, [2]), [0]), "different axes"),
    ("same_count", lambda g, x: g.Sum(x, [0]), "element count"),
)
def test_operators_that_do_something_stay(rule, compute, because):
    check_refused(rule, model_of(compute, [3, 1, 3]), because)


def test_a_size_that_is_only_stored_as_1_is_not_1():
    check_refused("same_count", model_of(lambda g, x: g.Sum(x, [0]), [None, 3]))
    check_refused("transpose_as_reshape", model_of(lambda g, x: g.Transpose(x, [1, 0]), [None, 3]))


def test_two_unknown_sizes_keep_their_squeeze():
    example = model_of(lambda g, x: g.Squeeze(x, squeeze_dims=(1,)), [None, 1, None])
    check_refused("always_a_reshape", example, "more than one size")


def test_a_computed_shape_survives_the_merge():
    def compute(g, x, y):
        return g.Reshape(g.Reshape(g.Add(x, y), [-1]), g.Shape(y))

    check_example("merge_reshapes", model_of(compute, [1, 1], [None, None]))


@pytest.mark.parametrize("reduce", ["Mean", "Sum", "ReduceMax"])
@pytest.mark.parametrize(
    "kind", [I8, (DType.UINT8, Quantization.of(0.3, 77)), (DType.INT16, Quantization.of(0.01))]
)
def test_a_quantized_reduction_of_one_element_is_exact(reduce, kind):
    def compute(g, x):
        return getattr(g, reduce)(x, [1, 2], keep_dims=True, quantization=x.quantization)

    check_cleaned(model_of(inner(compute), ([1, 1, 1, 2048], *kind)), GONE)


def test_a_quantized_product_of_one_element_stays():
    def compute(g, x):
        return g.ReduceProd(x, [0], quantization=x.quantization)

    check_refused("same_count", model_of(compute, ([1, 256], *I8)), "rounds")


@pytest.mark.parametrize(
    "kind", [(), I8, (DType.UINT8, Quantization.of(0.3, 77)), (DType.INT16, Quantization.of(0.01))]
)
def test_resizes_and_pools_that_keep_each_pixel_go(kind):
    def compute(g, x):
        same = {"quantization": x.quantization}
        for how in ({}, {"align_corners": True}, {"half_pixel_centers": True}):
            x = g.ResizeBilinear(g.ResizeNearestNeighbor(x, [7, 49], **how), [7, 49], **how, **same)
        for pool in (g.MaxPool2D, g.AveragePool2D):
            x = pool(x, filter_height=1, filter_width=1, **same)
        return x

    check_cleaned(model_of(inner(compute), ([1, 7, 49, 3], *kind)), GONE)


@pytest.mark.parametrize(
    "compute",
    [
        lambda g, x: g.ResizeNearestNeighbor(
            x, [3, 3], align_corners=True, half_pixel_centers=True
        ),
        lambda g, x: g.MaxPool2D(x, filter_height=1, filter_width=1, activation=1),
        lambda g, x: g.MaxPool2D(x, filter_height=1, filter_width=1, stride_h=2),
        lambda g, x: g.MaxPool2D(x, filter_height=1, filter_width=2, padding=0),
    ],
)
def test_resizes_and_pools_that_change_a_pixel_stay(compute):
    check_refused("same_shape", model_of(inner(compute), [1, 3, 3, 1]))
