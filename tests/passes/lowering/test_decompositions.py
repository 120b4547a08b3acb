"""Hostile variants on LiteRT. tests/targets/test_tflm_table.py runs these rules on the target."""

import math

import numpy as np
import pytest

from circle_rewrite.ir import DType
from tests.support import GraphBuilder, check_refused, check_rule, model_of, optimized, run


def firmware_without(folder, kind):
    path = folder / "board.toml"
    path.write_text(f'extends = "tflm"\nwithout = ["{kind}"]')
    return path


@pytest.mark.parametrize(
    ("rule", "kind", "build"),
    [
        ("leak_by_extremes", "PRELU", lambda g, x: g.PRelu(x, [0.1, -2, 3])),
        ("leak_by_extremes", "LEAKY_RELU", lambda g, x: g.LeakyRelu(x, alpha=1.5)),
        ("hard_swish_by_product", "HARD_SWISH", lambda g, x: g.HardSwish(x)),
        ("square_by_product", "SQUARE", lambda g, x: g.Square(x)),
        ("square_by_product", "SQUARED_DIFFERENCE", lambda g, x: g.SquaredDifference(x, 2)),
        ("clamp_by_extremes", "RELU6", lambda g, x: g.Relu6(x)),
        ("reduce_by_halves", "REDUCE_MAX", lambda g, x: g.ReduceMax(x, [0, -1, 0])),
    ],
)
def test_firmware_without_a_kernel_gets_its_formula(tmp_path, rule, kind, build):
    model = model_of(build, [7, 3])
    lowered = check_rule(rule, model, target=firmware_without(tmp_path, kind))
    assert kind not in lowered.operator_counts()
    check_refused(rule, model, "no target that lacks it", target="tflm")


@pytest.mark.parametrize(
    ("rule", "build"),
    [
        ("tile_by_broadcast", lambda g, x: g.Tile(x, [2, 1, 3])),
        ("power_by_products", lambda g, x: g.Pow(x, 5)),
        ("spell_out_subscript", lambda g, x: g.StridedSlice(x, [1], [0], [-1], end_mask=1)),
    ],
)
def test_variants_keep_their_results(rule, build):
    check_rule(rule, model_of(build, [2, 3, 4]), target="tflm")


def test_nothing_is_lowered_without_a_target():
    check_refused("gelu_by_logistic", model_of(lambda g, x: g.Gelu(x), [4]), "no target")


def test_a_power_of_a_negative_base_stays():
    model = model_of(lambda g, x: g.Pow(-2, x), [4])
    check_refused("power_by_exp", model, "not a positive", target="tflm")


def test_an_index_beyond_32_bits_stays():
    model = model_of(lambda g, x: g.Gather(x, g.constant([2**32], DType.INT64)), [4])
    check_refused("narrow_indices", model, "exceeds 32 bits", target="tflm")


def test_gelu_is_within_its_stated_bound_everywhere():
    x = np.float32([*np.linspace(-12, 12, 4001), -1e30, -1e4, 1e4, 1e30])
    lowered, result = optimized(model_of(lambda g, x: g.Gelu(x), [len(x)]), target="tflm")
    exact = [float(v) * math.erfc(-v / math.sqrt(2)) / 2 for v in x.tolist()]
    assert np.abs(run(lowered, x)[0] - exact).max() < 3e-5
    assert any("approximate_gelu: changes numerics" in note for note in result.notes)


def test_floor_division_is_exact_at_the_ends_of_int32():
    x = np.int32([[-(2**31)], [2**31 - 1], [-1], [0]])
    y = np.int32([2, -2, 3, 2**31 - 1, -(2**31)])
    for spelling, exact in (("FloorDiv", x // y), ("FloorMod", x % y)):
        g = GraphBuilder()
        result = getattr(g, spelling)(*(g.input(each.shape, DType.INT32) for each in (x, y)))
        lowered, _ = optimized(g.model(result), target="tflm")
        assert "DIV" in lowered.operator_counts()
        assert run(lowered, x, y)[0].tolist() == exact.tolist()
