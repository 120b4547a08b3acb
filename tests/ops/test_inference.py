import pytest

from circle_rewrite import ModelError
from circle_rewrite.ir import Declared, DType, Quantization, Value, symbol
from circle_rewrite.ops import builtin_op, infer_model
from circle_rewrite.ops.inference import defect_of
from tests.support import GraphBuilder, assert_same_results, copy, custom, kinds, optimized, signed


def test_a_batch_is_followed_through_shape_arithmetic():
    g = GraphBuilder()
    x = g.input([None, 4, 6])
    batch = g.StridedSlice(g.Shape(x), [0], [1], [1], shrink_axis_mask=1)
    graph = copy(g.model(g.Reshape(x, g.Pack(batch, -1, 3)))).main
    assert graph.outputs[0].shape == (graph.inputs[0].shape[0], 8, 3)


def test_the_stored_one_of_a_dynamic_size_is_no_fact():
    g = GraphBuilder()
    graph = copy(g.model(g.Add(g.input([None, 3]), g.input([None, 3])))).main
    assert len({value.shape[0] for value in (*graph.inputs, *graph.outputs)} | {1}) == 4


@pytest.mark.parametrize(("has_rank", "shape"), [(True, ()), (False, None)])
def test_an_empty_shape_is_a_scalar_only_with_has_rank(has_rank, shape):
    g = GraphBuilder()
    x = g.input([])
    x.declared = Declared((), None, has_rank)
    assert copy(g.model(g.Tanh(x))).main.outputs[0].shape == shape


def test_a_stored_shape_is_not_believed_where_it_depends_on_data():
    g = GraphBuilder()
    y = g.Reshape(g.input([6]), g.input([2], DType.INT32))
    y.declared = Declared((2, 3), None, True)
    assert not {2, 3} & set(copy(g.model(y)).main.outputs[0].shape)


def test_an_opaque_operator_keeps_its_stored_shape():
    g = GraphBuilder()
    y = g.Tanh(custom(g, "Mystery", g.input([2, 3]), shape=[7]))
    assert copy(g.model(y)).main.outputs[0].shape == (7,)


def test_a_node_that_does_not_fit_is_pinned_or_named():
    g = GraphBuilder()
    x = g.input([2, 3])
    model = g.model(g.Add(x, signed(3)))
    x.shape, x.declared = (2, 4), None
    assert next(copy(model).nodes()).pinned
    with pytest.raises(ModelError, match=r"ADD 'output_0': shapes \[2, 4\] and \[3\]"):
        infer_model(model, strict=True)


@pytest.mark.parametrize(
    "kind", ["FULLY_CONNECTED", "BATCH_MATMUL", "CONV_2D", "DEPTHWISE_CONV_2D"]
)
def test_weights_of_the_wrong_rank_show_behind_an_operand_of_unknown_rank(kind):
    g = GraphBuilder()
    unknown, result = (Value("", DType.FLOAT32, None) for _ in range(2))
    op = builtin_op(kind)
    g.opaque(op, unknown, g.constant(signed(3)), results=[result], **op.neutral)
    assert "an operand has rank 1" in defect_of(g.nodes[-1])


@pytest.mark.parametrize("kind", ["REVERSE_V2", "CUMSUM"])
def test_an_axis_out_of_range_is_a_defect(kind):
    g, result = GraphBuilder(), Value("", DType.FLOAT32, (2, 3))
    g.opaque(builtin_op(kind), g.input([2, 3]), g.constant([2], DType.INT32), results=[result])
    assert "out of range" in defect_of(g.nodes[-1])


def test_a_negative_activation_is_a_defect():
    g = GraphBuilder()
    node = g.Add(g.input([3]), signed(3)).producer
    node.options = {**node.options, "activation": -1}
    assert defect_of(node) == "activation is -1, and has to be an Activation"


def loop(step):
    """Three rounds of `step` on a [1, 3] tensor, which the subgraphs declare as such."""
    condition, body, g = GraphBuilder("condition"), GraphBuilder("body"), GraphBuilder()
    (i, _), (j, x) = (
        (each.input([], DType.INT32), each.input([1, 3])) for each in (condition, body)
    )
    graphs = condition.graph(condition.Less(i, 3)), body.graph(body.Add(j, 1), step(body, x))
    results = [Value("", DType.INT32, ()), Value("", DType.FLOAT32, (symbol(), 3))]
    g.opaque(builtin_op("WHILE"), g.constant(0), g.input([1, 3]), results=results,
             cond_subgraph=graphs[0], body_subgraph=graphs[1])  # fmt: skip
    return copy(g.model(results[1], subgraphs=graphs))


def test_a_loop_keeps_a_shape_that_its_body_keeps():
    assert loop(lambda body, x: body.Tanh(x)).main.outputs[0].shape == (1, 3)


def test_a_size_that_grows_in_a_loop_is_unknown_inside_it():
    model = loop(lambda body, x: body.Concatenation(x, body.Slice(x, [0, 0], [1, 3]), axis=0))
    assert not isinstance(model.graphs[2].inputs[1].shape[0], int)
    rewritten, _ = optimized(model)
    assert "SLICE" in kinds(rewritten)
    assert_same_results(model, rewritten)


def test_rules_run_in_subgraphs():
    model = loop(lambda body, x: body.Tanh(body.Sub(x, signed(3))))
    rewritten, result = optimized(model, passes=["replace_sub_with_add"])
    assert [rewrite.subgraph for rewrite in result.rewrites] == [2]
    assert_same_results(model, rewritten)


def test_the_shape_of_a_quantized_tensor_is_known():
    g = GraphBuilder()
    x = g.input([2, 3], DType.INT8, Quantization.of(0.5))
    assert kinds(optimized(g.model(g.Reshape(g.input([6]), g.Shape(x))))[0]) == ["RESHAPE"]


def test_an_unmarked_one_behind_a_dynamic_operand_is_no_fact():
    g = GraphBuilder()
    y = custom(g, "Mystery", g.input([None, 4]), shape=[1, 4])
    assert "SUM" in kinds(optimized(g.model(g.Sum(y, [0], keep_dims=True)))[0])


def test_sizes_that_enter_a_specialized_loop_as_equal_are_not_equal_inside_it():
    condition, body, g = GraphBuilder("condition"), GraphBuilder("body"), GraphBuilder()
    (first, _), (grows, stays) = ((b.input([None]), b.input([None])) for b in (condition, body))
    graphs = (
        condition.graph(condition.Less(condition.Shape(first), 9)),
        body.graph(body.Concatenation(grows, stays), body.Neg(stays)),
    )
    x, results = g.input([None]), [Value("", DType.FLOAT32, (symbol(),)) for _ in range(2)]
    g.opaque(builtin_op("WHILE"), x, x, results=results,
             cond_subgraph=graphs[0], body_subgraph=graphs[1])  # fmt: skip
    infer_model(g.model(*results, subgraphs=graphs), specialize=True)
    assert grows.shape != stays.shape
