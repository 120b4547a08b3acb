"""`max_flash` makes the file as lean as it has to be."""

from functools import cache

import numpy as np
import pytest

import circle_rewrite as cr
from circle_rewrite.errors import UsageError
from circle_rewrite.formats import to_bytes
from circle_rewrite.runtime import LiteRT
from tests.support import GraphBuilder, copy, optimized
from tests.support.int8 import int8_input, layer, random_int8
from tests.support.old_runtime import OldRuntime, needs_old_runtime


@cache
def network():
    g = GraphBuilder()
    x = layer(g, "Conv2D", int8_input(g, (1, 4, 4, 3)), (32, 3, 3, 3))
    x = layer(g, "Conv2D", layer(g, "DepthwiseConv2D", x, (1, 3, 3, 32)), (32, 1, 1, 32))
    model = g.model(layer(g, "FullyConnected", x, (4, 512), per_channel=False))
    for value in inner(model):
        value.name = f"a/scope/as/long/as/converters/write/them/{value.name}"
    return copy(model)


def inner(model):
    return [value for value in model.values() if not (value.is_input or value.is_output)]


def size(model):
    return len(to_bytes(model))


def kept(model):
    """Whether it has its inner names, and the scales of its convolutions' biases."""
    biases = [node.bias for node in model.main if node.op.has_window]
    return all(value.name for value in inner(model)), all(each.quantization for each in biases)


@pytest.mark.parametrize("target", [None, "tflm"])
def test_each_budget_takes_no_more_than_it_needs(target):
    plain, _ = optimized(network(), target=target, disable=["plan_memory"])
    options = {"target": target, "disable": ["plan_memory"]}
    assert to_bytes(optimized(network(), max_flash=size(plain), **options)[0]) == to_bytes(plain)
    last = plain
    for expected in [(True, True), (False, True), (False, False)][: 3 if target else 2]:
        model, result = optimized(network(), max_flash=size(last) - 1, **options)
        assert not result.failures and size(model) < size(last) and kept(model) == expected
        last = model
    least, result = optimized(network(), max_flash="min", **options)
    assert not result.failures and to_bytes(least) == to_bytes(last)
    assert (
        "the file takes" in optimized(network(), max_flash=size(last) - 1, **options)[1].failures[0]
    )


def test_max_bytes_drops_nothing():
    model, result = optimized(network(), target="tflm", max_bytes=size(network()) - 300)
    assert result.failures and kept(model) == (True, True)
    with pytest.raises(UsageError, match="one of the two"):
        optimized(network(), max_flash="min", max_bytes=1000)


def test_the_leanest_file_has_the_same_bits_and_interface():
    micro = pytest.importorskip("tests.targets.micro")
    model, result = optimized(network(), target="tflm", max_flash="min")
    assert size(model) < 0.8 * size(network()) and result.after.ram_bytes <= result.before.ram_bytes
    assert model.main.inputs[0].name == network().main.inputs[0].name
    assert any("of kernels" in note for note in result.notes)
    micro.assert_same_bits(network(), model)
    feeds = [[random_int8(1, 4, 4, 3)]]
    np.testing.assert_array_equal(*(LiteRT().outputs(each, feeds) for each in (network(), model)))


@needs_old_runtime
def test_the_leanest_file_runs_on_an_old_tflite():
    model, _ = optimized(network(), target="tflm", max_flash="min")
    feeds = [[random_int8(1, 4, 4, 3)]]
    wanted, found = (OldRuntime().outputs(each, feeds) for each in (network(), model))
    np.testing.assert_array_equal(found, wanted)


def test_a_lean_file_stays_lean_and_still_compiles(tmp_path):
    model, _ = optimized(network(), target="tflm", max_flash="min")
    again, result = optimized(model)
    assert not result.failures and size(again) <= size(model)
    first, second = (cr.compile(each, tmp_path / "net.c") for each in (network(), model))
    assert not second.failures and second.program.flash == first.program.flash


def test_a_lean_file_gets_its_scales_back_for_the_gpu():
    lean, _ = optimized(network(), target="tflm", max_flash="min")
    model, result = optimized(lean, target="gpu")
    assert "restore_bias_scales" in {each.rule for each in result.rewrites}
    assert not result.failures and kept(model)[1] and not kept(lean)[1]
    feeds = [[random_int8(1, 4, 4, 3)]]
    np.testing.assert_array_equal(*(LiteRT().outputs(each, feeds) for each in (lean, model)))
