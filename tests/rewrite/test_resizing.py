"""An app resizes a static input of a model that the default passes have rewritten."""

from functools import partial

import numpy as np
import pytest

from circle_rewrite import explain, optimize, rule
from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import Activation, DType, Padding, Value, is_static
from circle_rewrite.ops import builtin_op
from circle_rewrite.rewrite import Var, static_shape
from circle_rewrite.rewrite.operators import Tanh
from tests.random_graphs.resizing import check_seed
from tests.support import GraphBuilder, copy, kinds, optimized
from tests.support.graphs import custom, cut, model_of, signed
from tests.support.resizing import assert_resizes_alike, run_resized
from tests.verification.variables import assign, read

by_default = partial(optimized, fixed_shapes=False)
IMAGE = [1, 8, 8, 3]


def conv(g, x, count=4, window=3, depth=None, seed=0, **options):
    weights = signed(count, window, window, depth or x.shape[3], seed=seed) / window
    return g.Conv2D(x, weights, signed(count), **options)


def dense(g, x, count=5):
    return g.FullyConnected(x, signed(count, x.shape[-1]), signed(count))


def sum_over_area(g, x):
    return g.Div(g.Sum(x, [1, 2]), 64.0)


def pad_before_stride(g, x):
    padded = g.Pad(x, [[0, 0], [0, 1], [0, 1], [0, 0]])
    return conv(g, padded, padding=Padding.VALID, stride_h=2, stride_w=2)


def crop_of_everything(g, x):
    return g.Tanh(g.Slice(x, [0, 0, 0, 0], IMAGE))


def halves(g, x):
    first, second = cut(g, x, np.s_[:], np.s_[:4]), cut(g, x, np.s_[:], np.s_[4:8])
    return g.Sub(g.Tanh(first), g.Logistic(second))


def transposed_unit_axis(g, x):
    return g.Reshape(g.Transpose(x, [1, 0, 2, 3]), [-1, 3])


def pixel_shuffle_of_one_area(g, x):
    blocks = g.Reshape(g.Transpose(conv(g, x), [0, 3, 1, 2]), [1, 2, 2, 8, 8])
    return g.Reshape(g.Transpose(blocks, [0, 3, 1, 4, 2]), [1, 16, 16, 1])


def divided_by_own_width(g, x):
    width = g.Cast(g.Gather(g.Shape(x), 2), dtype=DType.FLOAT32)
    return g.Div(g.Sum(x, [1]), width)


def zeros_that_broadcast(g, x):
    return g.Tanh(g.Add(x, np.zeros(3)))


def layers_that_take_groups(g, x):
    return conv(g, conv(g, x), count=2, window=1)


def squeeze_of_all_units(g, x):
    return g.Tanh(g.Squeeze(x))


TRAPS = [
    (sum_over_area, (1, 16, 16, 3)),
    (pad_before_stride, (1, 9, 9, 3)),
    (crop_of_everything, (1, 9, 9, 3)),
    (halves, (1, 10, 8, 3)),
    (transposed_unit_axis, (2, 8, 8, 3)),
    (pixel_shuffle_of_one_area, (1, 4, 16, 3)),
    (divided_by_own_width, (1, 5, 8, 3)),
    (zeros_that_broadcast, (1, 8, 8, 1)),
    (layers_that_take_groups, (1, 8, 8, 6)),
    (squeeze_of_all_units, (2, 8, 8, 3)),
]


@pytest.mark.parametrize(("compute", "shape"), TRAPS, ids=[each.__name__ for each, _ in TRAPS])
def test_a_rewrite_for_the_stored_size_needs_fixed_shapes(compute, shape):
    original = model_of(compute, IMAGE)
    assert_resizes_alike(original, by_default(original)[0], [(shape,)])
    with pytest.raises(AssertionError, match=r"other numbers|an error"):
        assert_resizes_alike(original, optimized(original, fixed_shapes=True)[0], [(shape,)])


def test_a_target_implies_fixed_shapes():
    assert kinds(by_default(model_of(sum_over_area, IMAGE), target="tflm")[0]) == ["MEAN"]


def test_explain_names_the_way_out():
    for compute, name in ((sum_over_area, "fuse_mean"), (pad_before_stride, "fuse_pad_with_conv")):
        assert any("--fixed-shapes" in m.reason for m in explain(model_of(compute, IMAGE), name))


def test_sizes_that_the_graph_sets_are_still_numbers():
    original = model_of(lambda g, x: sum_over_area(g, g.Reshape(x, IMAGE)), [1, 192])
    assert kinds(by_default(original)[0]) == ["RESHAPE", "MEAN"]


def test_a_fully_convolutional_network_keeps_its_batch_and_image_size():
    def network(g, x):
        y = g.Transpose(g.Mul(x, signed(3, 1, 1)), [0, 2, 3, 1])
        y = conv(g, g.Pad(y, [[0, 0], [1, 1], [1, 1], [0, 0]]), padding=Padding.VALID)
        y = g.Relu(g.Add(g.Mul(g.Transpose(y, [0, 3, 1, 2]), signed(4, 1, 1)), signed(4, 1, 1)))
        return conv(g, g.Transpose(y, [0, 2, 3, 1]), stride_h=2, stride_w=2)

    original = model_of(network, [1, 3, 8, 8])
    model, _ = by_default(original)
    assert kinds(model) == ["TRANSPOSE", "CONV_2D", "CONV_2D"]
    assert_resizes_alike(original, model, [((3, 3, 8, 8),), ((1, 3, 13, 6),), ((2, 3, 1, 1),)])


def keras_prelu(g, x):
    return g.Add(g.Relu(x), g.Mul(signed(3), g.Relu(g.Neg(x))))


def dilated(g, x):
    parts = g.SpaceToBatchNd(x, [2, 2], [[2, 2], [2, 2]])
    return g.BatchToSpaceNd(conv(g, parts, padding=Padding.VALID), [2, 2], [[0, 0], [0, 0]])


def transposed_twice(g, x):
    return g.Transpose(g.Transpose(x, [0, 3, 1, 2]), [0, 2, 3, 1])


STILL_REWRITTEN = {
    "subtraction": (lambda g, x: g.Sub(x, signed(3)), ["ADD"]),
    "prelu": (keras_prelu, ["PRELU"]),
    "transposes": (lambda g, x: g.Tanh(transposed_twice(g, x)), ["TANH"]),
    "only transposes": (transposed_twice, ["STRIDED_SLICE"]),
    "batch norm": (lambda g, x: g.Relu6(g.Add(g.Mul(conv(g, x), signed(4)), 1.0)), ["CONV_2D"]),
    "input scale": (lambda g, x: conv(g, g.Mul(x, signed(3))), ["CONV_2D"]),
    "zeros": (lambda g, x: conv(g, g.Tanh(g.Add(x, np.zeros(3)))), ["TANH", "CONV_2D"]),
    "normalized": (lambda g, x: layers_that_take_groups(g, g.Mul(x, signed(3))), ["CONV_2D"]),
    "dilation": (dilated, ["CONV_2D"]),
}


@pytest.mark.parametrize(("compute", "leaves"), STILL_REWRITTEN.values(), ids=STILL_REWRITTEN)
def test_what_holds_at_every_size_is_still_rewritten(compute, leaves):
    original = model_of(compute, IMAGE)
    model, _ = by_default(original)
    assert kinds(model) == leaves
    assert_resizes_alike(original, model, [((2, 8, 8, 3),), ((1, 12, 6, 3),)])
    assert_resizes_alike(original, model)
    assert to_bytes(by_default(model)[0]) == to_bytes(model)


def test_inputs_of_one_shape_are_divided_by_the_builtin():
    original = model_of(lambda g, x, y: custom(g, "FlexRealDiv", x, y), IMAGE, IMAGE)
    model, _ = by_default(original)
    assert kinds(model) == ["DIV"]
    assert_resizes_alike(model_of(lambda g, x, y: g.Div(x, y), IMAGE, IMAGE), model)


def test_a_dense_layer_that_took_a_scale_makes_no_row_of_several_examples():
    original = model_of(lambda g, x: dense(g, g.Mul(x, signed(4))), [4, 4])
    model, _ = by_default(original)
    assert kinds(model) == ["FULLY_CONNECTED"]
    assert_resizes_alike(original, model, [((7, 4),)])
    assert run_resized(to_bytes(model), [signed(4, 1)]) is None


def test_a_scale_that_broadcasts_does_not_cross_a_sum_of_its_copies():
    original = model_of(lambda g, x: dense(g, g.Sum(g.Mul(x, np.full((3, 1), 2)), [1])), [2, 3, 4])
    assert_resizes_alike(original, by_default(original)[0], [((2, 1, 4),)])


def test_slices_of_every_row_become_an_unpack_that_refuses_more_rows():
    original = model_of(lambda g, x: [g.Tanh(cut(g, x, row)) for row in range(3)], [3, 4])
    model, _ = by_default(original)
    assert kinds(model)[0] == "UNPACK"
    assert_resizes_alike(original, model, [((3, 7),)])
    assert run_resized(to_bytes(model), [signed(6, 4)]) is None


def test_the_stored_shape_after_an_opaque_operator_is_no_fact():
    def compute(g, x):
        return sum_over_area(g, custom(g, "Unpool", x, shape=[1, 8, 8, 3]))

    assert "SUM" in kinds(by_default(model_of(compute, [1, 4, 4, 3]))[0])


def test_a_variable_has_the_size_of_what_was_assigned():
    def compute(g, x):
        assign(g, "state", x)
        return sum_over_area(g, read(g, "state", tuple(IMAGE)))

    original = model_of(compute, IMAGE)
    assert_resizes_alike(original, by_default(original)[0], [((1, 16, 16, 3),)])


def test_sizes_reach_into_a_loop():
    def variables(g):
        return g.input([], DType.INT32), g.input(IMAGE)

    g = GraphBuilder("condition")
    condition = g.graph(g.Less(variables(g)[0], 2))
    g = GraphBuilder("body")
    count, x = variables(g)
    mean = g.Div(g.Sum(x, [1, 2], keep_dims=True), 64.0)
    body = g.graph(g.Add(count, 1), g.Sub(x, mean, activation=Activation.RELU))
    g = GraphBuilder()
    initial = [g.constant(0), g.input(IMAGE)]
    results = [Value("", value.dtype, value.shape) for value in initial]
    g.opaque(
        builtin_op("WHILE"), *initial, results=results, cond_subgraph=condition, body_subgraph=body
    )
    original = g.model(sum_over_area(g, results[1]), subgraphs=[condition, body])

    model = copy(original)
    optimize(model)
    assert all(is_static(value.shape) for graph in model.graphs for value in graph.values())
    assert_resizes_alike(original, model, [((2, 5, 5, 3),)])


def test_the_file_keeps_its_static_shapes():
    model, result = by_default(model_of(keras_prelu, IMAGE))
    assert result.rewrites
    assert not any(value.declared.signature for value in model.main.values())


def test_a_users_rule_gets_the_stored_sizes_and_the_default_passes_do_not():
    seen = []

    @rule(Tanh(Var("x")))
    def look(b, x):
        seen.append(static_shape(x))

    original = model_of(lambda g, x: sum_over_area(g, g.Tanh(x)), IMAGE)
    model, _ = by_default(original, rules=[look])
    assert set(seen) == {tuple(IMAGE)}
    assert_resizes_alike(original, model, [((1, 16, 16, 3),)])


def test_random_graphs_keep_their_results_at_other_sizes():
    counts = [check_seed(seed) for seed in range(50)]
    assert sum(each["the same"] for each in counts) > 1000
