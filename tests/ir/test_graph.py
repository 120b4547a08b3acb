import numpy as np
import pytest

from circle_rewrite.ir import (
    Activation,
    Buffer,
    DType,
    Origin,
    Quantization,
    Value,
    graph_text,
    problems,
)
from tests.support import GraphBuilder, copy, kinds


def chain():
    g = GraphBuilder()
    x = g.input([None, 3], name="x")
    return g.model(g.Tanh(g.Sub(g.Neg(x), [1, 2, 3], activation=Activation.RELU)))


def test_operands_and_options_read_by_name():
    neg, sub, _ = chain().main
    assert sub.x is neg.output
    assert sub.y.array.tolist() == [1, 2, 3]
    assert sub.activation == Activation.RELU
    assert neg.output.users == [sub]
    with pytest.raises(AttributeError, match="SUB has no operand or option 'perm'"):
        _ = sub.perm


def test_replacing_a_value_leaves_its_producer_dead():
    model = chain()
    neg, sub, _ = model.main
    model.main.replace_uses(neg.output, neg.x)
    assert model.main.remove_dead(model.main) == [neg]
    assert (sub.x.name, kinds(model), list(problems(model))) == ("x", ["SUB", "TANH"], [])


def test_the_checker_finds_a_wrong_order():
    model = chain()
    neg, _, _ = model.main
    model.main.move(neg)
    assert "before it is written" in next(problems(model))


def test_text_form():
    assert graph_text(chain().main) == (
        "graph main(%x: f32[n0,3]):\n"
        "  %neg_1: f32[n0,3] = NEG(%x)\n"
        "  %sub_3: f32[n0,3] = SUB(%neg_1, [1.0, 2.0, 3.0], activation=RELU)\n"
        "  %output_0: f32[n0,3] = TANH(%sub_3)\n"
        "  return %output_0"
    )


def test_constants_are_read_only():
    _, sub, _ = copy(chain()).main
    with pytest.raises(ValueError, match="read-only"):
        sub.y.array[0] = 0


def test_four_bit_numbers_unpack_low_half_first():
    value = Value("w", DType.INT4, (3,), buffer=Buffer(bytes([0x8F, 0x07])))
    assert value.array.tolist() == [-1, -8, 7]


def test_quantizing_rounds_halves_away_from_zero_and_saturates():
    stored = Quantization.of(1.0, 1).quantize(np.array([-2.5, 0.5, 300]), DType.INT8)
    assert stored.tolist() == [-2, 2, 127]


def test_origins_of_a_long_chain_flatten_without_recursion():
    origin = Origin(0)
    for number in range(1, 50_000):
        origin = Origin(origin, Origin(number))
    assert list(origin) == list(range(50_000))
    numbers, is_complete = origin.numbers(effort=10)
    assert (numbers[-1], is_complete) == (49_999, False)
