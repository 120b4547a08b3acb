"""Each shortcut in the arithmetic, against the interpreter's for every sum that can occur."""

import numpy as np
import pytest

from circle_rewrite.codegen import generate
from circle_rewrite.codegen.kernels.cores import CORES, FASTEST
from circle_rewrite.codegen.kernels.cortex.dsp.rounding import along_lines, as_interpreter
from circle_rewrite.codegen.kernels.cortex.elementwise import plane_of
from circle_rewrite.codegen.kernels.cortex.helium.rounding import rounding_of
from circle_rewrite.codegen.kernels.cortex.sums import Sums
from circle_rewrite.codegen.lowering.scales import requantization
from circle_rewrite.ir import Quantization
from circle_rewrite.ops.fixed_point import rescale
from circle_rewrite.ops.micro_evaluation import evaluate_on_micro
from tests.codegen.networks import I8, Network

REACH = 150_000


def sums(factors, bias=0, zero=-128, limits=(-128, 127), reach=REACH):
    return Sums.between(-reach, reach, bias, requantization(np.array(factors), zero), limits)


def assert_exact(rounding, factors, bias, zero=-128, limits=(-128, 127)):
    every = np.arange(-REACH, REACH + 1)
    for channel, (multiplier, offset) in enumerate(rounding.words.tolist()):
        held = (every << rounding.scales[channel]) + rounding.starts[channel]
        found = (held * multiplier >> 32) + offset >> (rounding.form.shift or offset % 256)
        wanted = rescale(every + bias[channel], factors[channel]) + zero
        assert (found.clip(*limits) == wanted.clip(*limits)).all()


@pytest.mark.parametrize("least_scale", [3, 8])
@pytest.mark.parametrize(("zero", "limits"), [(-128, (-128, 127)), (-5, (-5, 90))])
def test_one_line_has_every_step_of_two_roundings(least_scale, zero, limits):
    rng = np.random.default_rng(0)
    factors, bias = [*rng.uniform(0.001, 0.01, 12), 2**-8, 3 / 512], rng.integers(-9000, 9000, 14)
    rounding = along_lines(sums(factors, bias, zero, limits), least_scale)
    assert rounding.form.kind == "line"
    assert_exact(rounding, factors, bias, zero, limits)


def test_factors_far_apart_keep_their_own_shifts():
    factors, bias = [1.7, 0.6, 0.000613, 0.000377, 1.1e-5], [3, -40, 700, 0, 9_000_000]
    rounding = along_lines(sums(factors, bias), 8)
    assert rounding.form.kind == "lines"
    assert_exact(rounding, factors, bias)


def test_channels_that_never_change_do_not_cost_the_shared_shift():
    factors, bias = [0.004, 3e-8, 1e-12, 0.9, 0.9], [0, 2**30, 5, -(2**20), 2**20]
    rounding = along_lines(sums(factors, bias), 8)
    assert rounding.form.kind == "line"
    assert_exact(rounding, factors, bias)


def test_a_start_can_share_its_word_with_a_weight():
    factors, weights = [0.003, 0.0071, 0.011], np.array([-128, 0, 77])
    rounding = along_lines(sums(factors), 3, weights)
    assert (rounding.starts.astype(np.int16) == weights << rounding.scales).all()
    assert_exact(rounding, factors, [0] * 3)


def test_shortcuts_hold_back_without_their_proof():
    assert along_lines(sums([0.004], zero=0), 8) is None
    assert along_lines(sums([0.0001], reach=2**23), 8) is None
    assert along_lines(sums([0.0001], bias=2**31 - 9), 8) is None
    assert as_interpreter(sums([0.0001], reach=2**23), 8) is None
    assert as_interpreter(sums([0.0001], reach=2**23)).form.kind == "twice"
    assert as_interpreter(sums([5000.0])) is None


def test_helium_leaves_out_only_what_cannot_matter():
    lean, _ = rounding_of(sums([0.004]))
    assert (lean.is_signed, lean.shifts_left, lean.fits_int16) == (False, False, True)
    full, _ = rounding_of(sums([0.004, 1.5], zero=0))
    assert (full.is_signed, full.shifts_left, full.fits_int16) == (True, True, False)


def addition(*scales):
    network = Network(0, I8)
    x, y, result = (
        Quantization.of(scale, zero) for scale, zero in zip(scales, (3, -20, 7), strict=True)
    )
    inputs = network.input([4], I8, x), network.input([4], I8, y)
    return network.Add(*inputs, quantization=result).producer


@pytest.mark.parametrize("bits", [7, 8])
def test_a_plane_gives_every_sum_of_two_bytes(bits):
    node, (x, y) = addition(0.031, 0.047, 0.0613), np.ogrid[-128:128, -128:128]
    left, right, offset, shift = plane_of(node, bits)
    found = (x * left >> bits) + (y * right >> bits) + offset >> shift
    assert (found.clip(-128, 127) == evaluate_on_micro(node, [x, y])).all()


def test_no_plane_rounds_ties_away_from_zero():
    assert plane_of(addition(0.25, 0.125, 1), 8) is None


@pytest.mark.parametrize("kernels", ["dsp", "helium"])
def test_a_factor_that_no_tuned_kernel_takes_is_left_to_the_portable_one(kernels):
    network = Network(0, I8)
    x, y = network.fed(1, 8), network.fed(1, 8)
    model = network.model(network.Mul(x, y, quantization=Quantization.of(1e-14)))
    (layer,) = generate(model, core=CORES[kernels](FASTEST)).layers
    assert layer.is_portable
