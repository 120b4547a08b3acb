"""Each form is held to the bits of TFLite Micro's kernels."""

import pytest

from circle_rewrite import DType, GraphBuilder, Padding, edit
from tests.support.checks import optimized
from tests.support.graphs import kinds
from tests.support.int8 import Q, int8_input, layer, random_int8, stored
from tests.support.networks import mobile_network
from tests.targets.micro import assert_same_bits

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
    ("broadcast_beforehand", per_channel, IMAGE, None),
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
        conv("DepthwiseConv2D", (1, 3, 3, 16)),
        (1, 24, 24, 2),
        "DEPTHWISE_CONV_2D",
    ),
    ("fold_columns_into_channels", conv("Conv2D", (4, 3, 3, 1)), (1, 48, 48, 1), None),
    ("lay_column_as_row", conv("Conv2D", (32, 5, 1, 32)), (1, 256, 1, 32), None),
    (
        "one_window_as_dense",
        conv("Conv2D", (256, 4, 4, 32), padding=Padding.VALID),
        (1, 4, 4, 32),
        "CONV_2D",
    ),
    ("slice_long_rows", lambda g, x: g.Slice(x, [0, 2, 0, 0], [1, 9, 24, 32]), IMAGE, "SLICE"),
    ("split_by_slices", lambda g, x: g.Split(1, x, num_splits=2), IMAGE, "SPLIT"),
]


@pytest.mark.parametrize(("rule", "compute", "shape", "gone"), FORMS, ids=[f[0] for f in FORMS])
def test_a_cheaper_form_gives_the_same_bits(rule, compute, shape, gone):
    original = example(compute, shape)
    target = "cortex-m4" if rule == "one_window_as_dense" else "cortex-m55"
    model, result = optimized(original, target=target)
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


def test_the_processor_decides():
    leaky = example(FORMS[4][1])
    assert "LEAKY_RELU" not in kinds(optimized(leaky, target="cortex-m55")[0])
    assert "DEPTHWISE_CONV_2D" not in kinds(optimized(leaky, target="cortex-m4")[0])


def test_a_form_that_would_round_otherwise_is_refused():
    dense = conv("Conv2D", (256, 4, 4, 32), padding=Padding.VALID, per_channel=False)
    assert "round otherwise" in refusals(example(dense, (1, 4, 4, 32)))


def test_a_form_that_needs_more_ram_is_refused():
    g = GraphBuilder()
    original = g.model(g.Tanh(int8_input(g, (1, 40)), quantization=Q(1 / 128)))
    assert "the arena would grow" in refusals(original)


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
