import numpy as np
import pytest
from flatbuffers import flexbuffers

from circle_rewrite import ModelError, UsageError, optimize
from circle_rewrite.ir import Buffer, DType, Padding, Value
from circle_rewrite.ops import builtin_op
from tests.support import GraphBuilder, custom, kinds, model_of, run, signed


def shapes(values):
    return [list(value.declared.signature or value.declared.sizes) for value in values]


def classifier(batch, flattened):
    g = GraphBuilder()
    x = g.input([batch, 6, 6, 3], name="image")
    y = g.Conv2D(x, signed(4, 3, 3, 3), signed(4), padding=Padding.VALID)
    return g.model(g.FullyConnected(g.Reshape(y, flattened), signed(5, 64), keep_num_dims=True))


def test_a_dynamic_batch_becomes_fixed_everywhere(edit):
    model, _ = edit(classifier(None, [-1, 64]), batch=3)
    assert shapes(node.output for node in model.main) == [[3, 4, 4, 4], [3, 64], [3, 5]]


@pytest.mark.parametrize(("stored", "batch"), [(1, 4), (4, 1), (2, 3), (1, 1)])
@pytest.mark.parametrize("depth", [64, -1])
def test_a_batch_in_a_constant_follows(edit, stored, batch, depth):
    model, _ = edit(classifier(stored, [stored, depth]), batch=batch)
    assert shapes(model.main.outputs) == [[batch, 5]]


def test_a_batch_that_is_only_called_dynamic(edit):
    original = classifier(None, [1, 64])
    model, _ = edit(original, batch=3)
    x = signed(3, 6, 6, 3)
    rows = [run(original, row[None])[0][0] for row in x]
    np.testing.assert_allclose(run(model, x)[0], rows, atol=1e-4)


def dilated(g, x, then):
    no_edges = [[0, 0], [0, 0]]
    y = g.SpaceToBatchNd(g.Reshape(x, [1, 4, 6, 1]), [2, 2], no_edges)
    return g.BatchToSpaceNd(then(g.Conv2D(y, signed(2, 2, 2, 1), signed(2))), [2, 2], no_edges)


KEEP_EXAMPLES_APART = {
    "time major": lambda g, x: g.Softmax(g.Reshape(g.Transpose(x, [1, 0, 2]), [4, 2, 3])),
    "flat after time major": lambda g, x: g.Reshape(g.Transpose(x, [1, 0, 2]), [24]),
    "merged rows": lambda g, x: g.Reshape(g.FullyConnected(x, signed(2, 6)), [1, 8]),
    "class token": lambda g, x: g.Concatenation(signed(1, 1, 6), x, axis=1),
    "attention": lambda g, x: g.BatchMatMul(x, x, adj_y=True),
    "slice": lambda g, x: g.Slice(x, [0, 1, 0], [1, 2, 6]),
    "strided": lambda g, x: g.StridedSlice(x, [0, 1], [1, 2], [1, 1], shrink_axis_mask=2),
    "new axis": lambda g, x: g.StridedSlice(x, [0, 0], [0, 1], [1, 1], new_axis_mask=1),
    "own shape": lambda g, x: g.Reshape(
        g.Mean(x, [1], keep_dims=False), g.Gather(g.Shape(x), [0, 2])
    ),
    "squeeze": lambda g, x: g.Squeeze(g.ExpandDims(x, 3), squeeze_dims=(3,)),
    "heads": lambda g, x: g.Mul(g.Reshape(x, [2, 12]), signed(2, 1)),
    "unpack": lambda g, x: g.Pack(*g.Unpack(x, axis=1, num=4), axis=0),
    "gather": lambda g, x: g.Gather(x, [[0, 2]], axis=1),
    "layer norm": lambda g, x: g.Sub(x, g.Reshape(g.Mean(x, [0, 2]), [1, 4, 1])),
    "residual": lambda g, x: g.Add(x, g.FullyConnected(x, signed(6, 6))),
    "pad": lambda g, x: g.Pad(x, [[0, 0], [1, 1], [0, 0]]),
    "select": lambda g, x: g.Select(g.Less(x, 0.0), x, signed(1, 4, 6)),
    "one hot": lambda g, x: g.OneHot(g.ArgMax(x, 2), 6, 1.0, 0.0, axis=0),
    "one part": lambda g, x: g.Split(0, x, num_splits=1)[0],
    "dilated": lambda g, x: dilated(g, x, lambda y: g.Add(y, signed(2))),
    "upsample": lambda g, x: g.TransposeConv(
        [1, 4, 4, 2], signed(2, 2, 2, 6), g.Reshape(x, [1, 2, 2, 6]), stride_h=2, stride_w=2
    ),
}


@pytest.mark.parametrize("name", KEEP_EXAMPLES_APART)
def test_each_example_gets_its_former_result(edit, name):
    g = GraphBuilder()
    model, _ = edit(g.model(KEEP_EXAMPLES_APART[name](g, g.input([1, 4, 6]))), batch=3)
    assert shapes(model.main.inputs) == [[3, 4, 6]]


@pytest.mark.parametrize(
    ("culprit", "build"),
    [
        ("MEAN", lambda g, x: g.Mean(x, [0, 1, 2])),
        ("CONCATENATION", lambda g, x: g.Concatenation(x, x, axis=0)),
        ("SOFTMAX", lambda g, x: g.Softmax(g.Reshape(x, [24]))),
        ("SPACE_TO_BATCH_ND", lambda g, x: dilated(g, x, lambda y: g.Add(y, signed(4, 1, 1, 1)))),
        (
            "BATCH_TO_SPACE_ND",
            lambda g, x: g.BatchToSpaceNd(g.Reshape(x, [4, 6, 1]), [4], [[0, 0]]),
        ),
        ("SHAPE", lambda g, x: g.Shape(x)),
        ("Decoder", lambda g, x: custom(g, "Decoder", x)),
    ],
)
def test_what_mixes_examples_is_refused_by_name(edit, culprit, build):
    g = GraphBuilder()
    with pytest.raises(ModelError, match=f"batch of 2: {culprit} '"):
        edit(g.model(build(g, g.input([1, 4, 6]))), batch=2)


@pytest.mark.parametrize("batch", [1, 3])
def test_a_constant_follows_a_larger_batch_if_it_is_the_same_for_each_example(edit, batch):
    def with_token(token):
        g = GraphBuilder()
        return g.model(g.Concatenation(token, g.input([2, 4, 6]), axis=1))

    model, _ = edit(with_token(np.tile(signed(1, 1, 6), (2, 1, 1))), batch=batch)
    assert shapes(model.main.outputs) == [[batch, 5, 6]]
    with pytest.raises(ModelError, match=r"CONCATENATION .* fixed to the old batch"):
        edit(with_token(signed(2, 1, 6)), batch=batch)


def test_a_batch_that_the_shape_contradicts_is_refused(edit):
    with pytest.raises(UsageError, match="give another first size"):
        edit(classifier(1, [1, 64]), input_shapes={"image": [1, 6, 6, 3]}, batch=2)


def test_inputs_without_a_batch_stay(edit):
    g = GraphBuilder()
    model, notes = edit(g.model(g.Mul(g.input([3]), g.input([1, 3]))), batch=2)
    assert shapes(model.main.inputs) == [[3], [2, 3]]
    assert notes == ["input 'input_0' is not taken to have a batch, and stays [3]"]


def test_a_composite_takes_the_batch(edit):
    b, g = GraphBuilder("flatten"), GraphBuilder()
    body = b.graph(b.Softmax(b.Reshape(b.input([1, 4, 6]), [1, 24])))
    y, op = Value("y", DType.FLOAT32, (1, 24)), builtin_op("STABLEHLO_COMPOSITE")
    options = {"name": "flatten", "composite_attributes": Buffer(bytes(flexbuffers.Dumps({})))}
    g.opaque(op, g.input([1, 4, 6]), results=[y], decomposition_subgraph=body, **options)
    model, _ = edit(g.model(y, subgraphs=[body]), batch=3)
    assert [shapes(graph.outputs) for graph in model.graphs] == [[[3, 24]]] * 2


def convolution():
    g = GraphBuilder()
    x = g.input([1, 6, 6, 3], name="a=b:0")
    return g.model(g.Conv2D(x, signed(4, 3, 3, 3), signed(4), padding=Padding.VALID))


@pytest.mark.parametrize(
    ("request_", "result"),
    [
        ({"input_shapes": {"a=b:0": [1, 9, 7, 3]}}, [1, 7, 5, 4]),
        ({"input_shapes": {"a=b:0": np.array([1, 9, 7, 3], np.int32)}}, [1, 7, 5, 4]),
        ({"input_shapes": {"a=b:0": [1, -1, -1, 3]}}, [1, -1, -1, 4]),
        ({"input_shapes": {"a=b:0": [2, 9, 7, 3]}, "batch": 2}, [2, 7, 5, 4]),
        ({"input_shapes": {"a=b:0": [-1, 9, 7, 3]}, "batch": 2}, [2, 7, 5, 4]),
    ],
)
def test_another_size(edit, request_, result):
    assert shapes(edit(convolution(), **request_)[0].main.outputs) == [result]


@pytest.mark.parametrize(
    ("shape", "error", "message"),
    [
        ([1, 6, 6, 4], ModelError, "CONV_2D .* meets 4 channels"),
        ([1, 2, 6, 3], ModelError, "CONV_2D .* would be empty"),
        ([6, 6, 3], UsageError, "has 4 dimensions, not 3"),
        ([1, 0, 6, 3], UsageError, "sizes from 1"),
    ],
)
def test_a_size_that_does_not_fit(edit, shape, error, message):
    with pytest.raises(error, match=message):
        edit(convolution(), input_shapes={"a=b:0": shape})


def test_a_layer_that_does_not_fit_is_named(edit):
    with pytest.raises(ModelError, match=r"'image' as \[1, 7, 7, 3\]: FULLY_CONNECTED"):
        edit(classifier(1, [1, 64]), input_shapes={"image": [1, 7, 7, 3]})


def test_an_unknown_operator_is_not_given_another_size(edit):
    g = GraphBuilder()
    with pytest.raises(ModelError, match=r"Decoder .* another size"):
        edit(g.model(custom(g, "Decoder", g.input([1, 4]))), input_shapes={"input_0": [1, 5]})


def test_an_unknown_input_gets_the_nearest(edit):
    with pytest.raises(UsageError, match="unknown input 'imgae'; did you mean 'image'"):
        edit(classifier(1, [1, 64]), input_shapes={"imgae": [1, 7, 7, 3]})


def test_subgraphs_take_the_new_size(edit):
    branches = []
    for spelling in ("Tanh", "Neg"):
        b = GraphBuilder(spelling)
        branches.append(b.graph(getattr(b, spelling)(b.input([1, 4]))))
    g = GraphBuilder()
    y = Value("y", DType.FLOAT32, (1, 4))
    operands = g.input([1], DType.BOOL), g.input([1, 4], name="x")
    g.opaque(
        builtin_op("IF"),
        *operands,
        results=[y],
        then_subgraph=branches[0],
        else_subgraph=branches[1],
    )
    model, _ = edit(g.model(y, subgraphs=branches), input_shapes={"x": [1, 9]})
    assert [shapes(graph.outputs) for graph in model.graphs] == [[[1, 9]]] * 3


def test_batch_1_leaves_no_shape_in_ultraface(edit, corpus):
    model, _ = edit(corpus("ultraface"), batch=1)
    optimize(model, fixed_shapes=True)
    assert "SHAPE" not in kinds(model)


@pytest.mark.parametrize("name", ["mnist_lstm", "torch_vit", "mobilenet_v1"])
def test_real_models_take_a_batch(edit, corpus, name):
    model, _ = edit(corpus(name), batch=2)
    assert [value.shape[0] for value in model.main.outputs] == [2] * len(model.main.outputs)


def test_a_reshape_to_time_major_keeps_the_batch_in_the_middle(edit):
    model, _ = edit(model_of(lambda g, x: g.Tanh(g.Reshape(x, [5, 1, 4])), [1, 5, 4]), batch=2)
    assert shapes(model.main.outputs) == [[5, 2, 4]]
