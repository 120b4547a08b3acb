"""What the engine guarantees, shown with rules that do not care."""

import pytest

from circle_rewrite import RewriteError, optimize, rule
from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import DType, Graph, Quantization
from circle_rewrite.rewrite import SAME_SCALE, WEIGHTS, Const, Var, Weights, require
from circle_rewrite.rewrite.operators import Abs, FullyConnected, Relu, Tanh
from tests.support import (
    GraphBuilder,
    assert_same_results,
    copy,
    custom,
    kinds,
    optimized,
    quantized,
    signed,
)

x, c = Var("x"), Const("c")
SCALE = Quantization.of(0.1, 3)


@rule(Relu(Relu(x)))
def relu_twice(b, x):
    return b.Relu(x)


@rule(-(-x))  # noqa: B002
def double_negation(b, x):
    return x


def apply(model, *rules):
    return optimized(model, passes=[], rules=rules)


def assert_refused(model, some_rule, because):
    rewritten, result = apply(model, some_rule)
    assert [because in miss.reason for miss in result.refusals] == [True], result.refusals
    assert to_bytes(rewritten) == to_bytes(copy(model))


def test_quantized_values_need_an_opt_in_and_new_values_carry_their_quantization():
    g = GraphBuilder()
    inner = g.Relu(g.input([4], DType.INT8, SCALE), quantization=SCALE)
    model = g.model(g.Relu(inner, quantization=SCALE))
    assert_refused(model, relu_twice, "is quantized")
    (node,) = apply(model, rule(Relu(Relu(x)), quantized=SAME_SCALE)(relu_twice.replacement))[
        0
    ].main
    assert (node.output.quantization, node.version) == (SCALE, 2)


def test_a_removed_node_has_no_outside_user_and_is_no_output():
    g = GraphBuilder()
    inner = g.Relu(g.input([4]))
    assert_refused(g.model(g.Relu(inner), g.Tanh(inner)), relu_twice, "also used by TANH")
    g = GraphBuilder()
    inner = g.Relu(g.input([4]))
    assert_refused(g.model(g.Relu(inner), inner), relu_twice, "also an output")


def test_a_kept_node_stays_for_its_other_users():
    g = GraphBuilder()
    inner = g.Relu(g.input([4]))
    kept = rule(Relu(Relu(x).kept()))(relu_twice.replacement)
    rewritten, result = apply(g.model(g.Relu(inner), g.Tanh(inner)), kept)
    assert (len(result.rewrites), kinds(rewritten)) == (1, ["RELU", "RELU", "TANH"])


def test_a_rule_cannot_change_a_constant():
    @rule(x * c)
    def careless(b, x, c):
        c *= 2

    g = GraphBuilder()
    with pytest.raises(RewriteError, match=r"rule careless .* read-only"):
        apply(g.model(g.Mul(g.input([3]), signed(3))), careless)


@pytest.mark.parametrize(
    ("replacement", "reason"),
    [
        (lambda b, x: b.Add(x, signed(2, 1, 3)), "shape"),
        (lambda b, x: b.Reshape(x, [1, 3]), "not provably"),
        (lambda b, x: b.Cast(x, dtype=DType.INT32), "int32"),
        (lambda b, x: b.Add(x, signed(4)), "do not broadcast"),
        (lambda b, x: b.Add(x, x, activation=4), "does not apply that activation"),
        (lambda b, x: require(b.Add(x, 1.0) is x, "built, then refused"), "built, then refused"),
    ],
)
def test_a_wrong_or_refused_replacement_leaves_no_trace(replacement, reason):
    g = GraphBuilder()
    assert_refused(g.model(g.Tanh(g.input([None, 3]))), rule(Tanh(x))(replacement), reason)


def test_no_broadcast_above_rank_4_is_created():
    g = GraphBuilder()
    assert_refused(
        g.model(g.Tanh(g.input([2] * 5))), rule(Tanh(x))(lambda b, x: b.Add(x, 1.0)), "above rank 4"
    )


@pytest.mark.parametrize("shape", [[2, 3], [None, 3], [None, None], []])
def test_interface_names_survive_when_values_become_one(shape):
    g = GraphBuilder()
    source = g.input(shape)
    inner = g.Tanh(source)
    model = g.model(*(g.Neg(g.Neg(value)) for value in (source, inner, inner)))
    rewritten, result = apply(model, double_negation)
    assert len(result.rewrites) == 3
    assert [value.name for value in rewritten.main.outputs] == ["output_0", "output_1", "output_2"]
    assert len({*rewritten.main.inputs, *rewritten.main.outputs}) == 4
    assert_same_results(model, rewritten)


def test_new_nodes_have_the_origins_of_the_match():
    g = GraphBuilder()
    model = copy(g.model(g.Relu(g.Relu(g.Relu(g.Tanh(g.input([3])))))))
    optimize(model, passes=[], rules=[relu_twice])
    assert [list(node.origin) for node in model.main] == [[0], [1, 2, 3]]


def test_opaque_operators_and_users_of_variables_stay():
    g = GraphBuilder()
    source, state = g.input([3]), g.constant(signed(3))
    state.is_variable = True
    custom(g, "Print", source)
    model = g.model(g.Neg(g.Neg(state)))
    assert kinds(optimized(model, rules=[double_negation])[0]) == ["Print", "NEG", "NEG"]


def test_rules_that_never_settle_are_named():
    @rule(Relu(x))
    def there(b, x):
        return b.Abs(x)

    @rule(Abs(x))
    def back(b, x):
        return b.Relu(x)

    g = GraphBuilder()
    with pytest.raises(RewriteError, match=r"never settle: (there, back|back, there)"):
        apply(g.model(g.Relu(g.input([3]))), there, back)


def test_a_long_chain_needs_no_recursion():
    g = GraphBuilder()
    value = g.input([3])
    for _ in range(3000):
        value = g.Relu(value)
    assert kinds(apply(g.model(value), relu_twice)[0]) == ["RELU"]


def test_a_fraction_is_not_cut_off_to_fit_integers():
    g = GraphBuilder()
    model = g.model(g.Div(g.input([3], DType.INT32), 2))
    assert_refused(model, rule(x / 2)(lambda b, x: b.Mul(x, 0.5)), "fraction")


def test_the_choice_of_a_hybrid_kernel_carries_over():
    @rule(Relu(FullyConnected(x, Weights("w"))), quantized=WEIGHTS)
    def fuse(b, x, w):
        return b.FullyConnected(x, w, activation=1)

    g = GraphBuilder()
    weights = quantized(g, signed(4, 8), 0.02)
    model = g.model(
        g.Relu(g.FullyConnected(g.input([1, 8]), weights, asymmetric_quantize_inputs=True))
    )
    (node,) = apply(model, fuse)[0].main
    assert node.asymmetric_quantize_inputs


def test_a_size_is_not_wrapped_to_fit_int32():
    g = GraphBuilder()
    assert_refused(
        g.model(g.Tanh(g.input([3]))),
        rule(Tanh(x))(lambda b, x: b.Reshape(x, [2**32 + 3])),
        "int32",
    )


def test_a_new_constant_never_overflows_to_infinity():
    @rule(x * c * Const("d"))
    def merge_factors(b, x, c, d):
        return b.Mul(x, c.astype(float) * d)

    g = GraphBuilder()
    example = g.model(g.Mul(g.Mul(g.input([3]), 1e30), 1e20))
    model, result = optimized(example, passes=[], rules=[merge_factors])
    assert kinds(model) == ["MUL", "MUL"]
    assert "too large" in result.refusals[0].reason


def test_an_edit_does_not_walk_the_whole_graph(monkeypatch):
    walks, walk = [], Graph.__iter__
    monkeypatch.setattr(Graph, "__iter__", lambda graph: walks.append(graph) or walk(graph))

    def walks_for(layers):
        g = GraphBuilder()
        y = g.input([1, 4])
        for _ in range(layers):
            y = g.Tanh(g.Relu(g.FullyConnected(y, signed(4, 4), signed(4))))
        model = g.model(y)
        walks.clear()
        assert len(optimize(model).rewrites) >= layers
        return len(walks)

    assert walks_for(40) == walks_for(4)


def test_a_new_layout_does_not_give_the_gpu_one_tensor_as_both_operands():
    g = GraphBuilder()
    x = g.Pad(g.input([1, 3, 1, 3]), [[0, 0], [1, 1], [0, 0], [0, 1]])
    original = g.model(g.Mean(g.Maximum(g.Sub(x, x), signed(1, 4)), [1], keep_dims=True))
    assert not optimized(original, target="gpu")[1].failures
