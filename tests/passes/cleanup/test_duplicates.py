import numpy as np

from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import DType, Quantization, Signature
from tests.passes.cleanup.helpers import I8, check_cleaned
from tests.support import (
    GraphBuilder,
    check_refused,
    check_rule,
    custom,
    model_of,
    optimized,
    quantized,
    signed,
)

CSE = "merge_equal_nodes"


def constants(model):
    return [value for value in model.main.values() if value.is_constant]


def test_equal_chains_with_swapped_operands_are_computed_once():
    def compute(g, x, y):
        first, second = g.Transpose(g.Mul(x, y), [1, 0]), g.Transpose(g.Mul(y, x), [1, 0])
        return g.Pack(first, second)

    check_rule(CSE, model_of(compute, [3, 3], [3, 3]), ["MUL", "TRANSPOSE", "PACK"])


def test_results_whose_size_depends_on_the_data_are_merged_too():
    def compute(g, x):
        return g.Pack(*(g.Neg(g.Where(g.Less(x, 0))) for _ in range(2)))

    check_cleaned(model_of(compute, [40]), ["LESS", "WHERE", "NEG", "PACK"], CSE)


def test_order_options_and_quantization_tell_operators_apart():
    def floats(g, x, y):
        return g.Pack(g.Sub(x, y), g.Sub(y, x), g.Sub(x, y, activation=1))

    def integers(g, x):
        scaled = (g.Quantize(x, dtype=DType.INT8, quantization=Quantization.of(s)) for s in (1, 2))
        return list(map(g.Dequantize, scaled))

    check_refused(CSE, model_of(floats, [3], [3]))
    check_refused(CSE, model_of(integers, [3]))


def test_operators_with_effects_are_never_merged():
    def compute(g, x):
        noise = [g.RandomUniform([3], dtype=DType.FLOAT32) for _ in range(2)]
        return g.Pack(*noise, custom(g, "Counter", x), custom(g, "Counter", x))

    check_refused(CSE, model_of(compute, [3]))


def test_two_outputs_keep_their_names_and_settle():
    example = model_of(lambda g, x: [g.Exp(x) for _ in range(3)], [3])
    model = check_cleaned(example, ["EXP", "RESHAPE", "RESHAPE"])
    assert [value.name for value in model.main.outputs] == ["output_0", "output_1", "output_2"]


def test_equal_constants_become_one_tensor():
    example = model_of(lambda g, x: g.Mul(g.Add(x, signed(500)), signed(500)), [500])
    assert len(constants(check_rule("merge_equal_constants", example))) == 1


def test_a_difference_outside_the_sample_is_seen():
    other = signed(500)
    other[-1] += 1
    example = model_of(lambda g, x: g.Mul(g.Add(x, signed(500)), other), [500])
    check_refused("merge_equal_constants", example)
    check_refused("share_equal_buffers", example)


def test_equal_bytes_of_another_scale_only_share_a_buffer():
    def compute(g, x):
        terms = (quantized(g, np.arange(9) * scale, scale) for scale in (0.5, 0.25))
        return [g.Add(x, term, quantization=Quantization.of(0.1)) for term in terms]

    first, second = constants(check_rule("share_equal_buffers", model_of(compute, ([9], *I8))))
    assert first.buffer is second.buffer and first.quantization != second.quantization


def test_signatures_share_their_weights():
    model, other = (model_of(lambda g, x: g.Add(x, signed(2000)), [2000]) for _ in range(2))
    model.graphs.append(other.main)
    (signature,) = other.signatures
    model.signatures.append(Signature("other", other.main, signature.inputs, signature.outputs))
    assert len(to_bytes(optimized(model)[0])) < 10_000 < len(to_bytes(model))


def test_a_custom_operator_keeps_constants_of_its_own():
    g = GraphBuilder()
    x = g.input([9])
    model = g.model(g.Add(custom(g, "Scratch", x, g.constant(signed(9))), signed(9)))
    check_refused("merge_equal_constants", model)
    check_refused("share_equal_buffers", model)
