import numpy as np
import pytest

from circle_rewrite import GraphBuilder
from circle_rewrite.analysis.channel_ranges import ChannelRanges
from circle_rewrite.runtime import LiteRT
from tests.support.checks import check_example, check_refused, check_rule, optimized
from tests.support.graphs import signed
from tests.support.int8 import Q, int8_input, layer, random_int8

RULE = "drop_dead_channels"


def floats(*, unread=False, bias=None, taps=1, is_output=False):
    g = GraphBuilder()
    first, biases, second = signed(32, 1, 1, 4), signed(32), signed(4, taps, taps, 32)
    if unread:
        second[..., 16:] = 0
    if bias is not None:
        first[16:], biases[16:] = 0, bias
    hidden = g.Conv2D(g.input((1, 6, 6, 4)), first, biases, activation=1)
    return g.model(g.Conv2D(hidden, second, signed(4)), *[hidden] * is_output)


def width(model):
    return next(iter(model.main)).output.shape[3]


def test_channels_that_nothing_reads_go():
    assert width(check_rule(RULE, floats(unread=True))) == 16


@pytest.mark.parametrize(("bias", "taps"), [(0.5, 1), (-1, 3)])
def test_constant_channels_go_into_the_next_bias(bias, taps):
    assert width(check_example(RULE, floats(bias=bias, taps=taps))) == 16


def test_int8_channels_that_the_activation_always_clamps_go():
    g = GraphBuilder()
    biases = np.where(np.arange(32) < 16, 100, -(10**6))
    x = layer(
        g, "Conv2D", int8_input(g, (1, 6, 6, 4)), random_int8(32, 1, 1, 4), biases, activation=1
    )
    x = layer(g, "DepthwiseConv2D", x, (1, 3, 3, 32))
    assert width(check_example(RULE, g.model(layer(g, "Conv2D", x, (4, 1, 1, 32))))) == 16


def gated(g, x, gate, scale, zero_point=-120):
    if gate == "HardSwish":
        return g.HardSwish(x, quantization=Q(scale, zero_point))
    factor = getattr(g, gate)(
        x, quantization=Q(1 / 256, -128) if gate == "Logistic" else Q(1 / 128)
    )
    return g.Mul(x, factor, quantization=Q(scale, zero_point))


@pytest.mark.parametrize(
    ("gate", "bias", "channels"),
    [("Logistic", -(10**6), 16), ("HardSwish", -(10**6), 16), ("Logistic", -3000, 32)],
)
def test_int8_channels_that_a_gate_always_closes_go(gate, bias, channels):
    g = GraphBuilder()
    biases = np.where(np.arange(32) < 16, 100, bias)
    x = layer(g, "Conv2D", int8_input(g, (1, 6, 6, 4)), random_int8(32, 1, 1, 4), biases)
    example = g.model(layer(g, "Conv2D", gated(g, x, gate, 0.05), (4, 3, 3, 32)))
    if channels < 32:
        assert width(check_example(RULE, example)) == channels
    else:
        check_refused(RULE, example)


@pytest.mark.parametrize("gate", ["Logistic", "Tanh", "HardSwish"])
def test_the_range_after_a_gate_holds_every_result_and_little_more(gate):
    """Each channel is a single number, and there is one for every number."""
    g, rng = GraphBuilder(), np.random.default_rng(0)
    numbers, results = np.arange(-128, 128).astype(np.int8)[None], []
    for scale in rng.uniform(0.01, 0.3, 12):
        x = g.constant(numbers, quantization=Q(scale, rng.integers(-60, 60)))
        results.append(gated(g, x, gate, scale * rng.uniform(0.4, 2), rng.integers(-128, 0)))
    model = g.model(*results)
    ranges = ChannelRanges(model.main)
    for value, found in zip(results, LiteRT().outputs(model, [[]])[0], strict=True):
        low, high = ranges[value]
        assert ((low <= found) & (found <= high)).all() and np.mean(low == high) > 0.5


CUTS = {
    "split": lambda g, x: g.Split(3, x, num_splits=2),
    "uneven split": lambda g, x: g.SplitV(x, [40, -1], -1),
    "slices": lambda g, x: [g.Slice(x, [0, 0, 0, at], [-1, -1, -1, 40]) for at in (0, 24)],
    "strided": lambda g, x: [
        g.StridedSlice(x, [0, 1, 0, at], [1, 6, 6, end], [1, 2, 1, 1])
        for at, end in ((-30, 64), (0, -30))
    ],
}


@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize("dead", [range(0, 64, 2), range(3, 19), range(44, 60)])
def test_dead_channels_go_through_the_halves_of_a_cross_stage_block(cut, dead):
    g = GraphBuilder()
    biases = np.where(np.isin(np.arange(64), dead), -(10**6), 100)
    x = layer(g, "Conv2D", int8_input(g, (1, 6, 6, 4)), random_int8(64, 1, 1, 4), biases)
    first, second = CUTS[cut](g, gated(g, x, "Logistic", 0.05))
    inner = layer(g, "Conv2D", second, (8, 3, 3, second.shape[3]))
    joined = g.Concatenation(first, second, axis=3)
    model = g.model(inner, layer(g, "Conv2D", joined, (4, 1, 1, joined.shape[3])))
    assert width(check_example(RULE, model)) == 64 - len(dead)


@pytest.mark.parametrize(("per_channel", "rows"), [(False, 1), (True, 2)])
def test_a_dense_layer_keeps_several_scales(per_channel, rows):
    """With one, firmware works out the multiplier in float32."""
    g, weights = GraphBuilder(), random_int8(3, 8) * (np.arange(8) == 0)
    x = layer(g, "FullyConnected", int8_input(g, (1, 64)), (8, 64), per_channel=per_channel)
    model, _ = optimized(g.model(layer(g, "FullyConnected", x, weights)), target="tflm")
    assert next(iter(model.main)).output.shape == (1, rows)


def test_a_slice_of_every_other_channel_keeps_them_all():
    g = GraphBuilder()
    x = g.Conv2D(g.input((1, 6, 6, 4)), signed(32, 1, 1, 4), signed(32))
    part = g.StridedSlice(x, [0] * 4, [1, 6, 6, 32], [1, 1, 1, 2])
    check_refused(RULE, g.model(g.Conv2D(part, signed(4, 1, 1, 16), signed(4))))


def test_a_constant_that_differs_from_the_padding_stays():
    check_refused(RULE, floats(bias=0.5, taps=3))


def test_an_output_keeps_its_channels():
    check_refused(RULE, floats(unread=True, is_output=True))


@pytest.mark.parametrize(("ends_in_log", "bins"), [(True, 33), (False, 28)])
def test_a_spectrum_keeps_its_dead_bins_before_a_logarithm(ends_in_log, bins):
    """Of a steady input, most bins are rounding noise, which depends on a bin's position."""
    g = GraphBuilder()
    x, phases = g.input([4, 64]), np.outer(np.arange(33), np.arange(64)) * np.pi / 32
    real, imaginary = (g.FullyConnected(x, wave(phases)) for wave in (np.cos, np.sin))
    power = g.Add(g.Mul(real, real), g.Mul(imaginary, imaginary))
    bands = np.abs(signed(8, 33)) * (np.arange(33) >= 5)
    y = g.FullyConnected(g.Sqrt(power) if ends_in_log else power, bands, np.full(8, 1e-3))
    model, _ = optimized(g.model(g.Log(y) if ends_in_log else y), passes=["remove_dead_channels"])
    assert next(iter(model.main)).output.shape == (4, bins)
