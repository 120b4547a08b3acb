import numpy as np
import pytest

from circle_rewrite import load, optimize
from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import Buffer, DType, Quantization, Value
from circle_rewrite.ops import builtin_op
from circle_rewrite.passes import select_passes
from circle_rewrite.passes.layout import regions
from circle_rewrite.rewrite import Session
from circle_rewrite.rewrite.driver import run_passes
from tests.support import (
    GraphBuilder,
    assert_same_results,
    check_refused,
    check_rule,
    copy,
    custom,
    half,
    kinds,
    optimized,
    quantized,
    signed,
    sparse,
)

RULE = "switch_regions"
PASSES = ["choose_layouts"]
TO_NCHW, TO_NHWC = [0, 3, 1, 2], [0, 2, 3, 1]
INT8 = {"dtype": DType.INT8, "quantization": Quantization.of(0.05, -3)}


def in_nchw(g, x, function):
    return g.Transpose(function(g.Transpose(x, TO_NCHW)), TO_NHWC)


def switched(original, leaves):
    """Like `check_rule`, without the variants."""
    model, _ = optimized(original, passes=PASSES)
    assert kinds(model) == leaves
    assert_same_results(original, model)
    return model


def test_forks_joins_and_broadcasts_switch_together():
    g = GraphBuilder()
    x = g.Transpose(g.input([2, 4, 5, 3]), TO_NCHW)
    gate = g.Logistic(g.Mean(x, [2, 3], keep_dims=True))
    y = g.Add(g.Mul(g.PRelu(x, signed(3, 1, 1)), gate), x)
    leaves = ["MEAN", "LOGISTIC", "PRELU", "MUL", "ADD"]
    check_rule(RULE, g.model(g.Transpose(y, TO_NHWC)), leaves)


def test_the_one_transpose_that_is_needed_goes_where_the_tensor_is_smallest():
    g = GraphBuilder()
    x = g.Slice(g.Transpose(g.input([1, 8, 8, 3]), TO_NCHW), [0, 0, 1, 1], [1, 3, 2, 2])
    y = g.Tile(g.Tanh(x), [1, 1, 9, 9])
    switched(g.model(y), ["SLICE", "TRANSPOSE", "TANH", "TILE"])


def test_a_move_that_saves_nothing_is_not_made():
    g = GraphBuilder()
    check_refused(RULE, g.model(g.Tanh(g.Transpose(g.input([2, 3]), [1, 0]))))


def test_fewer_elements_do_not_justify_more_operators():
    g = GraphBuilder()
    x = g.Transpose(g.input([8, 9]), [1, 0])
    check_refused(RULE, g.model(*(g.Slice(x, [n, 0], [2, 2]) for n in range(3))))


def test_a_layout_passes_through_the_reshapes_of_a_detection_head():
    g = GraphBuilder()
    levels = []
    for size in (4, 2):
        boxes = g.Transpose(g.input([None, size, size, 4]), TO_NCHW)
        score = g.Reshape(g.input([1, size, size, 1]), [-1, 1, size, size])
        levels.append(g.Reshape(g.Concatenation(boxes, score, axis=1), [1, 5, size * size]))
    y = g.Transpose(g.Concatenation(*levels, axis=2), [0, 2, 1])
    switched(g.model(y), ["CONCATENATION", "CONCATENATION", "RESHAPE", "RESHAPE", "CONCATENATION"])


def test_sizes_that_are_all_dynamic_still_switch():
    g = GraphBuilder()
    y = in_nchw(g, g.input([None, None, None, 3]), lambda x: g.Mul(g.Tanh(x), signed(3, 1, 1)))
    switched(g.model(y), ["TANH", "MUL"])


def test_pack_takes_its_axis_along():
    g = GraphBuilder()
    y = g.Transpose(g.Pack(g.input([3, 4]), g.input([3, 4])), [1, 0, 2])
    switched(g.model(y), ["PACK"])


def test_outputs_keep_their_names_and_inner_values_get_new_ones():
    g = GraphBuilder()
    inner = g.Tanh(g.Transpose(g.input([1, 4, 5, 3]), TO_NCHW))
    y = g.Relu(inner)
    original = g.model(g.Transpose(y, TO_NHWC), g.Transpose(y, TO_NHWC))
    graph = switched(original, ["TANH", "RELU", "RESHAPE"]).main
    assert [value.name for value in graph.outputs] == ["output_0", "output_1"]
    assert inner.name not in {value.name for value in graph.values()}


def test_an_opaque_reader_keeps_its_operand():
    g = GraphBuilder()
    inner = g.Tanh(g.Transpose(g.input([1, 4, 5, 3]), TO_NCHW))
    original = g.model(custom(g, "Probe", inner), g.Transpose(g.Relu(inner), TO_NHWC))
    model, _ = optimized(original, passes=PASSES)
    assert kinds(model) == ["TANH", "TRANSPOSE", "Probe", "RELU"]
    (operand,) = list(model.main)[2].inputs
    assert (operand.name, operand.shape) == (inner.name, (1, 3, 4, 5))


def test_a_long_region_is_one_rewrite_that_keeps_every_origin():
    g = GraphBuilder()
    x = g.Transpose(g.input([2, 3]), [1, 0])
    for _ in range(1500):
        x = g.Neg(x)
    model, result = optimized(g.model(g.Transpose(x, [1, 0])), passes=PASSES)
    (rewrite,) = result.rewrites
    assert (kinds(model), list(rewrite.origin)) == (["NEG"] * 1500, list(range(1502)))


def test_a_target_can_object():
    g = GraphBuilder()
    y = in_nchw(g, g.input([1, 4, 5, 3]), lambda x: g.Concatenation(x, x, axis=1))
    session = Session(copy(g.model(y)))
    session.kernel_checks.append(lambda node: "no" if node.options.get("axis") == 3 else None)
    run_passes(session, select_passes(PASSES))
    assert not session.rewrites
    assert [miss.reason for miss in session.misses()] == ["it would need CONCATENATION: no"]


def test_layer_norm_loses_its_reshapes():
    g = GraphBuilder()
    x = g.Reshape(g.input([1, 4, 5, 6]), [1, 20, 6])
    centred = g.Sub(x, g.Reshape(g.Mean(x, [0, 2]), [1, 20, 1]))
    scale = g.Rsqrt(g.Add(g.Mean(g.Square(centred), [0, 2]), 1e-3))
    y = g.Reshape(g.Mul(centred, g.Reshape(scale, [1, 20, 1])), [1, 4, 5, 6])
    switched(g.model(y), ["MEAN", "SUB", "SQUARE", "MEAN", "ADD", "RSQRT", "MUL"])


def test_attention_loses_its_reshapes():
    g = GraphBuilder()
    q, k, v = (g.Reshape(g.input([2, 3, 5, 4]), [6, 5, 4]) for _ in range(3))
    scores = g.Reshape(g.BatchMatmul(q, g.Transpose(k, [0, 2, 1])), [2, 3, 5, 5])
    weights = g.Reshape(g.Softmax(g.Add(scores, signed(2, 1, 1, 5))), [6, 5, 5])
    y = g.Reshape(g.BatchMatmul(weights, v), [2, 3, 5, 4])
    model = switched(g.model(y), ["BATCH_MATMUL", "ADD", "SOFTMAX", "BATCH_MATMUL"])
    assert next(iter(model.main)).adj_y


def test_a_dear_product_does_not_excuse_a_transpose_in_place_of_reshapes():
    g = GraphBuilder()
    x = g.Reshape(
        g.FullyConnected(g.input([1, 32, 8]), signed(384, 8), keep_num_dims=True), [1, 32, 3, 128]
    )
    q, k = (g.Slice(x, [0, 0, n, 0], [1, 32, 1, 128]) for n in range(2))
    v = g.StridedSlice(x, [0, 0, 2, 0], [1, 32, 3, 128], [1] * 4, shrink_axis_mask=0b101)
    q, k = g.Reshape(g.Mul(q, 0.3), [1, 1, 32, 128]), g.Reshape(g.Mul(k, 0.3), [32, 128])
    weights = g.Reshape(g.Softmax(g.BatchMatmul(q, k, adj_y=True)), [32, 32])
    original = g.model(g.BatchMatmul(weights, v))
    model, _ = optimized(original, passes=PASSES, target="tflm")
    assert "TRANSPOSE" not in kinds(model)


def test_fully_connected_keeps_the_leading_axes_itself():
    g = GraphBuilder()
    rows = g.Reshape(g.input([2, 3, 4]), [-1, 4])
    y = g.Reshape(g.Gelu(g.FullyConnected(rows, signed(5, 4), signed(5))), [-1, 3, 5])
    check_rule(RULE, g.model(y), ["FULLY_CONNECTED", "GELU"])


@pytest.mark.parametrize("storage", ["float32", "float16", "int8"])
def test_a_transpose_before_a_flatten_goes_into_the_weights(storage):
    g = GraphBuilder()
    numbers = signed(7, 60)
    weights = {
        "float32": lambda: numbers,
        "float16": lambda: half(g, numbers),
        "int8": lambda: quantized(g, numbers, np.linspace(0.02, 0.03, 7)),
    }[storage]()
    flat = g.Reshape(g.Relu(g.Transpose(g.input([None, 4, 5, 3]), TO_NCHW)), [-1, 60])
    original = g.model(g.FullyConnected(flat, weights, signed(7)))
    unpacking = ["DEQUANTIZE"] if storage == "float16" else []
    model = switched(original, ["RELU", *unpacking, "FULLY_CONNECTED"])
    assert len(to_bytes(model)) < len(to_bytes(original))


def test_sparse_weights_keep_the_transpose_before_them():
    g = GraphBuilder()
    flat = g.Reshape(g.Transpose(g.input([5, 8]), [1, 0]), [1, 40])
    check_refused(RULE, g.model(g.FullyConnected(flat, sparse(g, DType.FLOAT32), None)), "sparse")


def test_int4_weights_are_reordered_and_stay_packed():
    g = GraphBuilder()
    nibbles = np.random.default_rng(0).integers(0, 256, 240, np.uint8)
    weights = Value("", DType.INT4, (8, 60), Quantization.of(0.02), Buffer(nibbles.tobytes()))
    flat = g.Reshape(g.Transpose(g.input([1, 4, 5, 3], **INT8), TO_NCHW), [-1, 60])
    y = g.FullyConnected(flat, weights, None, quantization=Quantization.of(0.05))
    (layer,) = switched(g.model(y), ["FULLY_CONNECTED"]).main
    assert (layer.filter.dtype, layer.filter.buffer.size) == (DType.INT4, 240)


@pytest.mark.parametrize(("leading", "keep"), [([None], False), ([2, 3], True), ([2, 3], False)])
def test_a_transpose_behind_an_unflatten_goes_into_the_weights(leading, keep):
    g = GraphBuilder()
    y = g.FullyConnected(g.input([*leading, 7]), signed(60, 7), signed(60), keep_num_dims=keep)
    y = g.Transpose(g.Reshape(y, [-1, 3, 4, 5]), TO_NHWC)
    switched(g.model(y), ["FULLY_CONNECTED", "RESHAPE"])


@pytest.mark.parametrize("typed", [{}, INT8])
@pytest.mark.parametrize("adj_x", [False, True])
@pytest.mark.parametrize("adj_y", [False, True])
def test_a_transposed_product_is_the_product_of_the_swapped_operands(typed, adj_x, adj_y):
    g = GraphBuilder()
    x = g.input([2, 4, 4], **typed)
    y = g.input([4, 4], x.dtype, x.quantization and Quantization.of(0.03, 7))
    scale = x.quantization and Quantization.of(0.2, 1)
    result = g.BatchMatmul(x, y, adj_x=adj_x, adj_y=adj_y, quantization=scale)
    switched(g.model(g.Transpose(result, [0, 2, 1])), ["BATCH_MATMUL"])


@pytest.mark.parametrize("is_constant", [False, True])
def test_weights_and_large_operands_stay_on_the_right_of_a_product(is_constant):
    g = GraphBuilder()
    x, y = (g.input([9, 3]), signed(3, 4)) if is_constant else (g.input([2, 9]), g.input([9, 4]))
    check_refused(RULE, g.model(g.Transpose(g.BatchMatmul(x, y), [1, 0])))


def test_a_channel_shuffle_goes_into_a_convolution():
    g = GraphBuilder()
    groups = g.Reshape(g.Conv2D(g.input([1, 3, 3, 2]), signed(6, 1, 1, 2), signed(6)), [9, 2, 3])
    y = g.Reshape(g.Transpose(g.Tanh(groups), [0, 2, 1]), [1, 3, 3, 6])
    switched(g.model(y), ["CONV_2D", "TANH"])


def shuffled_to_nchw(g, **stored):
    y = g.Transpose(g.Reshape(g.input([1, 4, 5, 6], **stored), [20, 2, 3]), [2, 1, 0])
    return g.Reshape(y, [1, 6, 4, 5])


@pytest.mark.parametrize("keep_dims", [False, True])
def test_a_channel_shuffle_passes_a_reduction(keep_dims):
    g = GraphBuilder()
    pooled = g.Mean(shuffled_to_nchw(g), [2, 3], keep_dims=keep_dims)
    original = g.model(g.FullyConnected(pooled, signed(4, 6), signed(4)))
    assert "TRANSPOSE" not in kinds(check_rule(RULE, original))


def test_a_reduction_over_shuffled_channels_stays():
    g = GraphBuilder()
    check_refused(RULE, g.model(g.Mean(shuffled_to_nchw(g), [1, 2])))


def test_a_quantized_reduction_keeps_its_channels_in_their_lanes():
    g = GraphBuilder()
    pooled = g.Mean(shuffled_to_nchw(g, **INT8), [2, 3], quantization=INT8["quantization"])
    check_refused(RULE, g.model(pooled))


@pytest.mark.parametrize("seed", range(40))
def test_reductions_behind_random_reorderings(seed):
    random, g = np.random.default_rng(seed), GraphBuilder()
    factors, perm = random.integers(1, 5, 5), random.permutation(5)

    def merged(sizes):
        cuts = sorted(random.choice(range(1, 5), 3, replace=False))
        return [int(part.prod()) for part in np.split(sizes, cuts)]

    y = g.Transpose(g.Reshape(g.input(merged(factors)), factors.tolist()), perm.tolist())
    reduce = getattr(g, random.choice(["Mean", "Sum", "ReduceMax"]))
    axes = random.choice(range(-4, 0), random.integers(1, 3), replace=False).tolist()
    original = g.model(reduce(g.Reshape(y, merged(factors[perm])), axes, keep_dims=seed % 2 == 0))
    assert_same_results(original, optimized(original, passes=PASSES)[0])


def test_a_large_constant_is_not_stored_twice():
    g = GraphBuilder()
    shared = g.constant(signed(3, 6, 5))
    y = in_nchw(g, g.input([1, 6, 5, 3]), lambda x: g.Add(x, shared))
    check_refused(RULE, g.model(y, g.Mul(g.input([3, 6, 5]), shared)), "in two layouts")


def test_the_transposes_that_go_pay_for_a_second_copy_of_a_smaller_constant():
    g = GraphBuilder()
    shared = g.constant(signed(3, 4, 5))
    y = in_nchw(g, g.input([1, 4, 5, 3]), lambda x: g.Add(x, shared))
    original = g.model(y, g.Mul(g.input([3, 4, 5]), shared))
    assert len(to_bytes(switched(original, ["ADD", "MUL"]))) < len(to_bytes(original))


def test_a_region_in_a_loop_body_switches():
    condition, body, g = GraphBuilder("condition"), GraphBuilder("body"), GraphBuilder()
    (i, _), (j, x) = ((b.input([], DType.INT32), b.input([1, 3, 3, 3])) for b in (condition, body))
    y = in_nchw(body, x, lambda x: body.Tanh(body.Sub(x, signed(3, 1, 3))))
    graphs = {
        "cond_subgraph": condition.graph(condition.Less(i, 3)),
        "body_subgraph": body.graph(body.Add(j, 1), y),
    }
    results = [Value("", value.dtype, value.shape) for value in (j, x)]
    g.opaque(builtin_op("WHILE"), g.constant(0), g.input(x.shape), results=results, **graphs)
    switched(
        g.model(results[1], subgraphs=graphs.values()), ["WHILE", "LESS", "SUB", "TANH", "ADD"]
    )


def test_a_wide_join_is_not_asked_once_for_each_operand(monkeypatch):
    asked = []
    monkeypatch.setattr(regions, "follow", lambda node, *_: asked.append(node))
    g = GraphBuilder()
    parts = [g.Reshape(g.input([2, 4]), [8]) for _ in range(200)]
    optimized(g.model(g.Concatenation(*parts)), passes=PASSES)
    assert 0 < len(asked) < 50


def test_a_large_constant_that_only_the_region_shares_is_transposed_once():
    g = GraphBuilder()
    shared = half(g, signed(3, 6, 5))
    y = in_nchw(g, g.input([1, 6, 5, 3]), lambda x: g.Mul(g.Add(x, shared), shared))
    model = switched(g.model(y), ["DEQUANTIZE", "ADD", "MUL"])
    assert next(iter(model.main)).x.dtype is DType.FLOAT16


def test_huge_weights_are_not_loaded_to_save_a_transpose():
    g = GraphBuilder()
    flat = g.Reshape(g.Transpose(g.input([64, 64]), [1, 0]), [1, 4096])
    y = g.FullyConnected(flat, np.zeros((2049, 4096), np.float32))
    check_refused(RULE, g.model(y), "too large")


def test_a_per_channel_quantization_follows_its_axis():
    g = GraphBuilder()
    scales = Quantization.of([0.011, 0.023, 0.037], 0, axis=1)

    def round_trip(x):
        return g.Dequantize(g.Quantize(x, dtype=DType.INT8, quantization=scales))

    y = in_nchw(g, g.input([2, 3, 3, 3]), round_trip)
    quantize, _ = switched(g.model(y), ["QUANTIZE", "DEQUANTIZE"]).main
    assert quantize.output.quantization == scales.along(3)


def test_an_int8_mean_does_not_get_the_kernel_for_height_and_width():
    g = GraphBuilder()
    result = Quantization.of(0.013, 3)
    y = in_nchw(
        g,
        g.input([1, 6, 6, 40], **INT8),
        lambda x: g.Mean(x, [2, 3], keep_dims=True, quantization=result),
    )
    model, _ = optimized(original := g.model(y))
    assert kinds(model) == ["MEAN", "RESHAPE"]
    assert_same_results(original, model)


def test_an_int8_mean_does_not_lose_the_kernel_for_height_and_width():
    g = GraphBuilder()
    x = g.Transpose(g.input([1, 40, 6, 6], **INT8), TO_NHWC)
    y = g.Mean(x, [1, 2], keep_dims=True, quantization=Quantization.of(0.013, 3))
    check_refused(RULE, g.model(g.Transpose(y, TO_NCHW)), "rounds differently")


@pytest.mark.parametrize(
    ("width", "scale", "switches"), [(5, 0.171, False), (4, 0.171, True), (5, 0.04, True)]
)
def test_a_change_of_scale_switches_if_every_position_rounds_alike(width, scale, switches):
    g = GraphBuilder()
    result = {"dtype": DType.INT8, "quantization": Quantization.of(scale)}
    original = g.model(
        in_nchw(g, g.input([1, 4, width, 3], **INT8), lambda x: g.Quantize(x, **result))
    )
    if switches:
        switched(original, ["QUANTIZE"])
    else:
        check_refused(RULE, original, "rounded differently")


def test_a_slope_leaves_the_last_axis_to_save_transposes():
    g = GraphBuilder()
    y = in_nchw(g, g.input([1, 4, 5, 3]), lambda x: g.PRelu(x, signed(5)))
    switched(g.model(y), ["PRELU"])


def test_a_slope_stays_on_the_last_axis_if_only_reshapes_would_go():
    g = GraphBuilder()
    y = g.PRelu(g.Reshape(g.input([4, 2, 3]), [4, 6]), signed(6))
    check_refused(RULE, g.model(g.Reshape(y, [4, 2, 3])), "along the last axis")


def test_the_slopes_of_an_int16_prelu_keep_their_order():
    g, scale = GraphBuilder(), Quantization.of(2e-4)
    slopes = quantized(g, signed(3, 4, 5), 2e-4, dtype=DType.INT16)
    x = g.input([2, 4, 5, 3], DType.INT16, scale)
    y = in_nchw(g, x, lambda x: g.PRelu(x, slopes, quantization=scale))
    check_refused(RULE, g.model(y), "change places")


def test_a_pad_does_not_move_to_rows_of_one_element():
    g = GraphBuilder()
    padded = g.Pad(g.Reshape(g.input([9000, 1]), [1, 9000]), [[0, 0], [5, 5]])
    check_refused(RULE, g.model(g.Reshape(padded, [9010, 1])))


@pytest.mark.parametrize(
    ("name", "most"),
    [
        ("yolox_nano_onnxtf_dynrange", 4),
        ("yolox_nano_onnxtf_fp16", 4),
        ("yolox_nano_onnxtf_int8", 4),
        ("basic_pitch", 19),
        ("torch_segformer", 45),
    ],
)
def test_transposes_left_in_real_models(corpus, name, most):
    assert optimize(load(corpus(name))).operators_after["TRANSPOSE"] <= most


@pytest.mark.parametrize(("target", "most"), [("gpu", 7), (None, 11)])
def test_a_real_channel_shuffle_takes_the_form_that_is_faster_on_the_target(corpus, target, most):
    result = optimize(load(corpus("torch_shufflenet")), target=target)
    assert result.operators_after["TRANSPOSE"] <= most
