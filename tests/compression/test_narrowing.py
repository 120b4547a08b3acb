"""With a budget for accuracy, filters get fewer bits where the flash needs that."""

from functools import cache

import numpy as np
import pytest

import circle_rewrite as cr
from circle_rewrite.compression.encodings import as_int4
from circle_rewrite.compression.narrowing import (
    StoredWindows,
    Width,
    narrow_weights,
    narrowed,
    own_numbers,
)
from circle_rewrite.compression.widths import Narrower
from circle_rewrite.errors import UsageError
from circle_rewrite.evaluation.names import Purpose
from circle_rewrite.evaluation.samples import find_samples
from circle_rewrite.rewrite import Session
from circle_rewrite.rewrite.driver import run_passes
from circle_rewrite.runtime import LiteRT, Micro
from tests.support import GraphBuilder, copy, signed
from tests.support.int8 import int8_input, layer

pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
pytestmark = pytest.mark.usefixtures("here")
ROOMY = {"target": "tflm", "max_ram": "1MB", "max_slowdown": 10_000}


def bell(*shape):
    return np.clip(40 * signed(*shape), -127, 127).astype(np.int8)


def samples(count, seed=0):
    """Their elements go together, as those of real tensors do, and their mean is not 0."""
    numbers = (
        signed(count, 24, seed=seed) @ signed(24, 256) * 7 + signed(count, 256, seed=seed) + 20
    )
    return np.clip(numbers, -128, 127).astype(np.int8)


@cache
def network():
    g = GraphBuilder()
    hidden = layer(g, "FullyConnected", int8_input(g, (1, 256)), bell(64, 256))
    return copy(g.model(layer(g, "FullyConnected", hidden, bell(10, 64))))


def outputs(model, rows):
    found = Micro().outputs(model, [[row[None]] for row in rows])
    return np.concatenate([each[0] for each in found]).astype(float)


def fit(**options):
    cr.save(network(), "m.tflite")
    np.savez("samples.npz", samples(300))
    return cr.optimize_file("m.tflite", "o.tflite", **ROOMY | options)


def snr_on_new_samples():
    rows = samples(200, seed=1)
    wanted, found = (outputs(each, rows) for each in (network(), cr.load("o.tflite")))
    return 10 * np.log10(wanted.var() / np.mean((found - wanted) ** 2))


@pytest.mark.parametrize("width", [Width(2, True), Width(4, True), Width(4, False, True)], ids=str)
def test_rounding_keeps_to_its_width_and_beats_the_nearest_numbers(width):
    dense, rows = next(iter(network().main)), samples(500)
    (seen := StoredWindows(dense)).add(rows)
    kernel, biases = narrowed(dense, own_numbers(dense, seen), width)
    assert max(len(set(row)) for row in kernel.array) <= 1 << width.bits
    assert width.has_table or as_int4(kernel).quantization.per_tensor
    units = np.divide(kernel.quantization.scales, dense.filter.quantization.scales)
    weights, biases = kernel.array * units[:, None], biases * units
    exact, x = dense.filter.array.astype(float), samples(200, seed=1) - float(dense.x.zero_point)
    tables = [np.unique(row) for row in weights]
    plain = [t[np.abs(w[:, None] - t).argmin(1)] for w, t in zip(exact, tables, strict=True)]
    error = x @ (weights - exact).T + biases - dense.bias.array
    assert np.mean(error**2) < 0.3 * np.mean((x @ (plain - exact).T) ** 2)


def test_a_layer_makes_up_for_the_error_of_the_one_before_it():
    cr.save(network(), "m.tflite")
    np.savez("samples.npz", samples(300))
    (given,) = find_samples("samples.npz", network(), Purpose.CALIBRATION)
    narrower = Narrower(network(), [0, 1], given, LiteRT())
    widths = (0, Width(2, True)), (1, Width(6, True))
    alone = [(place, narrower.rounded(place, width)) for place, width in widths]
    run_passes(Session(plain := network().clone()), [narrow_weights(alone)])
    rows = samples(200, seed=1)
    errors = (
        outputs(m, rows) - outputs(network(), rows) for m in (plain, narrower.model_with(widths))
    )
    before, after = (np.mean(each**2) for each in errors)
    assert after < 0.8 * before


@pytest.mark.parametrize("options", [{"target": None, "max_ram": None}, {"runtime": "2.17"}])
def test_int4_is_what_remains_without_the_decoder(options):
    result = fit(max_flash="min", min_snr=14, calibrate="samples.npz", verify=True, **options)
    assert not result.failures and result.bytes_after < 0.55 * result.bytes_before
    assert not result.operators_after["TFLM_DECODE"] and snr_on_new_samples() >= 14


def test_the_budget_holds_on_new_samples_and_a_looser_one_saves_more():
    sizes = [fit(max_flash="min").bytes_after]
    for flash, snr in (("min", 16), ("9KB", 8)):
        result = fit(max_flash=flash, min_snr=snr, calibrate="samples.npz", verify=True)
        assert not result.failures and result.verification.status == "measured"
        assert snr_on_new_samples() >= snr
        sizes.append(result.bytes_after)
    assert sizes[0] > sizes[1] > sizes[2]


def test_it_loses_no_more_than_the_flash_needs():
    lossless, options = (
        fit(max_flash="min").bytes_after,
        {"min_snr": 12, "calibrate": "samples.npz"},
    )
    result = fit(max_flash=lossless, verify=True, **options)
    assert result.verification.status == "passed" and has_same_bits()
    result = fit(max_flash=lossless - 4000, **options)
    assert not result.failures and result.bytes_after > lossless - 10_000 and not has_same_bits()


def has_same_bits():
    rows = samples(20)
    return np.array_equal(outputs(network(), rows), outputs(cr.load("o.tflite"), rows))


def test_a_flash_that_costs_too_much_accuracy_is_missed():
    result = fit(max_flash="9KB", min_snr=60, calibrate="samples.npz")
    assert result.destination is None and "the file takes" in result.failures[0]


def test_exact_keeps_the_bits():
    assert not fit(max_flash="min", min_snr=12, calibrate="samples.npz", exact=True).failures
    assert has_same_bits()


def test_a_ratio_needs_samples():
    with pytest.raises(UsageError, match="needs real samples"):
        fit(max_flash="min", min_snr=20)


def test_a_float_model_is_quantized_and_narrowed_within_one_budget():
    g = GraphBuilder()
    hidden = g.FullyConnected(g.input([1, 256]), signed(64, 256), signed(64))
    cr.save(g.model(g.FullyConnected(hidden, signed(10, 64), signed(10))), "m.tflite")
    np.savez("samples.npz", samples(300).astype(np.float32))
    options = {"quantize": "int8", "calibrate": "samples.npz", "min_snr": 20, "verify": True}
    result = cr.optimize_file("m.tflite", "o.tflite", max_flash="min", **options, **ROOMY)
    assert not result.failures and result.bytes_after < 0.2 * result.bytes_before
    rows = samples(200, seed=1).astype(np.float32)
    wanted, found = (outputs(cr.load(name), rows) for name in ("m.tflite", "o.tflite"))
    assert np.mean(wanted**2) > 100 * np.mean((found - wanted) ** 2)
