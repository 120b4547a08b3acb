"""Flex and custom operators, held to TensorFlow's own kernels and its own NodeDefs."""

from functools import cache
from inspect import signature

import numpy as np
import pytest
from flatbuffers import flexbuffers
from hypothesis import given, settings
from hypothesis import strategies as st

from circle_rewrite import load
from circle_rewrite.ir import Buffer, DType, Quantization, Value
from circle_rewrite.ops import custom_op
from circle_rewrite.passes.custom.equivalents import EQUIVALENTS
from tests.support import GraphBuilder, check_refused, custom, kinds, optimized, run, signed

RULE, POOL = "replace_with_builtin", "resolve_customop_max_pool_with_argmax"
X, Y = signed(2, 3, 4) * 4, signed(3, 4, seed=1)
WHOLE, FLAGS = np.int32(X * 3), X > 0
DIVISORS = np.int32([3, -2, 5, -7])


class Fixed:
    """An operand that is a constant of the model."""

    def __init__(self, numbers, dtype=np.int32):
        self.array = np.asarray(numbers, dtype)


def traced(name, operands, attributes):
    """The operator's NodeDef, and what TensorFlow computes."""
    # Not at collection: once TensorFlow is loaded, every forked interpreter costs far more.
    tf = pytest.importorskip("tensorflow")
    arrays = [getattr(each, "array", each) for each in operands]
    function = getattr(tf.raw_ops, name)
    if name == "Pack":
        arrays = [arrays]
    elif name == "ConcatV2":
        arrays = [arrays[:-1], arrays[-1]]
    arguments = {**dict(zip(signature(function).parameters, arrays, strict=False)), **attributes}
    with tf.Graph().as_default():
        node_def = tf.nest.flatten(function(**arguments))[0].op.node_def
    return node_def, [each.numpy() for each in tf.nest.flatten(function(**arguments))]


def flex_options(node_def):
    builder = flexbuffers.Builder()
    with builder.Vector():
        builder.String(node_def.op)
        # The converter stores the NodeDef as a string, which Python's builder would encode.
        builder._WriteBlob(node_def.SerializeToString(), True, flexbuffers.Type.STRING)
    return bytes(builder.Finish())


def map_options(node_def):
    builder = flexbuffers.Builder()
    with builder.Map():
        for name, attribute in sorted(node_def.attr.items()):
            value = getattr(attribute, kind := attribute.WhichOneof("value"))
            if kind == "list":
                builder.TypedVectorFromElements(name, list(value.i))
            else:
                builder.Key(name)
                builder.Add(value.decode() if kind == "s" else value)
    return bytes(builder.Finish())


def holding(name, operands, results, options, outputs=slice(None)):
    g = GraphBuilder()
    values = [
        Value.constant(each.array)
        if isinstance(each, Fixed)
        else g.input(each.shape, DType.of(each))
        for each in operands
    ]
    made = [Value("", DType.of(np.asarray(each)), np.shape(each)) for each in results]
    g.opaque(custom_op(name), *values, results=made).custom_options = Buffer(options)
    return g.model(*made[outputs])


def example(name, *operands, flex=True, outputs=slice(None), **attributes):
    node_def, expected = traced(name, operands, attributes)
    options = flex_options(node_def) if flex else map_options(node_def)
    return holding("Flex" * flex + name, operands, expected, options, outputs), expected[outputs]


def assert_like_tensorflow(name, operands, attributes, flex=True, passes=None, outputs=slice(None)):
    model, expected = example(name, *operands, flex=flex, outputs=outputs, **attributes)
    resolved, result = optimized(model, passes=passes)
    assert not any(node.op.is_custom for node in resolved.main), result.notes
    actual = run(resolved, *(each for each in operands if not isinstance(each, Fixed)))
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        np.testing.assert_allclose(got, wanted, rtol=2e-5, atol=1e-5 * (got.dtype.kind == "f"))
    return resolved, {rewrite.rule for rewrite in result.rewrites}


def each_of(names, *operands, **attributes):
    return [(name, operands, attributes) for name in names.split()]


CASES = [
    *each_of("Add AddV2 Sub Mul Div FloorDiv FloorMod Atan2 Maximum Minimum", X, X[::-1] + 0.1),
    *each_of("SquaredDifference Less LessEqual Greater GreaterEqual", X, Y),
    *each_of(
        "AddV2 Sub Mul Maximum Equal NotEqual Less FloorMod",
        np.int64(WHOLE) << 33,
        np.int64(DIVISORS),
    ),
    *each_of("Div FloorDiv FloorMod Equal", WHOLE, DIVISORS),
    *each_of("Abs Neg Sign Square Exp Sin Cos Floor Ceil ZerosLike Reciprocal Shape", X),
    *each_of("Relu Relu6 Elu Tanh Sigmoid Softmax LogSoftmax LeakyRelu", X),
    *each_of("Round", np.float32([-2.5, -0.5, 0.5, 1.5, 2.5, 2.6])),
    *each_of("Sqrt Rsqrt Log", abs(X)),
    *each_of("Pow", abs(X), Y),
    *each_of("LeakyRelu", X, alpha=-1.5),
    *each_of("BiasAdd", X, Y[0]),
    *each_of("LogicalAnd LogicalOr", FLAGS, Y > 0),
    *each_of("LogicalNot", FLAGS),
    *each_of("Select", np.array([True, False]), X, -X),
    *each_of("SelectV2", Y > 0, X, Y),
    *each_of("Cast", X, DstT=np.int64),
    *each_of("Cast", WHOLE, DstT=np.bool_),
    *each_of("Sum Mean Prod Max Min", X, Fixed([0, -1], np.int64), keep_dims=True),
    *each_of("Sum Max", WHOLE, Fixed([])),
    *each_of("Any All", FLAGS, Fixed(1)),
    *each_of("ArgMax ArgMin", np.round(X / 4), Fixed(-1)),
    *each_of("Cumsum", np.int64(WHOLE), Fixed(1)),
    *each_of("Cumsum", X, Fixed(-1, np.int64), exclusive=True, reverse=True),
    *each_of("Reshape", X, Fixed([-1, 6], np.int64)),
    *each_of("ExpandDims", X, Fixed(-1)),
    *each_of("Transpose", X, Fixed([2, 0, 1], np.int64)),
    *each_of("Transpose", np.int8(WHOLE), Fixed([2, 0, 1])),
    *each_of("Slice", X, Fixed([0, 1, 1], np.int64), Fixed([1, -1, 2], np.int64)),
    *each_of("Tile", X, Fixed([1, 2, 2])),
    *each_of("Pad", X, Fixed([[0, 1], [2, 0], [1, 1]])),
    *each_of("ReverseV2", X, Fixed([1])),
    *each_of("ReverseV2", X, Fixed([-1, 1])),
    *each_of("BroadcastTo", Y, Fixed([2, 3, 4])),
    *each_of("Split", Fixed(2), X, num_split=2),
    *each_of("SplitV", X, Fixed([1, -1], np.int64), Fixed(-1), num_split=2),
    *each_of(
        "StridedSlice",
        X,
        *(Fixed(each, np.int64) for each in ([1, 0, 1], [2, 0, 2**40], [1, -1, 2])),
        shrink_axis_mask=1,
        begin_mask=2,
        end_mask=2,
    ),
    *each_of("Pack", X, -X, axis=-1),
    *each_of("ConcatV2", X, -X, Fixed(-2)),
    *each_of("GatherV2", X, np.int64([[2, 0], [1, 1]]), Fixed(1), batch_dims=1),
    *each_of("BatchMatMul", X, -X, adj_x=True),
    *each_of("BatchMatMulV2", X, Y, adj_y=True),
    *each_of("MatMul", Y, X[0], transpose_a=True),
    *each_of("MatMul", Y, Fixed(signed(4, 20), np.float32)),
    *each_of("MatMul", Y, Fixed(signed(20, 4), np.float32), transpose_b=True),
]
RESOLVING = [
    "resolve_customop_add",
    "resolve_customop_batchmatmul",
    "resolve_customop_matmul",
    "resolve_customop_splitv",
    "resolve_former_customop",
    "resolve_tensorflow_operators",
]


@pytest.mark.parametrize(("name", "operands", "attributes"), CASES, ids=[case[0] for case in CASES])
def test_the_builtin_computes_the_same(name, operands, attributes):
    flex, rules = assert_like_tensorflow(name, operands, attributes, passes=RESOLVING)
    assert rules == {RULE}
    plain, _ = optimized(example(name, *operands, flex=False, **attributes)[0], passes=RESOLVING)
    assert [(n.kind, n.options) for n in plain.main] == [(n.kind, n.options) for n in flex.main]


def test_every_entry_of_the_table_is_tested():
    assert EQUIVALENTS.keys() - {case[0] for case in CASES} == {"Gelu"}


@pytest.mark.parametrize("approximate", [False, True])
def test_custom_gelu(approximate):
    model = holding("Gelu", [X], [X], bytes(flexbuffers.Dumps({"approximate": approximate})))
    (actual,) = run(optimized(model, passes=["resolve_former_customop"])[0], X)
    expected = pytest.importorskip("tensorflow").nn.gelu(X, approximate)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(("shape", "leaves"), [(X.shape, ["ADD"]), ((4,), ["BroadcastTo", "ADD"])])
def test_add_takes_over_a_broadcast(shape, leaves):
    g = GraphBuilder()
    spread = custom(g, "BroadcastTo", g.input([4]), g.constant(X.shape), shape=X.shape)
    model = g.model(custom(g, "AddV2", spread, g.input(shape)))
    added, result = optimized(model, passes=["resolve_customop_add"])
    assert kinds(added) == leaves
    assert (result.rewrites[0].rule == "add_broadcast_operand") == (leaves == ["ADD"])


@pytest.mark.parametrize(
    ("name", "operands", "attributes", "because"),
    [
        ("AddV2", [np.int8(WHOLE)] * 2, {}, "int8"),
        ("Mul", [np.float64(X)] * 2, {}, "float64"),
        ("Mean", [WHOLE, Fixed(0)], {}, "int32"),
        ("Cast", [X], {"DstT": np.float16}, "float16"),
        ("Sub", [signed(2, 1, 2, 1, 2), Y[0, :2]], {}, "rank 4"),
        ("Equal", [X, Y], {"incompatible_shape_error": False}, "incompatible_shape_error"),
        ("BiasAdd", [X, Y[:, 0]], {"data_format": "NCHW"}, "NCHW"),
        ("Transpose", [Y, np.int64([1, 0])], {}, "computed int64"),
        ("Transpose", [signed(), Fixed([])], {}, "scalar"),
        ("Atan2", [X[:1], X], {}, "does not broadcast"),
        ("ReverseV2", [X, Fixed([0, 2])], {}, "next to each other"),
        ("ReverseV2", [X, Fixed([])], {}, "next to each other"),
        ("ReverseV2", [X, np.int32([0, 2])], {}, ""),
        (
            "StridedSlice",
            [X, Fixed([1]), Fixed([2]), Fixed([1])],
            {"shrink_axis_mask": 1, "begin_mask": 1},
            "another mask",
        ),
    ],
)
def test_what_no_builtin_does_stays(name, operands, attributes, because):
    check_refused(RULE, example(name, *operands, **attributes)[0], because)


@pytest.mark.parametrize(
    ("options", "because"),
    [
        (flexbuffers.Dumps({"max_value": 3.0}), "unknown attribute"),
        (flexbuffers.Dumps({"alpha": "steep"}), "wrong type"),
        (flexbuffers.Dumps({"T": 2.5}), "unknown attribute"),
        (b"", "no options"),
        (flexbuffers.Dumps([1, 2]), "cannot be read"),
        (b"\xff" * 9, "cannot be read"),
    ],
)
def test_somebody_elses_operator_of_the_same_name_stays(options, because):
    check_refused(RULE, holding("LeakyRelu", [X], [X], bytes(options)), because)


@pytest.mark.parametrize("name", ["FlexMatMul", "MatMul"])
@pytest.mark.parametrize(
    ("shape", "options", "kind"),
    [
        ([None, 4], {}, "FULLY_CONNECTED"),
        ([None, None], {}, "BATCH_MATMUL"),
        ([None, 4], {"transpose_b": True}, "FULLY_CONNECTED"),
    ],
)
def test_matmul_with_dynamic_sizes_and_few_options(name, shape, options, kind):
    g = GraphBuilder()
    weights, stored = signed(4, 4), options and bytes(flexbuffers.Dumps(options))
    model = g.model(custom(g, name, g.input(shape), g.constant(weights), options=stored))
    resolved, _ = optimized(model, passes=["resolve_customop_matmul"])
    assert kinds(resolved) == [kind]
    (actual,) = run(resolved, Y)
    np.testing.assert_allclose(actual, Y @ (weights.T if options else weights), atol=1e-5)


def test_quantized_operands_stay():
    g = GraphBuilder()
    x = g.input([4], DType.INT8, Quantization.of(0.1))
    check_refused(RULE, g.model(custom(g, "FlexMul", x, x)), "quantized")


@pytest.mark.parametrize("name", sorted(EQUIVALENTS))
def test_wrong_operands_never_crash(name):
    for operands in ([], [X], [X, FLAGS], [Fixed(7), X, Fixed([9, 9])], [X, Fixed(9)] * 3):
        model = holding("Flex" + name, operands, [Y[:2], X], b"")
        assert kinds(optimized(model, passes=RESOLVING)[0]) == ["Flex" + name]


POOLING = {"ksize": [1, 3, 2, 1], "strides": [1, 2, 1, 1], "padding": "SAME"}
IMAGE = np.round(signed(2, 7, 6, 3) * 2) - 5  # Negative, and with ties.


@pytest.mark.parametrize("flex", [True, False])
@settings(max_examples=60)
@given(st.data())
def test_damaged_options_never_crash(flex, data):
    node_def, results = pooling_node()
    options = bytearray(flex_options(node_def) if flex else map_options(node_def))
    for _ in range(2):
        options[data.draw(st.integers(0, len(options) - 1))] = data.draw(st.integers(0, 255))
    model = holding("Flex" * flex + "MaxPoolWithArgmax", [IMAGE], results, bytes(options))
    resolved, result = optimized(model, passes=[POOL])
    assert "MAX_POOL_2D" in kinds(resolved) or result.notes


@cache
def pooling_node():
    return traced("MaxPoolWithArgmax", [IMAGE], POOLING)


@pytest.mark.parametrize("flex", [True, False])
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"padding": "VALID", "include_batch_in_index": True},
        {"ksize": [1, 4, 5, 1], "strides": [1, 3, 2, 1]},
    ],
)
def test_max_pool_with_argmax(changes, flex):
    _, rules = assert_like_tensorflow("MaxPoolWithArgmax", [IMAGE], POOLING | changes, flex, [POOL])
    assert rules == {"max_pool_with_argmax"}


def test_by_default_only_an_unused_argmax_goes():
    pool, _ = assert_like_tensorflow("MaxPoolWithArgmax", [IMAGE], POOLING, outputs=slice(1))
    assert kinds(pool) == ["MAX_POOL_2D"]
    model, _ = example("MaxPoolWithArgmax", IMAGE, **POOLING)
    check_refused("max_pool_with_unused_argmax", model, POOL)


def test_the_whitespace_tokenizer_loses_its_flex_arithmetic(corpus):
    left = kinds(optimized(load(corpus("whitespace_tokenizer")))[0])
    assert not {"FlexSub", "FlexMul", "FlexCumsum"} & set(left)
    assert len(left) <= 65
