import pytest

from circle_rewrite import rule
from circle_rewrite.ir import Activation
from circle_rewrite.rewrite import ANY, Const, Var
from circle_rewrite.rewrite.operators import (
    Add,
    Concatenation,
    FullyConnected,
    Mul,
    Relu,
    Softmax,
    Sub,
    Tanh,
)
from tests.support import GraphBuilder, custom, half, signed

x, y, c = Var("x"), Var("y"), Const("c")


def matches(pattern, value):
    """The labels of every match at the value's producer."""
    found = rule(pattern)(lambda b: None).matches(value.producer)
    return [{k: v for k, v in match.bindings.items() if isinstance(k, str)} for match in found]


@pytest.fixture
def g():
    return GraphBuilder()


def test_commutative_operands_match_both_ways_and_others_do_not(g):
    a, b = g.input([3]), g.input([3])
    assert matches(Relu(x) + y, g.Add(b, g.Relu(a))) == [{"x": a, "y": b}]
    assert matches(Relu(x) - y, g.Sub(b, g.Relu(a))) == []


def test_backtracking_undoes_an_inner_choice(g):
    a, b = g.input([3]), g.input([3])
    assert matches(x * y + x, g.Add(g.Mul(a, b), b)) == [{"x": b, "y": a}]


def test_a_repeated_label_is_one_value(g):
    a, b = g.input([3]), g.input([3])
    assert matches(x * x, g.Mul(a, a)) == [{"x": a}]
    assert matches(x * x, g.Mul(a, b)) == []


def test_a_repeated_pattern_is_one_node(g):
    a, inner = g.input([3]), Tanh(x)
    shared = g.Tanh(a)
    assert matches(inner * inner, g.Mul(shared, shared))
    assert not matches(inner * inner, g.Mul(shared, g.Tanh(a)))


def test_alternatives_tell_which_one_matched(g):
    a = g.input([3])
    pattern = (Add | Sub)(Relu(x).giving(sign=1) | Tanh(x).giving(sign=-1), x)
    assert matches(pattern, g.Sub(g.Tanh(a), a)) == [{"x": a, "sign": -1}]


def test_options_must_be_neutral_unless_bound(g):
    a = g.input([2, 3])
    fused = g.Mul(a, a, activation=Activation.RELU)
    assert not matches(x * x, fused)
    assert not matches(Mul(x, x, options=ANY), fused)
    assert matches(Mul(x, x, activation=Var("act")), fused) == [{"x": a, "act": Activation.RELU}]
    assert matches(Softmax(x), g.Softmax(a))
    assert not matches(Softmax(x), g.Softmax(a, beta=2.0))


def test_operands_that_a_pattern_leaves_out_must_be_absent(g):
    a = g.input([2, 3])
    assert not matches(FullyConnected(x, c), g.FullyConnected(a, signed(4, 3), signed(4)))
    assert matches(
        FullyConnected(x, c, Var("bias", optional=True)), g.FullyConnected(a, signed(4, 3))
    )
    assert matches(Concatenation(x, ...), g.Concatenation(a, a, a))


def test_constants_show_through_dequantize(g):
    a = g.input([3])
    assert matches(x * c, g.Mul(a, half(g, signed(3))))
    assert matches(x * 0.5, g.Mul(a, half(g, [0.5, 0.5, 0.5])))
    assert not matches(x * 0.5, g.Mul(a, [0.5, 0.5, 0.25]))
    assert not matches(x * 1, g.Mul(a, 1.000001))


def test_a_custom_operator_is_not_the_builtin_of_its_name(g):
    assert not matches(Relu(x), custom(g, "RELU", g.input([3])))


def test_mistakes_in_a_rule_show_when_it_is_defined():
    with pytest.raises(TypeError, match="does not bind z"):
        rule(Relu(x))(lambda b, z: z)
    with pytest.raises(TypeError, match="no option"):
        Relu(x, alpha=1)


def test_a_label_on_two_options_is_one_value(g):
    a, act = g.input([3]), Var("act")
    pattern = Mul(x, x, activation=act) - Add(x, x, activation=act)
    assert matches(pattern, g.Sub(g.Mul(a, a, activation=1), g.Add(a, a, activation=1)))
    assert not matches(pattern, g.Sub(g.Mul(a, a, activation=1), g.Add(a, a)))


@pytest.mark.parametrize(("biases", "count"), [((1, 1), 1), ((0, 0), 1), ((1, 0), 0), ((0, 1), 0)])
def test_an_optional_label_is_absent_everywhere_or_nowhere(biases, count):
    g, bias = GraphBuilder(), Var("bias", optional=True)
    weights, choices = g.constant(signed(3, 4)), [None, g.constant(signed(3))]
    layers = (g.FullyConnected(g.input([1, 4]), weights, choices[n]) for n in biases)
    pattern = FullyConnected(x, c, bias) - FullyConnected(y, c, bias)
    assert len(matches(pattern, g.Sub(*layers))) == count
