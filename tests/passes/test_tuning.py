"""Each form is held to the bits of TFLite Micro's kernels."""

from functools import partial

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from circle_rewrite import Activation, DType, GraphBuilder, Padding, edit
from circle_rewrite.analysis.memory.forecast import Forecast
from circle_rewrite.passes.tuning.layers import (
    ALL_COLUMNS,
    dense_as_convolution,
    fold_columns_into_channels,
    pointwise_on_half_pixels,
    unfold_columns,
)
from circle_rewrite.passes.tuning.tables import tabulate_int8
from circle_rewrite.rewrite import Session
from circle_rewrite.rewrite.driver import run_passes
from circle_rewrite.rewrite.pricing import Pricing, RunLimits
from circle_rewrite.targets import load_target
from circle_rewrite.targets.costs import cost_model
from tests.support.checks import optimized
from tests.support.graphs import kinds
from tests.support.int8 import Q, int8_input, layer, random_int8, stored
from tests.support.networks import mobile_network
from tests.targets.micro import assert_same_bits, on_micro

IMAGE = (1, 24, 24, 32)


def example(compute, shape=IMAGE):
    """A second, large tensor can be overwritten in place, which leaves RAM to spend."""
    g = GraphBuilder()
    results = compute(g, int8_input(g, shape))
    spare = g.Neg(g.Neg(g.input((1, 100_000))))
    return g.model(*(results if isinstance(results, list) else [results]), g.Abs(spare))


def silu(g, x):
    return g.Mul(x, g.Logistic(x, quantization=Q(1 / 256, -128)), quantization=Q(0.03, -100))


def mean(g, x, scale):
    return g.Mean(x, [1, 2], quantization=scale)


def per_channel(g, x):
    return g.Mul(x, stored(g, random_int8(32), 0.01), quantization=Q(0.05, 7))


def conv(spelling, weights, **options):
    return lambda g, x: layer(g, spelling, x, weights, **options)


def padded_first_layer(g, x):
    """As Keras writes it. The padded width is a prime."""
    x = g.Pad(x, [[0, 0], [0, 1], [0, 1], [0, 0]])
    return layer(g, "Conv2D", x, (8, 3, 3, 3), stride_h=2, stride_w=2, padding=Padding.VALID)


FORMS = [
    ("tabulate_chains", silu, IMAGE, "MUL"),
    ("tabulate_chains", lambda g, x: g.Tanh(x, quantization=Q(1 / 128)), IMAGE, "TANH"),
    (
        "tabulate_chains",
        lambda g, x: g.HardSwish(x, quantization=Q(0.03, -90)),
        IMAGE,
        "HARD_SWISH",
    ),
    ("tabulate_chains", lambda g, x: g.Relu(x, quantization=x.quantization), IMAGE, "RELU"),
    (
        "tabulate_chains",
        lambda g, x: g.LeakyRelu(x, alpha=0.1, quantization=Q(0.03, -90)),
        IMAGE,
        "LEAKY_RELU",
    ),
    ("tabulate_chains", per_channel, IMAGE, None),
    (
        "maximum_as_pool",
        lambda g, x: g.ReduceMax(x, [1, 2], quantization=x.quantization),
        IMAGE,
        "REDUCE_MAX",
    ),
    ("sum_as_filter", lambda g, x: mean(g, x, Q(0.004, 9)), (1, 8, 8, 256), "MEAN"),
    (
        "broadcast_beforehand",
        lambda g, x: g.Add(x, int8_input(g, (1, 1, 24, 32)), quantization=Q(0.1)),
        IMAGE,
        None,
    ),
    (
        "fill_dilation_with_zeros",
        conv("DepthwiseConv2D", (1, 3, 1, 32), dilation_h_factor=2),
        IMAGE,
        None,
    ),
    (
        "depthwise_as_convolution",
        conv("DepthwiseConv2D", (1, 3, 3, 48)),
        (1, 23, 23, 8),
        "DEPTHWISE_CONV_2D",
    ),
    ("fold_columns_into_channels", conv("Conv2D", (4, 3, 3, 1)), (1, 48, 48, 1), None),
    (
        "fold_columns_into_channels",
        conv("DepthwiseConv2D", (1, 3, 3, 8), stride_h=2, stride_w=2),
        (1, 96, 96, 1),
        "DEPTHWISE_CONV_2D",
    ),
    ("unfold_columns", conv("Conv2D", (28, 10, 4, 1), padding=Padding.VALID), (1, 49, 37, 1), None),
    ("lay_column_as_row", conv("Conv2D", (32, 5, 1, 32)), (1, 256, 1, 32), None),
    (
        "one_window_as_dense",
        conv("Conv2D", (256, 4, 4, 32), padding=Padding.VALID),
        (1, 4, 4, 32),
        "CONV_2D",
    ),
    ("pointwise_on_half_pixels", conv("Conv2D", (96, 1, 1, 72)), (1, 1, 1, 72), None),
    ("dense_as_convolution", conv("FullyConnected", (128, 640)), (1, 640), "FULLY_CONNECTED"),
    (
        "dense_as_convolution",
        conv("FullyConnected", (128, 640), per_channel=False),
        (1, 640),
        "FULLY_CONNECTED",
    ),
    ("fold_columns_into_channels", padded_first_layer, (1, 96, 96, 3), None),
    ("slice_long_rows", lambda g, x: g.Slice(x, [0, 2, 0, 0], [1, 9, 24, 32]), IMAGE, "SLICE"),
    ("split_by_slices", lambda g, x: g.Split(1, x, num_splits=2), IMAGE, "SPLIT"),
]


@pytest.mark.parametrize(("rule", "compute", "shape", "gone"), FORMS, ids=[f[0] for f in FORMS])
def test_a_cheaper_form_gives_the_same_bits(rule, compute, shape, gone):
    original = example(compute, shape)
    options = {"target": "cortex-m55"}
    if rule == "one_window_as_dense":
        options = {"target": "cortex-m4", "runtime": "2.17"}
    if rule == "pointwise_on_half_pixels":
        options = {"target": "cortex-m4"}
    model, result = optimized(original, **options)
    reasons = [miss.reason for miss in result.refusals if miss.rule == rule]
    assert rule in {rewrite.rule for rewrite in result.rewrites}, (reasons, kinds(model))
    assert gone not in kinds(model) and result.after.ram_bytes <= result.before.ram_bytes
    assert_same_bits(original, model)


@pytest.mark.parametrize(("rule", "compute", "shape"), [form[:3] for form in FORMS])
def test_no_form_is_taken_off_tflite_micro(rule, compute, shape):
    enable = ["tabulate_int8", "choose_cheaper_kernels"]
    _, result = optimized(example(compute, shape), enable=enable)
    assert not set(enable) & set(result.rewrites_by_pass)


def refusals(original, target="cortex-m55", **options):
    return " ".join(
        miss.reason for miss in optimized(original, target=target, **options)[1].refusals
    )


@pytest.mark.parametrize("seed", range(4))
def test_a_dense_layer_with_one_scale_keeps_its_multiplier_as_a_convolution(seed):
    g, scale = GraphBuilder(), np.random.default_rng(seed).uniform(0.01, 0.1)
    x = int8_input(g, (4096, 8), scale)
    original = g.model(layer(g, "FullyConnected", x, (64, 8), per_channel=False))
    assert_same_bits(original, in_form(original, dense_as_convolution))


def test_the_processor_decides():
    dense = example(conv("FullyConnected", (128, 640), per_channel=False), (1, 640))
    assert "CONV_2D" not in kinds(optimized(dense, target="cortex-m4")[0])
    leaky = example(FORMS[4][1])
    assert "LEAKY_RELU" not in kinds(optimized(leaky, target="cortex-m55")[0])
    assert "DEPTHWISE_CONV_2D" not in kinds(optimized(leaky, target="cortex-m4")[0])


def test_a_form_that_would_round_otherwise_is_refused():
    dense = conv("Conv2D", (256, 4, 4, 32), padding=Padding.VALID, per_channel=False)
    assert "round differently" in refusals(example(dense, (1, 4, 4, 32)))


def test_a_form_that_needs_more_ram_is_refused():
    g = GraphBuilder()
    original = g.model(g.Tanh(int8_input(g, (1, 40)), quantization=Q(1 / 128)))
    assert "the arena would grow" in refusals(original)


def test_a_lookup_takes_the_place_of_a_reshape_that_adds_axes():
    def tanh_of(*shape):
        def compute(g, x):
            dense = layer(g, "FullyConnected", x, (256, 32), per_channel=False)
            return [dense, g.Tanh(g.Reshape(dense, shape), quantization=Q(1 / 128))]

        original = example(compute, (1, 32))
        model, _ = optimized(original, target="cortex-m4")
        assert_same_bits(original, model)
        return kinds(model)

    assert {"GATHER", "RESHAPE"} & set(tanh_of(1, 1, 256)) == {"GATHER"}
    assert {"GATHER", "RESHAPE"} <= set(tanh_of(1, 256, 1))


def test_two_tables_of_one_tensor_share_their_positions():
    def gate(g, x):
        opened = g.Logistic(x, quantization=Q(1 / 256, -128))
        return [opened, g.Sub(stored(g, 127, 1 / 127), opened, quantization=Q(1 / 255, -128))]

    original = example(gate)
    model, _ = optimized(original, target="cortex-m4")
    assert (kinds(model).count("GATHER"), kinds(model).count("CAST")) == (2, 1)
    assert_same_bits(original, model)


def test_fast_kernels_beat_a_table():
    def batch_norm(g, x):
        shifts = stored(g, random_int8(32, seed=1), 0.01)
        return g.Add(per_channel(g, x), shifts, quantization=Q(0.06, 2))

    original = example(batch_norm)
    model, _ = optimized(original, target="cortex-m55")
    assert kinds(model).count("BROADCAST_TO") == 2 and "GATHER" not in kinds(model)
    assert_same_bits(original, model)


def test_a_broadcast_in_a_chain_does_not_cut_it():
    def prelu(g, x):
        twice = g.Sub(x, g.Abs(x, quantization=Q(0.026, -128)), quantization=Q(0.051, 127))
        negative = g.Mul(twice, stored(g, [[[[90]]]], 0.001), quantization=Q(0.0047, 127))
        return g.Add(g.Relu(x, quantization=Q(0.026, -128)), negative, quantization=Q(0.03, -88))

    original = example(prelu)
    model, result = optimized(original, target="cortex-m55")
    assert result.rewrites_by_pass["tabulate_int8"] == 1 and "MUL" not in kinds(model)
    assert_same_bits(original, model)


@pytest.mark.parametrize("sizes", [(400, 40), (40, 400)])
def test_scarce_ram_goes_to_the_table_that_saves_most(sizes):
    g = GraphBuilder()
    results = [g.Tanh(int8_input(g, (size,)), quantization=Q(1 / 128)) for size in sizes]
    model = g.model(*results, g.Concatenation(*[g.input((100_000,))] * 2, axis=0))
    forecast = Forecast(model, (cost := cost_model("cortex-m4")).memory)
    pricing = Pricing(cost, forecast=forecast, limits=RunLimits(forecast.ram() + 250))
    run_passes(Session(model, pricing=pricing), [tabulate_int8])
    assert [node.output.shape for node in model.main if node.kind == "TANH"] == [(40,)]


@st.composite
def thin_layers(draw):
    depth, rows, columns = draw(st.integers(1, 3)), draw(st.integers(1, 5)), draw(st.integers(1, 4))
    spelling = draw(st.sampled_from(["Conv2D", "DepthwiseConv2D"]))
    count = depth * draw(st.integers(1, 3))
    weights = (count, rows, columns, depth) if spelling == "Conv2D" else (1, rows, columns, count)
    names = ("stride_h", "stride_w", "dilation_h_factor", "dilation_w_factor")
    options = {name: draw(st.integers(1, 2)) for name in names}
    options["padding"] = draw(st.sampled_from(Padding))
    options["activation"] = draw(st.sampled_from([Activation.NONE, Activation.RELU]))
    shape = (draw(st.integers(1, 2)), draw(st.integers(10, 13)), draw(st.integers(8, 16)), depth)
    g = GraphBuilder()
    x = int8_input(g, shape, zero_point=draw(st.integers(-128, 127)))
    return g.model(layer(g, spelling, x, weights, per_channel=draw(st.booleans()), **options))


THIN_FORMS = [
    unfold_columns,
    *(partial(fold_columns_into_channels, pixels=n) for n in (1, 2, ALL_COLUMNS)),
]


def in_form(original, form):
    """Whatever it costs. None if the form does not fit."""
    model = original.clone()
    (node,), (rewriter,) = model.main, Session(model, load_target("tflm")).rewriters()
    return model if rewriter.rewrite(node, lambda b: form(b, node)) else None


@given(thin_layers())
def test_every_form_of_a_thin_layer_gives_its_bits(original):
    models = [model for form in THIN_FORMS if (model := in_form(original, form))]
    assume(models)
    feeds = [random_int8(*original.main.inputs[0].shape)]
    wanted, *others = on_micro([(model, feeds) for model in (original, *models)])
    for got in others:
        np.testing.assert_equal(got, wanted)


@pytest.mark.parametrize("weights", [(8, 1, 4, 1), (8, 4, 1, 1), (8, 3, 3, 8)])
def test_a_row_a_column_or_a_deep_window_is_not_unfolded(weights):
    g = GraphBuilder()
    original = g.model(layer(g, "Conv2D", int8_input(g, (1, 9, 9, weights[3])), weights))
    assert not in_form(original, unfold_columns)


@pytest.mark.parametrize(
    ("shape", "taps", "stride", "fits"),
    [
        ((2, 3, 5, 6), 1, 1, True),
        ((1, 1, 1, 2), 1, 1, True),
        ((1, 3, 3, 7), 1, 1, False),
        ((1, 4, 4, 6), 1, 2, False),
        ((1, 3, 3, 6), 2, 1, False),
    ],
)
def test_only_a_pointwise_layer_of_even_depth_takes_half_pixels(shape, taps, stride, fits):
    g, options = GraphBuilder(), {"stride_h": stride, "activation": Activation.RELU}
    original = g.model(layer(g, "Conv2D", int8_input(g, shape), (5, taps, 1, shape[3]), **options))
    model = in_form(original, pointwise_on_half_pixels)
    assert bool(model) == fits
    if model:
        assert_same_bits(original, model)


def test_int16_stays():
    g = GraphBuilder()
    x = g.input(IMAGE, DType.INT16, Q(1 / 4096))
    original = g.model(g.Mean(g.Tanh(x, quantization=Q(2**-15)), [1, 2], quantization=Q(2**-15)))
    assert kinds(optimized(original, target="cortex-m55")[0]) == kinds(original)


def test_tiling_makes_room_for_tuning():
    original = mobile_network(blocks=1)
    with edit(original) as b:
        (last,) = original.main.outputs
        b.replace(last, b.LeakyRelu(last, alpha=0.1, quantization=last.quantization))
    model, result = optimized(original, target="cortex-m55")
    assert "LEAKY_RELU" not in kinds(model) and "tile_to_fit" in result.rewrites_by_pass
    assert (
        result.after.ram_bytes <= result.before.ram_bytes and result.after.cost < result.before.cost
    )
    assert_same_bits(original, model)


@pytest.mark.parametrize("width", [2, 4, 6, 8, 12])
def test_no_default_rule_undoes_a_form_for_ever(width):
    original = example(lambda g, x: g.Relu(x, quantization=x.quantization), (1, width))
    assert_same_bits(original, optimized(original, target="cortex-m55")[0])
