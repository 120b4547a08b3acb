"""Filters of four bits are stored as int4, where the kernels take that."""

import numpy as np
import pytest

import circle_rewrite as cr
from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import DType
from circle_rewrite.runtime import LiteRT, Micro, Series
from circle_rewrite.runtime.base import RunOptions
from tests.support import GraphBuilder, copy, kinds, optimized
from tests.support.int8 import Q, int8_input, layer, random_int8

micro = pytest.importorskip("tests.targets.micro")
SLOW = {"max_flash": "min", "max_slowdown": 10_000}
ODD_CONVOLUTION = "Conv2D", (1, 4, 5, 33), (7, 3, 3, 33), True
ODD_DENSE = "FullyConnected", (3, 301), (7, 301), False
EVEN_DENSE = "FullyConnected", (3, 300), (7, 300), False


def network(spelling, given, shape, per_channel, numbers=None):
    g = GraphBuilder()
    numbers = random_int8(*shape) >> 4 if numbers is None else numbers
    y = layer(g, spelling, int8_input(g, given), numbers, per_channel=per_channel)
    y.quantization = Q(y.quantization.scale / 30, 5)
    return copy(g.model(y))


def int4_filters(model):
    return sum(value.dtype is DType.INT4 for value in model.values())


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55"])
@pytest.mark.parametrize("case", [ODD_CONVOLUTION, ODD_DENSE])
def test_it_has_the_same_bits_and_takes_no_more_ram_on_cmsis_nn(case, target):
    model, result = optimized(original := network(*case), target=target, **SLOW)
    assert int4_filters(model) == 1 and any("int4 filters need" in note for note in result.notes)
    assert len(to_bytes(model)) < len(to_bytes(original)) - np.prod(case[2]) // 2
    assert result.after.ram_bytes <= result.before.ram_bytes
    micro.assert_same_bits(original, model)
    feeds = [[random_int8(*case[1])]]
    np.testing.assert_array_equal(*(LiteRT().outputs(each, feeds) for each in (original, model)))


@pytest.mark.parametrize(("case", "count"), [(ODD_CONVOLUTION, 0), (ODD_DENSE, 0), (EVEN_DENSE, 1)])
def test_without_a_target_the_bits_stay_on_xnnpack_too(case, count):
    model, _ = optimized(original := network(*case), **SLOW)
    assert int4_filters(model) == count
    series = [Series(None, [{0: random_int8(*case[1], seed=seed)} for seed in range(20)])]
    for options in map(RunOptions, (False, True)):
        runs = (LiteRT().run(to_bytes(each), series, options) for each in (original, model))
        np.testing.assert_equal(*runs)


def test_every_size_down_to_the_least_is_met():
    least = len(to_bytes(optimized(original := network(*EVEN_DENSE), **SLOW)[0]))
    for flash in (least, least + 1, least + 40):
        assert not optimized(original, **SLOW | {"max_flash": flash})[1].failures


def test_the_reference_kernels_unpack_into_ram_so_a_large_filter_goes_in_parts():
    original = network("FullyConnected", (1, 600), (101, 600), False)
    assert not int4_filters(optimized(original, target="tflm", **SLOW)[0])
    model, _ = optimized(original, target="tflm", max_ram="24KB", **SLOW)
    assert int4_filters(model) >= 3 and Micro().arena(to_bytes(model)) <= 24 * 1024
    micro.assert_same_bits(original, model)


@pytest.mark.parametrize(
    ("case", "options"),
    [
        (("FullyConnected", (1, 300), (7, 300), True), {}),
        (("DepthwiseConv2D", (1, 5, 5, 64), (1, 5, 5, 64), True), {"target": "cortex-m55"}),
        (("Conv2D", (1, 1, 2, 64), (8, 1, 5, 64), True), {"target": "cortex-m55"}),
        ((*EVEN_DENSE, random_int8(7, 300) % 9), {}),
        (EVEN_DENSE, {"runtime": "2.11"}),
        (ODD_CONVOLUTION, {"target": "ethos-u"}),
        (EVEN_DENSE, {"target": "gpu"}),
        (ODD_CONVOLUTION, {"target": "esp32-s3", "max_ram": "1MB"}),
        (("FullyConnected", (1, 4), (4, 4), False), {}),
        (ODD_CONVOLUTION, {"target": "cortex-m4", "max_slowdown": 0}),
    ],
    ids=[
        "scales",
        "depthwise",
        "short row",
        "an 8",
        "old",
        "vela",
        "gpu",
        "esp-nn",
        "tiny",
        "time",
    ],
)
def test_it_holds_back(case, options):
    assert not int4_filters(optimized(network(*case), **SLOW | options)[0])


def test_the_decoder_is_only_taken_for_more_than_its_code():
    for rows, decodes in ((40, 0), (200, 1)):
        original = network("FullyConnected", (1, 600), 0, False, random_int8(rows, 600) >> 6)
        model, _ = optimized(original, target="cortex-m4", max_ram="1MB", **SLOW)
        assert (kinds(model).count("TFLM_DECODE"), int4_filters(model)) == (decodes, 1 - decodes)


def test_a_resolver_keeps_its_int8_kernels_unless_int4_saves_more(tmp_path):
    for rows, count in ((7, 0), (140, 1)):
        cr.save(network("Conv2D", (1, 4, 5, 32), (rows, 3, 3, 32), True), tmp_path / "m.tflite")
        options = {"target": "cortex-m4", "c_array": ".c", **SLOW}
        cr.optimize_file(tmp_path / "m.tflite", tmp_path / "o.tflite", **options)
        assert int4_filters(cr.load(tmp_path / "o.tflite")) == count
        assert ("CONV_2D_INT8" in (tmp_path / "o.h").read_text()) == (not count)
