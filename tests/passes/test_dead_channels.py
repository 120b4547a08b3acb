import numpy as np
import pytest

from circle_rewrite import GraphBuilder
from tests.support.checks import check_example, check_refused, check_rule, optimized
from tests.support.graphs import signed
from tests.support.int8 import int8_input, layer, random_int8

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
