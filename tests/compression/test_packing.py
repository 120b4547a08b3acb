"""Filters with few numbers, or mostly zeros, are stored packed for TFLM_DECODE."""

import re

import numpy as np
import pytest

import circle_rewrite as cr
from circle_rewrite.formats import to_bytes
from circle_rewrite.runtime import Micro
from tests.support import GraphBuilder, copy, kinds, optimized
from tests.support.int8 import int8_input, layer, random_int8
from tests.targets.micro import assert_same_bits

ROOMY = {"target": "tflm", "max_ram": "1MB", "max_slowdown": 10_000}


def few(shape, count, axis=0, seed=0):
    """Each channel along the axis draws from numbers of its own. A count of 0 is mostly zeros."""
    rng, channels = np.random.default_rng(seed), shape[axis]
    if not count:
        return np.where(rng.random(shape) < 0.2, random_int8(*shape), 0).astype(np.int8)
    rows = [
        rng.choice(random_int8(count, seed=n), np.prod(shape) // channels) for n in range(channels)
    ]
    return np.moveaxis(np.reshape(rows, (channels, *np.delete(shape, axis))), 0, axis)


def chain(counts=(4, 16, 0), channels=32):
    g = GraphBuilder()
    x = int8_input(g, (1, 6, 6, channels))
    for seed, count in enumerate(counts):
        x = layer(g, "Conv2D", x, few((channels, 3, 3, channels), count, seed=seed))
    return copy(g.model(x))


def size(model):
    return len(to_bytes(model))


def least_unpacked(model):
    return size(optimized(model, target="tflm", max_flash="min", runtime="2.20")[0])


def decodes(model):
    return kinds(model).count("TFLM_DECODE")


def every_form(spelling, shape, per_channel):
    """A branch for each width of an index, and one for a mask. Sizes are odd."""
    g, axis = GraphBuilder(), 3 if spelling == "DepthwiseConv2D" else 0
    x = int8_input(g, (1, shape[1]) if len(shape) == 2 else (1, *shape[1:]))
    filters = (
        few(shape, n, axis) if per_channel else few((1, *shape), n)[0]
        for n in (0, 2, 3, 7, 13, 24, 40, 80)
    )
    return copy(g.model(*(layer(g, spelling, x, w, per_channel=per_channel) for w in filters)))


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(
    ("spelling", "shape"),
    [
        ("Conv2D", (5, 3, 3, 311)),
        ("DepthwiseConv2D", (1, 49, 49, 5)),
        ("FullyConnected", (5, 2801)),
    ],
)
def test_every_form_has_the_same_bits_in_the_ram_that_is_declared(spelling, shape, per_channel):
    original = every_form(spelling, shape, per_channel)
    model, result = optimized(original, max_flash="min", **ROOMY)
    assert not result.failures and decodes(model) == 8 and size(model) < 0.6 * size(original)
    assert_same_bits(original, model)
    assert Micro().arena(to_bytes(model)) <= cr.profile(model, "tflm")["loading_bytes"]


def test_it_packs_no_more_than_the_budget_needs():
    lean = least_unpacked(original := chain())
    found = [optimized(original, max_flash=lean - less, **ROOMY) for less in (0, 3000, 9000)]
    assert [decodes(model) for model, _ in found] == [0, 1, 2]
    assert not any(result.failures for _, result in found)


def test_ram_and_time_are_only_spent_where_they_are_granted():
    flash = least_unpacked(original := chain()) - 3000
    for options in ({"max_slowdown": 100}, {"max_ram": "1MB", "max_slowdown": 0}):
        model, result = optimized(original, target="tflm", max_flash=flash, **options)
        assert not decodes(model)
        advice = re.findall(r"--max-(ram|slowdown) (\d+)", result.failures[0])
        advised = options | {f"max_{name}": int(number) for name, number in advice}
        model, result = optimized(original, target="tflm", max_flash=flash, **advised)
        assert decodes(model) and not result.failures


def test_a_saving_under_the_code_of_the_decoder_is_only_for_a_size_and_is_warned_of():
    assert not decodes(optimized(chain(), max_flash="min", **ROOMY)[0])
    model, result = optimized(chain(), max_flash=least_unpacked(chain()) - 3000, **ROOMY)
    assert decodes(model) and any(note.startswith("warning: packed") for note in result.notes)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(
    ("spelling", "given", "shape"),
    [("FullyConnected", (2, 600), (101, 600)), ("Conv2D", (1, 3, 3, 64), (101, 3, 3, 64))],
)
def test_a_large_filter_is_decoded_in_parts(spelling, given, shape, per_channel):
    g = GraphBuilder()
    weights = few(shape, 4) if per_channel else few((1, *shape), 4)[0]
    y = layer(g, spelling, int8_input(g, given), weights, per_channel=per_channel, activation=1)
    original = copy(g.model(y))
    model, result = optimized(original, max_flash="min", **ROOMY | {"max_ram": "24KB"})
    assert not result.failures and decodes(model) >= 3 and size(model) < 0.4 * size(original)
    assert_same_bits(original, model)
    assert Micro().arena(to_bytes(model)) <= 24 * 1024


def test_each_part_of_a_dense_layer_keeps_several_scales():
    """With one, firmware works out the multiplier in float32. The wheel does not show that."""
    g = GraphBuilder()
    original = g.model(layer(g, "FullyConnected", int8_input(g, (1, 6000)), few((5, 6000), 3)))
    for ram, is_split in ((24_000, False), (30_000, True)):
        model, _ = optimized(original, max_flash=15_000, **ROOMY | {"max_ram": ram})
        layers = [node for node in model.main if node.kind == "FULLY_CONNECTED"]
        assert all(each.filter.has_several_scales for each in layers)
        assert (len(layers) > 1) == is_split


def test_a_filter_too_slow_to_decode_whole_is_packed_as_far_as_the_time_goes():
    g = GraphBuilder()
    original = copy(
        g.model(layer(g, "FullyConnected", int8_input(g, (1, 900)), few((100, 900), 0)))
    )
    model, result = optimized(original, max_flash="min", **ROOMY | {"max_slowdown": 400})
    assert kinds(model).count("FULLY_CONNECTED") == 2 and size(model) < 0.75 * size(original)
    assert 4.5 < result.after.cost / result.before.cost <= 5
    assert_same_bits(original, model)


def test_a_filter_that_layers_share_is_stored_once(tmp_path):
    g = GraphBuilder()
    first = layer(g, "Conv2D", int8_input(g, (1, 4, 4, 64)), few((64, 3, 3, 64), 4))
    shared = first.producer
    second = g.Conv2D(
        int8_input(g, (1, 3, 3, 64)), shared.filter, shared.bias, quantization=first.quantization
    )
    cr.save(g.model(first, second), source := tmp_path / "m.tflite")
    result = cr.optimize_file(source, tmp_path / "o.tflite", max_flash="min", verify=True, **ROOMY)
    assert result.verification.passed and result.bytes_after < 0.4 * result.bytes_before
    assert decodes(cr.load(tmp_path / "o.tflite")) == 2
    options = {"max_flash": "min", "forbidden_operators": ["TFLM_*"], **ROOMY}
    result = cr.optimize_file(source, tmp_path / "o.tflite", **options)
    assert not result.failures and not decodes(cr.load(tmp_path / "o.tflite"))


def test_a_filter_with_another_use_stays():
    g = GraphBuilder()
    y = layer(
        g,
        "Conv2D",
        int8_input(g, (1, 4, 4, 64)),
        few((1, 64 * 9 * 64), 4).reshape(64, 3, 3, 64),
        per_channel=False,
    )
    weights = y.producer.filter
    other = g.Add(int8_input(g, (1, 3, 3, 64)), weights, quantization=y.quantization)
    assert not decodes(optimized(g.model(y, other), max_flash="min", **ROOMY)[0])
