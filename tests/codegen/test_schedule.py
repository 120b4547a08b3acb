"""Fusing changes the memory and nothing else. These tests need no interpreter."""

import re

import numpy as np
import pytest

from circle_rewrite.codegen import generate
from circle_rewrite.codegen.host import run_on_host
from circle_rewrite.codegen.schedule.placement import Buffer, place
from circle_rewrite.ir import Padding
from tests.codegen.networks import I8, Network
from tests.codegen.oracle import STRICT, random_calls
from tests.support import cut

ANY_RAM = 1 << 30


def conv(g, x, count, size=3, **options):
    options.setdefault("padding", Padding.SAME)
    return g.layer("Conv2D", x, (count, size, min(size, x.shape[2]), x.shape[3]), **options)


def residuals(g, x):
    return g.same_shape(g.same_shape(x))


def hourglass(g, x):
    small = g.MaxPool2D(
        x, filter_height=2, filter_width=2, stride_h=2, stride_w=2, quantization=x.quantization
    )
    large = g.ResizeNearestNeighbor(g.same_shape(small), x.shape[1:3])
    return g.Concatenation(x, large, axis=3)


def smooth(g, x):
    return g.ResizeBilinear(x, [x.shape[1] + 9, x.shape[2]], quantization=x.quantization)


def shuffled(g, x):
    halves = g.Reshape(g.Concatenation(x, g.same_shape(x), axis=3), [*x.shape[:3], 2, -1])
    return g.Reshape(g.Transpose(halves, [0, 1, 2, 4, 3]), [*x.shape[:3], -1])


def upsampled(g, x):
    result = [1, x.shape[1] * 2, x.shape[2] * 2, 4]
    shape = 4, 3, 3, x.shape[3]
    return g.layer("TransposeConv", x, shape, result=result, stride_h=2, stride_w=2)


def network(middle, shape=(1, 64, 16, 1)):
    """Its inner tensors have 16 times the bytes of its input."""
    g = Network(1, I8)
    y = middle(g, conv(g, g.fed(*shape), 16))
    return g.model(g.Mean(conv(g, y, 8), [1, 2], quantization=g.scaled(0.5)))


@pytest.mark.parametrize(
    ("middle", "shape"),
    [
        *((each, (1, 64, 16, 1)) for each in (residuals, hourglass, smooth, shuffled, upsampled)),
        (residuals, (1, 1, 2000, 1)),
        (residuals, (1, 2000, 1, 1)),
    ],
)
def test_no_inner_tensor_is_whole_and_the_results_stay(middle, shape):
    model = network(middle, shape)
    fused, plain = generate(model, "fused", 0), generate(model, "plain", ANY_RAM)
    assert fused.arena < 8 * np.prod(shape) < plain.arena / 2
    assert len(fused.source) < 2 * len(plain.source)  # A long order is stored by its period.
    calls = random_calls(model, 2)
    first, second = run_on_host([(fused, [calls]), (plain, [calls])], [*STRICT, "-O0"])
    assert len(np.unique(first)) > 4
    np.testing.assert_array_equal(first, second)


def test_more_ram_is_never_slower_and_every_limit_in_reach_is_met():
    model = network(hourglass)
    least, most = generate(model, max_ram=0), generate(model, max_ram=ANY_RAM)
    limits = np.linspace(least.ram, most.ram, 7).astype(int).tolist()
    programs = [generate(model, max_ram=limit) for limit in limits]
    assert all(program.ram <= limit for program, limit in zip(programs, limits, strict=True))
    counts = [program.instructions for program in programs]
    assert counts == sorted(counts, reverse=True)
    assert counts[-1] == most.instructions < least.instructions


def test_by_default_the_least_ram_costs_at_most_three_percent():
    g = Network(1, I8)
    x = g.fed(1, 600, 1, 1)
    for _ in range(3):  # Rows so short that fusing them is slow.
        x = conv(g, x, 4, 1)
    model = g.model(conv(g, x, 1, 1))
    default, least, fastest = (generate(model, max_ram=ram) for ram in (None, 0, ANY_RAM))
    assert default.instructions <= 1.03 * fastest.instructions < least.instructions
    assert least.ram < default.ram
    assert generate(model, slowdown=100).ram == least.ram


def test_padding_tables_and_reshapes_are_no_layers():
    g = Network(1, I8)
    x = g.Pad(conv(g, g.fed(1, 8, 8, 4), 4, 1), [[0, 0], [2, 0], [1, 2], [0, 0]])
    y = g.LeakyRelu(conv(g, x, 4, padding=Padding.VALID), alpha=0.1, quantization=g.scaled())
    model = g.model(g.Reshape(g.Abs(y, quantization=g.scaled()), [-1]))
    assert [layer.kind for layer in generate(model).layers] == ["CONV_2D", "CONV_2D"]


def test_a_chain_of_moves_is_one_layer_and_a_chain_of_floats_one_loop():
    g = Network(1, I8)
    x = g.Transpose(cut(g, g.fed(2, 8, 6, 4), np.s_[:], np.s_[::2]), [0, 2, 1, 3])
    real = g.Dequantize(g.Concatenation(x, x, axis=1))
    model = g.model(g.Mul(g.Exp(real), g.Add(real, 2.0)))
    assert [layer.kind for layer in generate(model).layers] == ["CONCATENATION", "MUL"]


def test_a_result_overwrites_the_rows_that_its_operand_has_left():
    g = Network(1, I8)
    program = generate(g.model(conv(g, g.fed(1, 64, 16, 8), 8, 1)), max_ram=0)
    assert program.arena == 65 * 16 * 8
    assert re.search(r"layer0 +CONV_2D +64 x 128 int8 +8192 +0 +all", program.source)


def test_placed_rows_never_collide():
    rng = np.random.default_rng(0)
    for _ in range(20):
        buffers = []
        for rows in rng.integers(1, 200, 8):
            born = np.sort(rng.integers(0, 90, rows)) + rng.integers(0, 100)
            dies = born + rng.integers(0, 40, rows)
            buffers.append(Buffer(int(rng.integers(1, 9)), int(rng.choice([1, 4, 16])), born, dies))
        offsets, extent = place(buffers, 0)
        holders = np.zeros((extent, 240), int)
        for (pitch, alignment, born, dies), offset in zip(buffers, offsets, strict=True):
            assert offset % alignment == 0
            for row, (first, last) in enumerate(zip(born, dies, strict=True)):
                holders[offset + row * pitch : offset + (row + 1) * pitch, first : last + 1] += 1
        assert holders.max() == 1
        assert holders[-1].any()
