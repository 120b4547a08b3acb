import pytest
from flatbuffers import flexbuffers

from circle_rewrite.ir import DType, Quantization, Value
from circle_rewrite.ops import custom_op
from tests.support import GraphBuilder, check_refused, check_rule, custom, kinds, optimized


def example(left, right, name="FlexRealDiv", dtype=DType.FLOAT32):
    g = GraphBuilder()
    x, y = g.input(left or [], dtype), g.input(right, dtype)
    if left is None:
        x.shape = None
    return g.model(g.Div(x, y) if name == "DIV" else custom(g, name, x, y))


@pytest.mark.parametrize("name", ["FlexRealDiv", "RealDiv"])
@pytest.mark.parametrize(
    "shapes",
    [([2, 3], [2, 3]), ([2, 4, 3], [4, 1]), ([None, 3], []), ([2, 1, 2, 1, 3], [2, 1, 2, 1, 3])],
)
def test_real_div_becomes_div(shapes, name):
    check_rule("real_div", example(*shapes, name), ["DIV"], twin=example(*shapes, "DIV"))


def test_sizes_that_inference_proves_equal():
    g = GraphBuilder()
    x = g.input([None, None])
    assert kinds(optimized(g.model(custom(g, "FlexRealDiv", x, g.Exp(x))))[0]) == ["EXP", "DIV"]


@pytest.mark.parametrize(
    ("model", "because"),
    [
        (example([None, 3], [None, 3]), "do not provably broadcast"),
        (example([None], [3]), "do not provably broadcast"),
        (example([2, 3], [2]), "do not provably broadcast"),
        (example(None, [3]), "rank"),
        (example([2, 1, 2, 1, 3], [3]), "above rank 4"),
        (example([3], [3], dtype=DType.INT32), "not float32"),
        (example([3], [3], dtype=DType.FLOAT64), "not float32"),
    ],
)
def test_real_div_stays_and_the_user_is_told_why(model, because):
    check_refused("real_div", model, because)
    left, result = optimized(model)
    assert kinds(left) == ["FlexRealDiv"]
    assert any(because in note for note in result.notes)


def test_a_real_div_with_options_of_its_own_stays():
    g = GraphBuilder()
    options = bytes(flexbuffers.Dumps({"epsilon": 0.1}))
    model = g.model(custom(g, "RealDiv", g.input([3]), g.input([3]), options=options))
    check_refused("real_div", model, "unknown attribute 'epsilon'")


@pytest.mark.parametrize(("name", "count"), [("RealDiv", 2), ("FlexIdentity", 1)])
def test_a_namesake_with_two_results_stays(name, count):
    g = GraphBuilder()
    results = [Value("", DType.FLOAT32, (3,)) for _ in range(2)]
    g.opaque(custom_op(name), *[g.input([3])] * count, results=results)
    assert kinds(optimized(g.model(*results))[0]) == [name]


def test_identity_goes():
    def model(copy):
        g = GraphBuilder()
        x = g.input([2, 3], DType.INT8, Quantization.of(0.1, 3))
        return g.model(copy(g, g.Transpose(copy(g, x), [1, 0])))

    flex = model(lambda g, x: custom(g, "FlexIdentity", x))
    check_rule("identity", flex, ["TRANSPOSE"], twin=model(lambda g, x: x))
