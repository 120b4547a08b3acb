import pytest

from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import DType, Value
from circle_rewrite.ops import builtin_op
from tests.support import GraphBuilder, check_refused, check_rule, custom, model_of, signed


def test_dead_operators_go_and_inputs_stay():
    def compute(g, x, y):
        g.Tanh(g.Add(y, signed(3)))
        return g.Exp(x)

    model = check_rule("remove_dead_nodes", model_of(compute, [3], [3]), ["EXP"])
    assert len(model.main.inputs) == 2


def test_operators_with_effects_stay_with_what_they_read():
    def compute(g, x):
        custom(g, "Print", g.Tanh(x))
        return g.Exp(x)

    check_refused("remove_dead_nodes", model_of(compute, [3]))


def test_unused_tensors_go_with_their_bytes():
    example = model_of(lambda g, x: g.Exp(x), [3])
    example.main.unused.append(Value.constant(signed(1000), name="forgotten"))
    assert len(to_bytes(check_rule("remove_dead_tensors", example))) < 1000


def branch(name, operator):
    g = GraphBuilder(name)
    return g.graph(getattr(g, operator)(g.input([3])))


def with_spare_subgraph(name="spare", last=lambda g, y: y):
    g = GraphBuilder()
    x, y = g.input([3]), Value("", DType.FLOAT32, (3,))
    branches = {"then_subgraph": branch("then", "Exp"), "else_subgraph": branch("else", "Neg")}
    g.opaque(builtin_op("IF"), g.Less(g.Sum(x, [0]), 0), x, results=[y], **branches)
    return g.model(last(g, y), subgraphs=[branch(name, "Tanh"), *branches.values()])


def test_a_spare_subgraph_goes_and_calls_follow_the_new_numbers():
    model = check_rule("remove_dead_subgraphs", with_spare_subgraph())
    assert [graph.name for graph in model.graphs] == ["main", "then", "else"]


def test_an_unused_branch_goes_with_its_subgraphs():
    example = with_spare_subgraph(last=lambda g, y: g.Abs(g.inputs[0]))
    check_rule("remove_dead_subgraphs", example, ["ABS"])


@pytest.mark.parametrize(
    "how", [{"name": "VALIDATION:main"}, {"last": lambda g, y: custom(g, "Call", y)}]
)
def test_subgraphs_that_may_be_run_by_name_or_number_stay(how):
    check_refused("remove_dead_subgraphs", with_spare_subgraph(**how))
