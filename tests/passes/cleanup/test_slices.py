import numpy as np
import pytest
from numpy import s_

from circle_rewrite.analysis.ranges import is_never_negative
from circle_rewrite.ir import Activation, DType, Quantization, Value
from circle_rewrite.ops import builtin_op
from tests.passes.cleanup.helpers import I8, check_cleaned, inner
from tests.support import (
    GraphBuilder,
    check_example,
    check_refused,
    check_rule,
    cut,
    each_example,
    each_refusal,
    kinds,
    model_of,
    optimized,
    signed,
)

ALL, CUBE = s_[:], [4, 4, 4]
MARGIN = [[0, 0], [1, 2], [0, 0]]


def joined(g, *values):
    return g.Concatenation(*values, axis=1)


@each_example(
    ("merge_slices", lambda g, x: cut(g, cut(g, x, ALL, s_[1:]), ALL, s_[1:-1]), ["SLICE"]),
    (
        "merge_slices",
        lambda g, x: cut(g, cut(g, x, ALL, 2, s_[1::2]), ALL, s_[1:]),
        ["STRIDED_SLICE"],
    ),
    ("reshape_into_slice", lambda g, x: g.Reshape(cut(g, x, ALL, 2), [-1, 1, 4]), ["SLICE"]),
    ("slice_of_pad", lambda g, x: cut(g, g.Pad(x, MARGIN), ALL, s_[1:5]), []),
    ("slice_of_pad", lambda g, x: cut(g, g.MirrorPad(x, MARGIN), ALL, s_[2:4]), ["SLICE"]),
    ("join_neighbouring_parts", lambda g, x: joined(g, *g.Split(1, x, num_splits=4)), []),
    ("join_neighbouring_parts", lambda g, x: g.Pack(*g.Unpack(x, axis=2), axis=2), []),
    (
        "join_neighbouring_parts",
        lambda g, x: g.Pack(cut(g, x, ALL, 1), g.Gather(x, 2, axis=1), axis=1),
        ["SLICE"],
    ),
    ("merge_pads", lambda g, x: g.Pad(g.PadV2(x, MARGIN, 0), [[0, 0], [1, 0], [0, 3]]), ["PAD"]),
    ("pad_with_zero", lambda g, x: g.PadV2(x, MARGIN, 0), ["PAD"]),
    ("equal_parts", lambda g, x: g.SplitV(x, [2, -1], 1)[1], ["SPLIT"]),
    (
        "drop_empty_operands",
        lambda g, x: g.Concatenation(x, g.constant(np.zeros((0, 4, 4))), x),
        ["CONCATENATION"],
    ),
)
def test_one_input(rule, compute, leaves, vary):
    check_rule(rule, model_of(inner(compute), CUBE), [*leaves, "PACK"], vary=vary)


@each_example(
    ("slice_of_join", lambda g, x, y: cut(g, joined(g, x, y), ALL, s_[-4:]), []),
    ("slice_of_join", lambda g, x, y: cut(g, joined(g, x, y), ALL, s_[5:7]), ["SLICE"]),
    ("slice_of_join", lambda g, x, y: g.Gather(g.Pack(x, y, axis=2), 1, axis=2), []),
    (
        "slice_drops_operands",
        lambda g, x, y: cut(g, joined(g, x, y, x), ALL, s_[4:]),
        ["CONCATENATION"],
    ),
    ("split_of_join", lambda g, x, y: g.Sub(*g.Split(1, joined(g, x, y), num_splits=2)), ["SUB"]),
    ("split_of_join", lambda g, x, y: g.Sub(*g.Unpack(g.Pack(x, y, axis=1), axis=1)), ["SUB"]),
    ("flatten_concatenations", lambda g, x, y: joined(g, y, joined(g, x, y)), ["CONCATENATION"]),
)
def test_two_inputs(rule, compute, leaves, vary):
    check_rule(rule, model_of(inner(compute), CUBE, CUBE), [*leaves, "PACK"], vary=vary)


@each_refusal(
    ("merge_slices", lambda g, x: cut(g, cut(g, x, s_[::-1]), s_[1:]), "reverses"),
    ("slice_of_pad", lambda g, x: cut(g, g.Pad(x, MARGIN), ALL, s_[:4]), "padding"),
    ("slice_of_join", lambda g, x: cut(g, joined(g, x, x), ALL, s_[3:5]), "several"),
    ("slice_drops_operands", lambda g, x: cut(g, joined(g, x, x), ALL, s_[3:]), "through"),
    ("split_of_join", lambda g, x: g.Unpack(g.Pack(x, x, x, x), axis=1), "another axis"),
    ("join_neighbouring_parts", lambda g, x: g.Pack(*g.Unpack(x), axis=1), "another axis"),
    ("join_neighbouring_parts", lambda g, x: g.Pack(*g.Unpack(x)[::-1]), "in order"),
    ("flatten_concatenations", lambda g, x: joined(g, g.Concatenation(x, x), signed(8, 1, 4)), ""),
    ("merge_pads", lambda g, x: g.Pad(g.PadV2(x, MARGIN, 1), MARGIN), "different values"),
    ("pad_with_zero", lambda g, x: g.PadV2(x, MARGIN, -1), "zero"),
    ("equal_parts", lambda g, x: g.SplitV(x, [1, 3], 1), "not equal"),
)
def test_what_would_differ_stays(rule, compute, because):
    check_refused(rule, model_of(compute, CUBE), because)


def test_pads_that_disagree_on_an_unknown_rank_stay():
    g = GraphBuilder()
    x = g.input(CUBE)
    x.shape = None
    for amounts in (MARGIN, MARGIN[:2]):
        padded = Value("", DType.FLOAT32, None)
        g.opaque(builtin_op("PAD"), x, g.constant(amounts, DType.INT32), results=[padded])
        x = padded
    check_refused("merge_pads", g.model(x), "different ranks")


def test_hundreds_of_time_steps_are_put_back_together():
    def compute(g, x):
        steps = g.Unpack(g.Pack(*g.Unpack(x, axis=1), axis=0), axis=0)
        return g.Neg(g.Pack(*steps, axis=1))

    check_cleaned(model_of(compute, [2, 200]), ["NEG"])


def test_reshape_unpack_and_concatenation_reorder():
    def compute(g, x):
        return g.Concatenation(*g.Unpack(g.Reshape(x, [2, 2, 2]), axis=2), axis=1)

    check_refused("join_neighbouring_parts", model_of(compute, [2, 4]), "another axis")


@pytest.mark.parametrize(("dtype", "widest"), [(DType.FLOAT32, 5), (DType.INT32, 10)])
def test_concatenations_stay_as_narrow_as_runtimes_need(dtype, widest):
    def compute(g, x, y):
        for _ in range(12):
            x = g.Concatenation(x, y)
        return x

    example = model_of(compute, ([1], dtype), ([2], dtype))
    model = check_example("flatten_concatenations", example)
    assert max(len(node.inputs) for node in model.main) == widest


def test_a_concatenation_that_rescales_is_not_flattened():
    def compute(g, x, y):
        return g.Concatenation(x, g.Concatenation(x, y))

    x, y = (([4], DType.UINT8, Quantization.of(scale, 9)) for scale in (0.1, 0.3))
    check_refused("flatten_concatenations", model_of(compute, x, y))


def test_an_index_vector_becomes_one_pack():
    example = model_of(lambda g, i: g.Concatenation(g.Reshape(i, [1]), [7, -1]), ([], DType.INT32))
    check_rule("concatenation_to_pack", example, ["PACK"])


@pytest.mark.parametrize(
    ("items", "leaves"),
    [([s_[2:], s_[:2]], ["SPLIT"]), ([s_[:1], s_[1:]], ["SPLIT_V"]), ([3, 0, 2, 1], ["UNPACK"])],
)
def test_slices_that_cover_a_tensor(items, leaves):
    example = model_of(lambda g, x: [cut(g, x, ALL, item) for item in items], CUBE)
    check_rule("slices_to_split", example, leaves, vary=leaves == ["SPLIT"])


@pytest.mark.parametrize(
    "items", [[s_[:2], s_[1:3]], [s_[:1], s_[2:]], [s_[::2], s_[1::2]], [s_[:2], s_[:2]], [0, 1]]
)
def test_slices_that_overlap_or_leave_gaps_stay(items):
    example = model_of(lambda g, x: [cut(g, x, item) for item in items], (CUBE, *I8))
    check_refused("slices_to_split", example)


def pooled(before, margin):
    def compute(g, x):
        padded = g.PadV2(getattr(g, before)(x), [[0, 0], [0, 0], [margin, 1], [0, 1]], -9e9)
        return g.MaxPool2D(
            g.Transpose(padded, [0, 2, 3, 1]), filter_height=2, filter_width=2, padding=1
        )

    return model_of(compute, [1, 3, 3, 3])


def test_zeros_never_win_a_pool_of_positive_numbers():
    check_rule(
        "pad_before_max_pool", pooled("Relu", 1), ["RELU", "PAD", "TRANSPOSE", "MAX_POOL_2D"]
    )
    check_refused("pad_before_max_pool", pooled("Tanh", 1), "negative")
    check_refused("pad_before_max_pool", pooled("Relu", 2), "nothing but padding")


def test_a_slower_pad_does_not_hide_behind_its_pool():
    def compute(g, x):
        padded = g.PadV2(g.Relu(x), [[0, 0], [1, 1], [1, 1], [0, 0]], -9e9)
        window = {"filter_height": 3, "filter_width": 3, "stride_h": 2, "stride_w": 2}
        return g.MaxPool2D(padded, **window, padding=1)

    original = model_of(compute, [1, 80, 80, 16])
    assert "PADV2" in kinds(optimized(original)[0])
    assert "PAD" in kinds(optimized(original, enable=["substitute_padv2_to_pad"])[0])


def test_the_activation_inside_a_recurrent_layer_does_not_bound_its_result():
    g = GraphBuilder()
    result = Value("", DType.FLOAT32, (1, 4, 4))
    lstm = builtin_op("UNIDIRECTIONAL_SEQUENCE_LSTM")
    g.opaque(lstm, g.input([1, 4, 4]), results=[result], activation=Activation.RELU)
    assert not is_never_negative(g.Reshape(result, [1, 4, 4, 1]))
