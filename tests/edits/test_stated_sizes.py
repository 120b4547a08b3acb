"""Constants that may state an input's size: each follows it, stays, or is refused by name."""

import numpy as np
import pytest

from circle_rewrite import (
    DType,
    GraphBuilder,
    ModelError,
    Padding,
    UsageError,
    load,
    optimize_file,
    save,
)
from circle_rewrite.edits.request import Edits
from circle_rewrite.edits.verifying import verify_edited
from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import Value
from circle_rewrite.ops import builtin_op
from tests.edits.oracles import RIGHT, draw, judged
from tests.support.checks import optimized, run_command
from tests.support.graphs import signed
from tests.support.networks import convolution
from tests.support.resizing import run_resized


def built(network, shape):
    g = GraphBuilder()
    return g.model(network(g, g.input(shape)))


def resized(network, old, new, **request):
    return optimized(built(network, old), passes=[], input_shapes={"input_0": new}, **request)[0]


def assert_same(expected, actual, shape):
    x = [draw(0, shape)]
    assert judged(run_resized(to_bytes(expected), x), run_resized(to_bytes(actual), x)) == RIGHT


def conv(g, x, channels=4, **options):
    weights = signed(channels, 3, 3, x.shape[3]) / 5
    return g.Conv2D(x, weights, signed(channels), **options)


def pool(g, x, height, width, stride=1, spelling="AveragePool2D", padding=Padding.VALID):
    options = {"stride_h": stride, "stride_w": stride, "padding": padding}
    return getattr(g, spelling)(x, filter_height=height, filter_width=width, **options)


def group_norm(g, x):
    y = g.Transpose(conv(g, x, 8), [0, 3, 1, 2])
    groups = g.Reshape(y, [1, 2, -1])
    return g.Reshape(g.Sub(groups, g.Mean(groups, [2], keep_dims=True)), y.shape)


def tokens(g, x):
    y = g.Tanh(g.Reshape(x, [1, x.shape[1] * x.shape[2], 3]))
    return conv(g, g.Reshape(y, x.shape))


def keras_tokens(g, x):
    sizes = g.Concatenation(g.Slice(g.Shape(x), [0], [1]), np.int32(x.shape[1:]), axis=0)
    return conv(g, g.Reshape(g.Tanh(g.Reshape(x, [-1, x.shape[1] * x.shape[2], 3])), sizes))


def flat_softmax(g, x):
    mean = g.Mean(conv(g, x), [1, 2], keep_dims=True)
    return g.Softmax(g.Reshape(mean, [x.shape[0] if isinstance(x.shape[0], int) else 1, -1]))


def small_pool(g, x):
    return conv(g, pool(g, conv(g, x, stride_h=2, stride_w=2), 3, 3, 2, "MaxPool2D", Padding.SAME))


def classifier(g, x):
    features = g.Reshape(pool(g, conv(g, x), *x.shape[1:3]), [-1, 4])
    return g.FullyConnected(features, signed(5, 4))


def boxes(g, x):
    maps = [conv(g, x, 8), conv(g, x, 8, stride_h=4, stride_w=4)]
    rows = (g.Reshape(each, [1, each.shape[1] * each.shape[2] * 2, 4]) for each in maps)
    return g.Concatenation(*map(g.Logistic, rows), axis=1)


def late_skip(g, x):
    up = g.ResizeNearestNeighbor(conv(g, x, stride_h=2, stride_w=2), x.shape[1:3])
    return g.Add(up, conv(g, conv(g, conv(g, x))))


def differences(g, x):
    size = [1, x.shape[1] - 1, 3]
    return g.Sub(g.Slice(x, [0, 1, 0], size), g.Slice(x, [0, 0, 0], size))


def last_step(g, x):
    return g.Slice(g.Tanh(x), [0, x.shape[1] - 1, 0], [1, 1, 3])


def doubled(g, x):
    return g.ResizeBilinear(conv(g, x), [2 * n for n in x.shape[1:3]])


def summed(g, x):
    return g.Div(g.Sum(x, [1, 2]), x.shape[1] * x.shape[2])


def position_of_peak(g, x):
    return g.FloorDiv(g.ArgMax(g.Reshape(x, [1, -1, 3]), 1), x.shape[2])


FOLLOWED = {
    "-1 among groups": (group_norm, [1, 6, 6, 3], [1, 12, 12, 3]),
    "the same area": (tokens, [1, 4, 8, 3], [1, 8, 4, 3]),
    "a shape that is partly computed": (keras_tokens, [1, 4, 8, 3], [1, 8, 4, 3]),
    "another batch": (flat_softmax, [1, 6, 6, 3], [4, 6, 6, 3]),
    "another batch and image": (classifier, [1, 6, 6, 3], [2, 8, 5, 3]),
    "a pool wider than its rows": (small_pool, [1, 4, 32, 3], [1, 16, 32, 3]),
    "a global pool": (classifier, [1, 6, 6, 3], [1, 9, 12, 3]),
    "a map of one pixel": (boxes, [1, 4, 4, 3], [1, 12, 8, 3]),
    "a skip that is computed later": (late_skip, [1, 8, 8, 3], [1, 7, 11, 3]),
    "slices that meet": (differences, [1, 10, 3], [1, 15, 3]),
    "the first step": (lambda g, x: g.Gather(x, 0, axis=1), [1, 10, 3], [1, 20, 3]),
    "counted from the end": (
        lambda g, x: g.StridedSlice(x, [0, -2], [0, 0], [1, 1], begin_mask=1, end_mask=3),
        [1, 10, 3],
        [1, 20, 3],
    ),
    "frames": (lambda g, x: g.Softmax(g.Reshape(x, [1, -1, 4])), [1, 16], [1, 24]),
}


@pytest.mark.parametrize("name", FOLLOWED)
def test_it_matches_the_network_built_at_that_size(name):
    network, old, new = FOLLOWED[name]
    assert_same(built(network, new), resized(network, old, new), new)


def test_the_stored_size_of_a_dynamic_axis_means_nothing():
    def network(g, x):
        return g.Mean(conv(g, pool(g, conv(g, x), 2, 2, 2, padding=Padding.SAME)), [1, 2])

    new = [1, 20, 24, 1]
    assert_same(built(network, new), resized(network, [1, None, 16, 1], new), new)


@pytest.mark.parametrize(
    ("old", "request_"),
    [
        (1, {"input_shapes": {"input_0": [-1, 6, 6, 3]}}),
        (None, {"input_shapes": {"input_0": [4, 6, 6, 3]}}),
        (None, {"batch": 4}),
    ],
)
def test_a_dynamic_batch_keeps_its_examples_apart(old, request_):
    model, _ = optimized(built(flat_softmax, [old, 6, 6, 3]), passes=[], **request_)
    assert_same(built(flat_softmax, [4, 6, 6, 3]), model, [4, 6, 6, 3])


def test_a_slice_of_the_stored_batch_drops_no_example():
    model, _ = optimized(built(lambda g, x: g.Slice(x, [0, 1], [1, 2]), [None, 4]), batch=3)
    assert model.main.outputs[0].shape == (3, 2)


def test_a_size_that_is_chosen_at_run_time_follows_where_a_constant_can_say_so():
    model = resized(tokens, [1, 4, 8, 3], [1, -1, 8, 3])
    assert_same(built(tokens, [1, 7, 8, 3]), model, [1, 7, 8, 3])
    with pytest.raises(ModelError, match=r"filter_height would have to follow .* at run time"):
        resized(classifier, [1, 6, 6, 3], [1, -1, -1, 3])


DOUBTFUL = {
    "a border": (lambda g, x: g.Slice(x, [0, 1], [1, x.shape[1] - 2]), [1, 16], [1, 20]),
    "the last step": (last_step, [1, 10, 3], [1, 20, 3]),
    "a resize that meets nothing": (doubled, [1, 4, 4, 3], [1, 6, 5, 3]),
    "a sum over the size": (summed, [1, 7, 7, 3], [1, 5, 6, 3]),
    "an index over the width": (position_of_peak, [1, 4, 6, 3], [1, 5, 7, 3]),
    "a pool at the end": (lambda g, x: pool(g, x, *x.shape[1:3]), [1, 4, 4, 3], [1, 6, 6, 3]),
    "a size beside -1": (
        lambda g, x: g.Reshape(x, [1, x.shape[1], -1]),
        [1, 4, 6, 3],
        [1, 8, 6, 3],
    ),
}


@pytest.mark.parametrize("name", DOUBTFUL)
def test_a_doubt_is_refused_until_the_user_settles_it(name):
    network, old, new = DOUBTFUL[name]
    with pytest.raises(ModelError, match=r"'output_0': .* may .* --follow-size '#\d+' .* --keep"):
        resized(network, old, new)
    assert_same(built(network, new), resized(network, old, new, follow_size=["output_0"]), new)
    kind = built(network, old).main.outputs[0].producer.kind
    assert_same(built(network, old), resized(network, old, new, keep_size=[kind]), new)


def test_half_a_size_is_not_taken_for_an_earlier_size_that_rounds_up():
    def network(g, x):
        half = [n // 2 for n in x.shape[1:3]]
        return g.Mean(conv(g, x, stride_h=2, stride_w=2), [1]), g.ResizeBilinear(conv(g, x), half)

    g = GraphBuilder()
    with pytest.raises(ModelError, match="may be fixed or follow the image"):
        optimized(
            g.model(*network(g, g.input([1, 8, 8, 3]))), input_shapes={"input_0": [1, 9, 9, 3]}
        )


def test_one_of_three_rows_may_be_the_first_half():
    with pytest.raises(ModelError, match="start or the end"):
        resized(lambda g, x: g.Slice(x, [0, 0], [1, 1]), [1, 3], [1, 6])


def test_pyramid_pooling_may_keep_its_bins():
    def network(g, x):
        half = x.shape[1] // 2
        return g.Add(x, g.ResizeBilinear(conv(g, pool(g, x, half, half, half), 3), x.shape[1:3]))

    old, new = [1, 8, 8, 3], [1, 12, 12, 3]
    with pytest.raises(ModelError, match="may be fixed or make 2 bins"):
        resized(network, old, new)
    model = resized(network, old, new, follow_size=["AVERAGE_POOL_2D"])
    assert_same(built(network, new), model, new)


def test_a_computed_batch_does_not_vouch_for_the_rest_of_a_shape():
    def network(g, x):
        return g.Reshape(x, g.Concatenation(g.Slice(g.Shape(x), [0], [1]), [16, 3], axis=0))

    with pytest.raises(ModelError, match="RESHAPE"):
        resized(network, [1, 4, 4, 3], [-1, -1, -1, 3])


def test_the_boxes_of_a_dynamic_batch_are_not_joined():
    def network(g, x):
        return g.Concatenation(g.Reshape(x, [1, -1, 3]), g.Reshape(g.Tanh(x), [1, -1, 3]), axis=1)

    with pytest.raises(ModelError, match="two sizes that are chosen at run time"):
        resized(network, [1, 4, 4, 3], [-1, -1, 4, 3])


def with_table(g, x):
    rows = g.Reshape(x, [1, -1, 3])
    return g.Add(g.Concatenation(rows, rows, axis=1), signed(64, 3))


def stepping(g, x):
    """A loop that counts to the length of its operand."""
    b, body = GraphBuilder("condition"), GraphBuilder("body")
    count, _ = b.input([], DType.INT32), b.input(x.shape)
    graphs = {"cond_subgraph": b.graph(b.Less(count, x.shape[1]))}
    graphs["body_subgraph"] = body.graph(
        body.Add(body.input([], DType.INT32), 1), body.Tanh(body.input(x.shape))
    )
    results = [Value("count", DType.INT32, ()), Value("y", DType.FLOAT32, x.shape)]
    g.opaque(builtin_op("WHILE"), g.constant(0), x, results=results, **graphs)
    return g.model(results[1], subgraphs=graphs.values())


@pytest.mark.parametrize(
    ("network", "new", "message"),
    [
        (with_table, [1, 8, 4, 3], r"ADD .* \[64, 3\] is made for the former size"),
        (lambda g, x: g.FullyConnected(x, signed(2, 96)), [1, 8, 4, 3], "made for the former"),
        (lambda g, x: g.Add(x, signed(4, 1, 1)), [1, 1, 8, 3], "made for the former size"),
        (lambda g, x: conv(g, x), [1, 4, 8, 6], "made for the former size"),
        (lambda g, x: g.Reshape(x, [1, 2, 2, 24]), [1, 8, 8, 3], "which part grows"),
        (lambda g, x: g.Gather(x, [3], axis=1), [1, 8, 8, 3], r"indices .* = \[3\]"),
        (lambda g, x: g.SplitV(x, [2, -1], 1)[0], [1, 8, 8, 3], "sizes .* former size 4"),
        (lambda g, x: g.Slice(x, [0] * 4, [1, 4, 8, 3]), [1, 8, 8, 3], "start or the end"),
        (lambda g, x: g.Squeeze(x), [1, 1, 8, 3], "2 dimensions, not 3"),
    ],
)
def test_what_cannot_follow_is_refused_with_a_way_out(network, new, message):
    with pytest.raises(ModelError, match=f"{message}.*convert the network again"):
        resized(network, [1, 4, 8, 3], new)


def test_a_loop_over_the_former_steps_is_refused():
    g = GraphBuilder()
    with pytest.raises(ModelError, match=r"WHILE .* = 10 may count the former steps"):
        optimized(stepping(g, g.input([1, 10, 3])), input_shapes={"input_0": [1, 20, 3]})


def test_a_builtin_without_a_shape_rule_is_refused():
    g, y = GraphBuilder(), Value("y", DType.FLOAT32, (1, 4, 4, 4, 2))
    operands = g.input([1, 4, 4, 4, 1]), g.constant(signed(1, 1, 1, 1, 2))
    g.opaque(builtin_op("HASHTABLE_LOOKUP"), *operands, results=[y])
    with pytest.raises(ModelError, match=r"HASHTABLE_LOOKUP .* not known to take another size"):
        optimized(g.model(y), input_shapes={"input_0": [1, 4, 6, 4, 1]})


def test_a_tiled_model_is_refused():
    g = GraphBuilder()
    wide = convolution(g, "Conv2D", g.input([1, 32, 32, 3]), 24, (3, 3))
    original = g.model(g.Mean(convolution(g, "Conv2D", wide, 4, (3, 3)), [1, 2]))
    tiled, _ = optimized(original, target="tflm", max_ram="64KB")
    assert "CONCATENATION" in tiled.operator_counts()
    with pytest.raises(ModelError, match=r"SLICE .* former size of 32"):
        optimized(tiled, input_shapes={"input_0": [1, 64, 32, 3]})


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"follow_size": ["SLICE"], "keep_size": ["SLICE"]}, "both"),
        ({"keep_size": ["input_0"]}, "not the result of an operator"),
        ({"keep_size": ["outptu_0"]}, "did you mean 'output_0'"),
    ],
)
def test_a_wrong_choice(request_, message):
    with pytest.raises(UsageError, match=message):
        resized(last_step, [1, 10, 3], [1, 20, 3], **request_)


def test_the_command_takes_the_way_out_that_it_names(here):
    save(built(last_step, [1, 10, 3]), "m.tflite")
    words = ["optimize", "m.tflite", "-o", "o.tflite", "--input-shape", "input_0=1,20,3"]
    refusal = run_command(*words)
    assert refusal.exit_code == 2
    name = refusal.stderr.split("--follow-size '")[1].split("'")[0]
    assert run_command(*words, "--follow-size", name).exit_code == 0
    assert_same(built(last_step, [1, 20, 3]), load("o.tflite"), [1, 20, 3])


def verdict(network, old, new, candidate=None):
    save(built(network, old), "m.tflite")
    shapes = {"input_0": new}
    if candidate:
        save(candidate, "o.tflite")
    else:
        optimize_file("m.tflite", "o.tflite", input_shapes=shapes)
    return verify_edited("m.tflite", "o.tflite", Edits(input_shapes=shapes))


def test_litert_is_the_reference_where_it_can_resize_the_original(here):
    found = verdict(small_pool, [1, 4, 32, 3], [1, 16, 32, 3])
    assert found.passed and "LiteRT resized the original" in found.message
    other = built(lambda g, x: g.Neg(small_pool(g, x)), [1, 16, 32, 3])
    assert verdict(small_pool, [1, 4, 32, 3], [1, 16, 32, 3], other).failed


def test_the_edit_is_never_its_own_reference(here):
    old, new = [1, 6, 6, 3], [1, 12, 12, 3]
    found = verdict(group_norm, old, new)
    assert found.status == "unverified" and "nothing confirms" in found.message
    assert verdict(group_norm, old, new, built(lambda g, x: g.Neg(group_norm(g, x)), new)).failed


def test_another_batch_is_held_to_each_example_alone(here):
    old, new = [1, 6, 6, 3], [4, 6, 6, 3]
    found = verdict(flat_softmax, old, new)
    assert found.passed and "each part of the batch" in found.message

    def mixed(g, x):
        return g.Reshape(g.Softmax(g.Reshape(g.Mean(conv(g, x), [1, 2]), [1, -1])), [4, 4])

    assert verdict(flat_softmax, old, new, built(mixed, new)).failed


def centred(g, x, split, axes):
    y = g.Reshape(x, [1, *split, 12])
    return g.Reshape(g.Sub(y, g.Mean(y, axes, keep_dims=True)), x.shape)


def one_window(g, x):
    windows = g.Transpose(g.Reshape(x, [1, 1, 2, 1, 4, 3]), [0, 1, 3, 2, 4, 5])
    return g.Softmax(g.Reshape(windows, [1, 8, 3]))


@pytest.mark.parametrize(
    "network",
    [lambda g, x: centred(g, x, (1, 2), [2]), lambda g, x: centred(g, x, (2, 1), [2]), one_window],
)
def test_a_size_of_one_that_may_belong_to_windows_is_refused(network):
    new = [1, 4, 8 if network is one_window else 4, 3]
    with pytest.raises(ModelError, match="or the number or the size of windows"):
        resized(network, [1, 2, 4, 3], new)


@pytest.mark.parametrize(("axes", "request_"), [([1, 2], {}), ([2], {"follow_size": ["RESHAPE"]})])
def test_an_inserted_axis_stays_where_that_is_sure(axes, request_):
    def network(g, x):
        return centred(g, x, (1, x.shape[1]), axes)

    new = [1, 6, 4, 3]
    assert_same(built(network, new), resized(network, [1, 2, 4, 3], new, **request_), new)


def test_the_axis_that_a_mean_gets_back_is_no_window():
    def network(g, x):
        mean = g.Reshape(g.Reshape(g.Mean(x, [2]), [-1]), [1, x.shape[1], 1])
        return g.Mean(g.SquaredDifference(x, mean), [2])

    assert_same(built(network, [1, 6, 3]), resized(network, [1, 4, 3], [1, 6, 3]), [1, 6, 3])
