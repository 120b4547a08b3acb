"""Lowerings and limits that concern more than one operator, on the real TFLite Micro."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

from circle_rewrite.ir import Buffer, DType, Quantization, Scheme, Signature, Value, symbol
from circle_rewrite.ops import builtin_op, custom_op
from circle_rewrite.targets import blockers, load_target
from tests.support import (
    GraphBuilder,
    copy,
    custom,
    kinds,
    model_of,
    optimized,
    quantized,
    signed,
    sparse,
)
from tests.targets.cases import F32, I8, I32, U8, Case, build, packed
from tests.targets.micro import check_lowered, disagreement, on_litert, on_micro

TFLM = load_target("tflm")


def rules(result):
    return {rewrite.rule for rewrite in result.rewrites}


def assert_blocked(model, feeds, because):
    """The table objects, and the runtime really does not give LiteRT's results."""
    assert any(because in blocker.reason for blocker in blockers(copy(model), TFLM))
    assert disagreement(model, on_litert([(model, feeds)])[0], on_micro([(model, feeds)])[0])


def call(g, kind, *operands, like, **options):
    results = [Value("", value.dtype, value.shape) for value in like]
    g.opaque(builtin_op(kind), *operands, results=results, **options)
    return results


def test_a_dynamic_batch_runs_as_stored_and_is_then_fixed():
    g = GraphBuilder()
    x = g.input((None, 6), name="x")
    model = g.model(g.Exp(g.Reshape(x, g.Concatenation(g.Slice(g.Shape(x), [0], [1]), [2, 3]))))
    assert blockers(copy(model), TFLM) == []
    lowered, result = check_lowered(model, [signed(1, 6)])
    assert "use_stored_sizes" in rules(result) and sorted(kinds(lowered)) == ["EXP", "RESHAPE"]
    assert "input 'x' now has the fixed shape [1, 6]" in result.notes
    assert lowered.main.outputs[0].declared.signature is None


def test_a_wrong_stored_shape_blocks_and_is_corrected():
    g = GraphBuilder()
    y = g.Exp(g.input((2, 3)))
    model = g.model(y)
    y.declared = y.declared._replace(sizes=(1, 3))
    assert_blocked(model, [signed(2, 3)], "[1, 3], not [2, 3]")
    check_lowered(model, [signed(2, 3)])


def test_a_size_that_depends_on_data_stays_a_blocker():
    g = GraphBuilder()
    model = g.model(g.Slice(g.input((5,)), [0], g.input((1,), I32)))
    (failure,) = optimized(model, target="tflm")[1].failures
    assert "only known at run time" in failure


def test_the_size_of_an_unknown_operators_result_is_not_guessed(tmp_path):
    g = GraphBuilder()
    tokens = custom(g, "Tokenize", g.input((None,)), shape=(symbol(),))
    model = g.model(g.Shape(tokens, dtype=I32))
    assert "SHAPE" in kinds(optimized(model, target="tflm", allow_partial=True)[0])
    (firmware := tmp_path / "board.toml").write_text('extends = "tflm"\ncustom = ["Tokenize"]')
    lowered, result = optimized(model, target=firmware)
    assert next(iter(lowered.main)).output.shape == (1,) and not result.failures


def list_loop(step=1, row=(3,), fed_start=False):
    """for i in range(4): items[i] = exp(x[i]), as the converter writes it."""

    def parameters(g):
        return g.input((), I32), g.input((None, *row)), g.input((4, *row))

    def bound(first, rest):
        first = body.Reshape(first, [1])
        return body.Concatenation(first, [rest]) if row else first

    test, body, g = GraphBuilder("test"), GraphBuilder("body"), GraphBuilder()
    condition = test.graph(test.Less(parameters(test)[0], 4))
    i, items, x = parameters(body)
    following = body.Add(i, step)
    before = body.Slice(items, [0] * items.rank, bound(i, -1))
    after = body.Slice(items, bound(following, 0), [-1] * items.rank)
    item = body.Reshape(body.Exp(body.Gather(x, i)), [1, *row])
    turn = body.graph(following, body.Concatenation(before, item, after), x)
    x_outside = g.input((4, *row))
    first = g.input((), I32) if fed_start else g.constant(0)
    start = first, g.constant(np.zeros((4, *row))), x_outside
    results = call(
        g, "WHILE", *start, like=(i, items, x), cond_subgraph=condition, body_subgraph=turn
    )
    return g.model(results[1], subgraphs=[condition, turn])


@pytest.mark.parametrize("row", [(3,), ()])
def test_a_list_that_a_loop_fills_gets_one_size(row):
    lowered, result = check_lowered(list_loop(row=row), [signed(4, *row)])
    assert "update_list_in_place" in rules(result) and "SLICE" not in kinds(lowered)


def test_a_list_gets_one_size_also_where_the_counter_has_no_known_bounds():
    model = list_loop(fed_start=True)
    assert "SLICE" in kinds(optimized(model)[0])
    lowered, _ = check_lowered(model, [signed(4, 3), np.array(1, np.int32)])
    assert "SLICE" not in kinds(lowered)


def test_a_list_that_shrinks_stays_a_blocker():
    assert optimized(list_loop(step=2), target="tflm")[1].failures


def test_branches_are_lowered():
    yes, no, g = GraphBuilder("yes"), GraphBuilder("no"), GraphBuilder()
    branches = [yes.graph(yes.Sign(yes.input((3,)))), no.graph(no.Exp(no.input((3,))))]
    flag, x = g.input((1,), DType.BOOL), g.input((3,))
    (y,) = call(g, "IF", flag, x, like=[x], then_subgraph=branches[0], else_subgraph=branches[1])
    model = g.model(y, subgraphs=branches)
    for choice in (True, False):
        check_lowered(model, [np.array([choice]), signed(3)])


def test_composites_are_inlined_also_when_nested_shared_and_passing_through():
    inner, outer, g = GraphBuilder("inner"), GraphBuilder("outer"), GraphBuilder()

    def composite(builder, graph, x):
        options = {"name": "test.layer", "decomposition_subgraph": graph}
        options["composite_attributes"] = Buffer(bytes(flexbuffers.Dumps({})))
        return call(builder, "STABLEHLO_COMPOSITE", x, like=graph.outputs, **options)

    a = inner.input((2, 3))
    leaf = inner.graph(inner.Gelu(inner.Add(a, signed(3))), a)
    total = outer.Mul(*composite(outer, leaf, outer.input((2, 3))))
    middle = outer.graph(total, total)
    first, second = composite(g, middle, g.input((2, 3)))
    model = g.model(first, second, *composite(g, leaf, second), subgraphs=[middle, leaf])
    # LiteRT leaves an output empty that a subgraph lists twice, so a flat graph stands in.
    flat = GraphBuilder()
    x = flat.input((2, 3))
    y = flat.Mul(flat.Gelu(flat.Add(x, signed(3))), x)
    twin = flat.model(y, y, flat.Gelu(flat.Add(y, signed(3))), y)
    lowered, result = check_lowered(model, [signed(2, 3)], twin=twin)
    assert "inline_decompositions" in rules(result) and len(lowered.graphs) == 1
    assert [v.name for v in lowered.main.outputs] == [v.name for v in model.main.outputs]


def test_weights_behind_the_flatbuffer_move_into_it():
    model, feeds = build("FullyConnected plain", F32)
    model.offset_buffers = True
    assert_blocked(model, feeds, "after the flatbuffer")
    assert "store_weights_inline" in rules(check_lowered(model, feeds)[1])


@pytest.mark.parametrize(("other", "survives"), [("Sum last", False), ("Exp", True)])
def test_another_signature_goes_only_if_it_crashes_the_runtime(other, survives):
    model, feeds = build("Add", F32)
    graph = build(other, F32)[0].main
    model.set_graphs([model.main, graph])
    model.signatures.append(
        Signature("other", graph, {"x": graph.inputs[0]}, {"y": graph.outputs[0]})
    )
    if not survives:
        assert_blocked(model, feeds, "scratch memory")
    lowered, result = check_lowered(model, feeds)
    assert len(lowered.signatures) == 1 + survives
    assert ("drop_unloadable_graphs" in rules(result)) != survives
    assert any("dropped the signature 'other'" in note for note in result.notes) != survives


def test_a_bias_with_the_axis_of_its_filter_is_repaired():
    sound, feeds = build("DepthwiseConv2D per channel", I8)
    model = copy(sound)
    (conv,) = model.main
    conv.bias.quantization = conv.bias.quantization.along(3)
    assert "quantized_dimension" in on_litert([(model, feeds)])[0]
    lowered, result = check_lowered(model, feeds, twin=sound)
    assert "repair_quantized_axis" in rules(result)
    assert not isinstance(on_litert([(lowered, feeds)])[0], str)


def dense_layer(weights):
    g = GraphBuilder()
    return g.model(g.FullyConnected(g.input((2, 64)), weights, None))


STEPS = np.random.default_rng(0).integers(-8, 8, (4, 64))


def blockwise(scales):
    tensor = Value.constant(scales.astype(np.float16))
    fields = {"scales": tensor, "zero_points": -1, "block_size": 32}
    return Quantization((), (), 0, Scheme("BlockwiseQuantization", fields, (tensor,)))


@pytest.mark.parametrize(
    ("weights", "real"),
    [
        (Value.constant(STEPS.astype(np.int8), Quantization.of(0.5)), STEPS * 0.5),
        (packed(STEPS, Quantization.of([1, 2, 3, 4])), STEPS * np.c_[1:5]),
        (
            packed(STEPS, blockwise(np.arange(8).reshape(4, 2))),
            STEPS * np.arange(8).repeat(32).reshape(4, 64),
        ),
    ],
    ids=["int8", "int4 per channel", "blockwise"],
)
def test_hybrid_weights_become_the_numbers_that_they_stand_for(weights, real):
    twin = dense_layer(Value.constant(real.astype(np.float32)))
    _, result = check_lowered(dense_layer(weights), [signed(2, 64)], twin=twin)
    assert "dequantize_operands" in rules(result) and result.tolerance


HYBRID = {
    "Conv2D": ((1, 2, 2, 64), STEPS.reshape(4, 1, 1, 64)),
    "FullyConnected": ((2, 64), STEPS),
}


def hybrid_layer(spelling, dtype, zero_point=0):
    (shape, steps), g = HYBRID[spelling], GraphBuilder()
    stored = steps.astype(np.int8).view(dtype.numpy)
    weights = Value.constant(stored, Quantization.of(0.5, zero_point))
    return g.model(getattr(g, spelling)(g.input(shape), weights, signed(4))), [signed(*shape)]


@pytest.mark.parametrize("spelling", HYBRID)
def test_hybrid_weights_that_old_converters_call_uint8_are_signed(spelling):
    check_lowered(*hybrid_layer(spelling, U8), share=0.01)


def test_hybrid_weights_with_a_zero_point_stay_a_blocker():
    result = optimized(hybrid_layer("Conv2D", I8, zero_point=3)[0], target="tflm")[1]
    assert result.failures and any("zero point" in miss.reason for miss in result.refusals)


def test_blocks_that_do_not_fit_stay_a_blocker():
    model = dense_layer(packed(STEPS, blockwise(np.ones((4, 3)))))
    result = optimized(model, target="tflm")[1]
    assert result.failures and any("do not fit" in miss.reason for miss in result.refusals)


def test_a_sparse_filter_becomes_dense():
    weights = sparse(GraphBuilder(), F32).producer.x
    model = model_of(lambda g, x: g.FullyConnected(x, weights, None), [2, 40])
    assert_blocked(model, [signed(2, 40)], "sparse")
    check_lowered(model, [signed(2, 40)])


def lstm(weights, peepholes=False):
    g = GraphBuilder()
    states = [Value(name, F32, (1, 4)) for name in ("hidden", "cell")]
    for state in states:
        state.is_variable = True
    matrices = [weights(g, signed(4, 4, seed=seed).round(1)) for seed in range(8)]
    vectors = [g.constant(signed(4, seed=seed)) for seed in range(7)]
    operands = [*matrices, *(vectors[4:] if peepholes else [None] * 3), *vectors[:4], None, None]
    x = g.input((1, 5, 4))
    operands = [x, *operands, *states, *[None] * 4]
    return g.model(*call(g, "UNIDIRECTIONAL_SEQUENCE_LSTM", *operands, like=[x], activation=4))


def test_a_hybrid_lstm_becomes_a_float_one():
    hybrid = lstm(lambda g, numbers: quantized(g, numbers, 0.1))
    check_lowered(hybrid, [signed(1, 5, 4)], twin=lstm(GraphBuilder.constant))


def test_the_runtime_has_no_peepholes():
    assert_blocked(lstm(GraphBuilder.constant, peepholes=True), [signed(1, 5, 4)], "peepholes")


def test_the_runtime_has_no_room_for_intermediates():
    model = lstm(GraphBuilder.constant)
    next(model.nodes()).intermediates = tuple(Value(f"gate_{n}", F32, (4,)) for n in range(5))
    assert_blocked(model, [signed(1, 5, 4)], "intermediate")


def test_uint8_is_converted_only_at_the_interface():
    g = Case(U8)
    x = g.weighted("Conv2D", g.x(1, 6, 6, 4), (6, 3, 3, 4), zero_point=-60)
    x = g.weighted("DepthwiseConv2D", x, (1, 3, 3, 6), axis=3, zero_point=70)
    model = g.model(g.weighted("FullyConnected", g.Reshape(x, [6, 36]), (5, 36), zero_point=9))
    lowered, result = check_lowered(model, g.feeds, steps=3)
    inner = [v for node in lowered.main for v in node.outputs if not v.is_output]
    assert kinds(lowered).count("QUANTIZE") == 2 and {v.dtype for v in inner} == {I8}
    assert [v.dtype for v in (*lowered.main.inputs, *lowered.main.outputs)] == [U8, U8]
    assert any("uint8_to_int8: changes numerics" in note for note in result.notes)


def test_a_uint8_filter_is_rounded_to_within_a_step_and_without_drift():
    g = Case(U8)
    stored = np.random.default_rng(0).integers(0, 256, (8, 3, 3, 16))
    stored[0] = stored[0] // 2
    kernel = g.constant(stored, U8, Quantization.of(0.01, 40))
    bias = g.constant([0] * 8, I32, Quantization.of(0.01 * g.scaled().scale))
    model = g.model(g.Conv2D(g.x(1, 4, 4, 16), kernel, bias, quantization=g.scaled(99)))
    new = next(n for n in optimized(model, target="tflm")[0].main if n.kind == "CONV_2D").filter
    errors = new.quantization.dequantize(new.array) - kernel.quantization.dequantize(stored)
    in_steps = errors.reshape(8, -1) / np.c_[list(new.quantization.scales)]
    assert not errors[0].any()
    assert np.abs(in_steps).max() < 0.75 and np.abs(in_steps.sum(axis=1)).max() < 0.51


def test_uint8_detections_get_float_inputs_and_sizes():
    options = {
        "max_detections": 3, "max_classes_per_detection": 1, "num_classes": 2,
        "nms_score_threshold": -9.0, "nms_iou_threshold": 0.6,
        "x_scale": 10.0, "y_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0,
    }  # fmt: skip
    g = Case(U8)
    anchors = quantized(g, [[i, i, 1, 1] for i in range(6)], 0.05, dtype=U8)
    results = [Value("", F32, None) for _ in range(4)]
    op = custom_op("TFLite_Detection_PostProcess")
    node = g.opaque(op, g.x(1, 6, 4), g.x(1, 6, 3), anchors, results=results)
    node.custom_options = Buffer(bytes(flexbuffers.Dumps(options)))
    _, result = check_lowered(g.model(*results), g.feeds)
    assert {"size_detections", "dequantize_detection_inputs"} <= rules(result)


def test_outputs_that_are_constants_inputs_or_each_other():
    g = GraphBuilder()
    x = g.input((2, 3))
    y = g.Exp(x)
    model = g.model(g.Tile(g.constant([1.0, 2.0]), [50]), g.Tile(x, [1, 1]), y, g.Pow(y, 1))
    check_lowered(model, [signed(2, 3)])


@pytest.mark.parametrize("dtype", [I8, U8])
def test_a_quantized_select_is_lowered_exactly(dtype):
    check_lowered(*build("Select rows", dtype), steps=0)


def test_a_comparison_with_coarse_scales_runs_in_float():
    g = Case(I8)
    x, y = g.x(40, reach=128), g.x(40, reach=400)
    model = g.model(g.Less(x, y))
    assert "crashed" in on_micro([(model, g.feeds)])[0]
    reals = [v.quantization.dequantize(feed) for v, feed in zip((x, y), g.feeds, strict=True)]
    (outputs,) = on_micro([(optimized(model, target="tflm")[0], g.feeds)])
    np.testing.assert_equal(outputs, [np.less(*reals)])
