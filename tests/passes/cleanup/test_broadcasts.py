import numpy as np

from circle_rewrite.ir import Quantization
from tests.passes.cleanup.helpers import I8, check_cleaned
from tests.support import check_refused, check_rule, model_of


def test_a_tile_of_a_single_row():
    example = model_of(lambda g, x, y: g.Sub(g.Tile(x, [1, 3]), y), [3, 1], [3, 3])
    check_rule("broadcast_operand", example, ["SUB"])


def test_a_tile_of_several_rows_stays():
    example = model_of(lambda g, x, y: g.Mul(g.Tile(x, [1, 2]), y), [3, 2], [3, 4])
    check_refused("broadcast_operand", example, "more than one element")


def test_a_broadcast_that_sets_the_shape_stays():
    example = model_of(lambda g, x, y: g.Mul(g.BroadcastTo(x, [3, 3]), y), [3], [3])
    check_refused("broadcast_operand", example, "another shape")


def test_a_fill_to_the_other_operand_s_dynamic_shape():
    example = model_of(lambda g, x: g.Mul(x, g.Fill(g.Shape(x), 2.5)), [None, None])
    check_rule("broadcast_operand", example, ["MUL"])


def test_arithmetic_goes_before_the_broadcast_of_a_constant():
    def compute(g, x):
        return g.Maximum(x, g.Exp(g.BroadcastTo(g.constant([1.0, -2.0]), [40, 2])))

    leaves = ["EXP", "BROADCAST_TO", "MAXIMUM"]
    check_rule("broadcast_last", model_of(compute, [40, 2]), leaves)


def test_a_mask_that_hides_nothing_goes():
    def compute(g, x):
        visible = g.BroadcastTo(g.constant(np.ones((1, 20, 1), bool)), [1, 20, 20])
        return g.Softmax(g.Add(x, g.SelectV2(visible, g.constant(0.0), g.constant(-np.inf))))

    check_cleaned(model_of(compute, [2, 20, 20]), ["SOFTMAX"])


def test_leading_ones_go():
    example = model_of(lambda g, x, y: g.Sub(g.Reshape(x, [1, 3, 3]), y), [3, 3], [1, 3, 3])
    check_rule("leading_ones", example, ["SUB"])


def test_leading_ones_go_before_a_quantized_addition():
    def compute(g, x, y):
        return g.Add(g.Reshape(x, [1, 999]), y, quantization=Quantization.of(0.083, 5))

    check_rule("leading_ones", model_of(compute, ([999], *I8), ([1, 999], *I8)), ["ADD"])


def test_trailing_ones_stay():
    example = model_of(lambda g, x, y: g.Add(g.Reshape(x, [3, 1]), y), [3], [3, 3])
    check_refused("leading_ones", example, "does more")
