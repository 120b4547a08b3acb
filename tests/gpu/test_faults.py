"""Each form that the accelerator gets wrong: that it does, and that no result of ours has it."""

import numpy as np
import pytest

from circle_rewrite import DType, Padding
from circle_rewrite.formats import to_bytes
from circle_rewrite.runtime import Gpu
from tests.gpu.accelerator import expected, is_right
from tests.gpu.check import check_seed, faults
from tests.support.checks import assert_same_results, check_refused, optimized
from tests.support.graphs import copy, cut, half, kinds, model_of, quantized, signed
from tests.support.quantizing import to_int8

IMAGE = [1, 4, 3, 5]
RIM = [[0, 0], [1, 1], [1, 1], [0, 0]]
POOL = {"filter_height": 2, "filter_width": 2, "padding": Padding.VALID}


def conv(g, x, **options):
    return g.Conv2D(x, signed(5, 3, 3, 5), signed(5), **options)


def shortcut(g, x):
    return g.Conv2D(x, signed(8, 1, 1, 5), signed(8), stride_h=2, stride_w=2)


def dense(g, x, depth=5, **options):
    return g.FullyConnected(x, signed(6, depth), signed(6), **options)


def upsampled(g, x, height, width, padding, rows=3):
    options = {"stride_h": 2, "stride_w": 2, "padding": padding}
    return g.TransposeConv([1, height, width, 2], signed(2, rows, 3, 5), x, signed(2), **options)


def gated(g, x):
    gate, value = g.Split(1, x, num_splits=2)
    return g.Mul(g.Logistic(gate), value)


WRONG = {
    "constant matrix": (lambda g, x: g.Add(x, signed(3, 5)), [3, 5]),
    "float16 column": (lambda g, x: g.Mul(x, half(g, signed(2, 1, 1))), [2, 3, 5]),
    "constant vector": (lambda g, x: g.Maximum(x, signed(5)), [5]),
    "rank from a constant": (lambda g, x: g.Sub(signed(2, 3, 5), x), [3, 5]),
    "batch from a constant": (lambda g, x: g.Add(x, signed(2, 1, 3, 5)), [1, 4, 1, 5]),
    "flattening dense": (lambda g, x: dense(g, x, 60), IMAGE),
    "int8 strided 1x1": (shortcut, IMAGE),
    "dense on a vector": (dense, [5]),
    "int8 dense of rank 3": (dense, [1, 3, 5]),
    "SAME on an odd input": (lambda g, x: upsampled(g, x, 8, 6, Padding.SAME), IMAGE),
    "steep leak": (lambda g, x: g.LeakyRelu(x, alpha=1.5), IMAGE),
    "int8 negative leak": (lambda g, x: g.LeakyRelu(x, alpha=-0.7), IMAGE),
    "slopes on a batch": (lambda g, x: g.PRelu(x, signed(4, 3, 5)), [2, 4, 3, 5]),
    "pad of rank 3": (lambda g, x: g.Pad(x, RIM[:3]), [2, 3, 5]),
    "pad into a batch": (lambda g, x: g.Pad(x, [[1, 0], [0, 0], [1, 0], [0, 0]]), IMAGE),
    "reversed channels": (lambda g, x: g.ReverseV2(x, [3]), IMAGE),
    "arg_max of channels": (lambda g, x: g.ArgMax(x, 3, dtype=DType.INT32), [2, 4, 3, 2]),
    "cumsum of a matrix": (lambda g, x: g.Cumsum(x, 0), [3, 5]),
    "cumsum backwards": (lambda g, x: g.Cumsum(x, 1, exclusive=True, reverse=True), IMAGE),
    "softmax of a vector": (lambda g, x: g.Softmax(x), [5]),
    "low condition": (
        lambda g, x: g.SelectV2(g.constant(signed(3, 5) > 0, DType.BOOL), x, g.Abs(x)),
        [2, 4, 3, 5],
    ),
    "square of a matrix": (lambda g, x: g.BatchMatmul(x, x), [1, 4, 4]),
    "pack of one tensor": (lambda g, x: g.Pack(x, x, axis=1), [2, 3]),
    "output before a factor": (lambda g, x: [y := conv(g, x), g.Add(y, y)], IMAGE),
    "output before a layer": (lambda g, x: [y := g.Mul(x, signed(5)), conv(g, y)], IMAGE),
    "output before a padded layer": (
        lambda g, x: [y := g.Add(x, x), conv(g, g.Pad(y, RIM), padding=Padding.VALID)],
        IMAGE,
    ),
    "reader on the CPU": (lambda g, x: [g.LogSoftmax(y := conv(g, x)), g.Mul(y, 3.0)], IMAGE),
    "reader of rank 5": (
        lambda g, x: [g.Reshape(y := conv(g, x), [1, *IMAGE]), g.Mul(y, 3.0)],
        IMAGE,
    ),
    "pad before a mean": (lambda g, x: g.AveragePool2D(g.Pad(x, RIM), **POOL), IMAGE),
    "pad before a maximum": (lambda g, x: g.MaxPool2D(g.Pad(x, RIM), **POOL), IMAGE),
    "pad of ones": (lambda g, x: conv(g, g.PadV2(x, RIM, 1.0), padding=Padding.VALID), IMAGE),
    "parts stacked": (lambda g, x: g.Pack(*g.Unpack(x, axis=1)[::-1], axis=1), [8, 4]),
    "parts added": (lambda g, x: g.Add(*g.Split(1, x, num_splits=2)), IMAGE),
    "first part as a gate": (gated, IMAGE),
    "whole slice beside its source": (
        lambda g, x: g.Add(g.Sub(x, g.Slice(x, [0] * 4, IMAGE)), x),
        IMAGE,
    ),
    "whole slice of an output": (lambda g, x: [y := g.Tanh(x), cut(g, y)], IMAGE),
    "1x1 with a multiplier": (
        lambda g, x: g.DepthwiseConv2D(x, signed(1, 1, 1, 10), signed(10)),
        IMAGE,
    ),
    "SAME on an odd input, one row high": (
        lambda g, x: upsampled(g, x, 8, 6, Padding.SAME, 1),
        IMAGE,
    ),
    "parts swapped": (lambda g, x: g.Concatenation(*g.SplitV(x, [1, 3], 1)[::-1], axis=1), IMAGE),
}


def tokens(g, x):
    """A transformer's position embedding, between the reshapes that layout would remove."""
    x = g.Add(g.Reshape(x, [1, 6, 5]), signed(1, 6, 5))
    return g.Tanh(g.Reshape(x, [6, 5]))


def turned(g, x):
    return g.Transpose(x, [0, 2, 1, 3])


# Each is right on the accelerator, and a default pass could make it wrong.
TEMPTING = {
    "position embedding": (tokens, [6, 5]),
    "reshape before dense": (lambda g, x: dense(g, g.Reshape(x, [1, 60]), 60), IMAGE),
    "steep leak by a minimum": (lambda g, x: g.Minimum(x, g.Mul(x, 1.5)), IMAGE),
    "operand that folds": (lambda g, x: g.Add(x, g.Abs(g.constant(signed(3, 5)))), [3, 5]),
    "output before a SUB": (lambda g, x: [y := conv(g, x), g.Sub(y, signed(5))], IMAGE),
    "transposes before a pool": (
        lambda g, x: g.AveragePool2D(turned(g, turned(g, g.Pad(x, RIM))), **POOL),
        IMAGE,
    ),
    "crop after upsampling": (
        lambda g, x: g.Slice(upsampled(g, x, 9, 7, Padding.VALID), [0] * 4, [1, 8, 6, 2]),
        IMAGE,
    ),
    "slices that tile": (
        lambda g, x: g.Add(cut(g, x, np.s_[:], np.s_[:2]), cut(g, x, np.s_[:], np.s_[2:])),
        IMAGE,
    ),
    "equal factors": (lambda g, x: g.BatchMatmul(g.Abs(x), g.Abs(x)), [1, 4, 4]),
}


def example(table, name):
    model = copy(model_of(*table[name]))
    if name.startswith("int8"):
        to_int8(model)
    return copy(model)


@pytest.fixture(scope="module")
def gpu():
    if not Gpu().is_available():
        pytest.skip("the GPU accelerator finds no driver")


@pytest.mark.parametrize("name", WRONG)
def test_the_target_lowers_each_form(name):
    original = example(WRONG, name)
    model, result = optimized(original, target="gpu")
    assert faults(original) and not faults(model) and not result.failures
    assert_same_results(original, model)
    assert to_bytes(optimized(model, target="gpu")[0]) == to_bytes(model)


# Each rule, a form that it lowers, and a neighbouring form that is right as it is.
LOWERINGS = [
    ("leak_at_full_rank", "slopes on a batch", lambda g, x: g.PRelu(x, signed(4, 3, 5))),
    ("repeat_along_batch", "batch from a constant", lambda g, x: g.Add(x, signed(1, 1, 3, 5))),
    ("flatten_before_dense", "flattening dense", dense),
    ("leak_by_prelu", "int8 negative leak", lambda g, x: g.LeakyRelu(x, alpha=0.2)),
    ("pad_batch_apart", "pad into a batch", lambda g, x: g.Pad(x, RIM)),
    ("channels_as_width", "reversed channels", lambda g, x: g.ReverseV2(x, [2])),
    ("plain_running_sum", "cumsum backwards", lambda g, x: g.Cumsum(x, 1)),
    (
        "crop_instead_of_same",
        "SAME on an odd input",
        lambda g, x: upsampled(g, x, 9, 7, Padding.VALID),
    ),
    (
        "repeat_channels_first",
        "1x1 with a multiplier",
        lambda g, x: g.DepthwiseConv2D(x, signed(1, 2, 2, 10), signed(10)),
    ),
    ("widen_strided_filter", "int8 strided 1x1", shortcut),
    ("square_by_copy", "square of a matrix", lambda g, x: g.BatchMatmul(x, g.Abs(x), adj_y=True)),
    ("prevent_wrong_fusions", "output before a factor", lambda g, x: g.Mul(conv(g, x), 3.0)),
]


@pytest.mark.parametrize(("rule", "name", "right"), LOWERINGS, ids=[row[0] for row in LOWERINGS])
def test_each_lowering_fires_only_where_it_must(rule, name, right):
    _, result = optimized(example(WRONG, name), target="gpu")
    assert rule in {rewrite.rule for rewrite in result.rewrites}
    check_refused(rule, model_of(right, IMAGE), target="gpu")


@pytest.mark.parametrize("name", WRONG)
def test_each_form_is_wrong_there_until_it_is_lowered(gpu, name):
    original = example(WRONG, name)
    data = expected(to_bytes(original), seed=1)
    assert not is_right(to_bytes(original), *data)
    assert is_right(to_bytes(optimized(original, target="gpu")[0]), *data)


@pytest.mark.parametrize("options", [{}, {"fixed_shapes": True}, {"target": "gpu"}])
@pytest.mark.parametrize("name", TEMPTING)
def test_no_rule_creates_a_form(name, options):
    original = example(TEMPTING, name)
    assert not faults(original) and not faults(optimized(original, **options)[0])


@pytest.mark.parametrize("name", TEMPTING)
def test_firmware_is_not_held_to_the_accelerator(name):
    assert faults(optimized(example(TEMPTING, name), target="tflm")[0])


def test_a_model_that_came_with_a_form_loses_no_rewrite():
    model, _ = optimized(model_of(lambda g, x: g.Sub(x, signed(3, 5)), [3, 5]))
    assert kinds(model) == ["ADD"]


def test_a_pass_that_the_user_names_may_create_a_form_and_says_so():
    original = example(TEMPTING, "steep leak by a minimum")
    model, result = optimized(original, enable=["fuse_leaky_relu"])
    assert kinds(model) == ["LEAKY_RELU"]
    assert any("--target gpu" in note and "slope from 0 to 1" in note for note in result.notes)


@pytest.mark.parametrize(("shape", "is_wrong"), [([6, 1, 4], True), ([1, 6, 1, 4], False)])
def test_an_update_along_the_first_axis_needs_rank_4(shape, is_wrong):
    item, begin = [*shape[:-3], 1, 1, 4], ([len(shape)], DType.INT32)
    model = model_of(lambda g, *operands: g.DynamicUpdateSlice(*operands), shape, item, begin)
    assert bool(faults(model)) == is_wrong


def test_a_hybrid_1x1_filter_with_strides_is_widened_too():
    def compute(g, x):
        kernel = quantized(g, signed(8, 1, 1, 5), [0.02] * 8)
        return g.Conv2D(x, kernel, signed(8), stride_w=3, padding=Padding.VALID)

    model, _ = optimized(original := model_of(compute, [1, 3, 7, 5]), target="gpu")
    assert faults(original) and not faults(model)
    assert_same_results(original, model)


def test_a_constant_of_equal_rows_is_right():
    assert not faults(model_of(lambda g, x: g.Add(x, np.tile(signed(5), (3, 1))), [3, 5]))


def test_a_form_that_stays_fails_the_run():
    _, result = optimized(example(WRONG, "steep leak"), target="gpu", disable=["lower_for_shaders"])
    assert "assumes a slope from 0 to 1" in result.failures[0]


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs(gpu, seed):
    assert check_seed(seed) != "LiteRT does not run it"
