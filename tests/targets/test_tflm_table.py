"""The tflm target against the real runtime, operator by operator and type by type."""

from collections import defaultdict

import numpy as np
import pytest

from circle_rewrite.ops import builtin_op
from circle_rewrite.targets import blockers, load_target
from circle_rewrite.targets.checks.vendor_kernels import vendor_kernels
from tests.support import GraphBuilder, optimized
from tests.targets.cases import CASES, F32, I8, I16, TYPES, build
from tests.targets.micro import disagreement, on_litert, on_micro

TFLM = load_target("tflm")

STRICTER_THAN_THE_RUNTIME = {
    "PRelu 5": "only the quantized kernels go past rank 4",
    "Pack 6": "rank 7",
    "ExpandDims 6": "rank 7",
    "Reshape computed": "the stored shape is right only for this input",
    "Concatenation rescaling": "both runtimes ignore the scales of int16",
    "DepthwiseConv2D filter zero point": "both runtimes ignore it",
    "TransposeConv filter zero point": "both runtimes ignore it",
}
TESTED_WITH_WHOLE_MODELS = {
    "ASSIGN_VARIABLE", "CALL_ONCE", "IF", "READ_VARIABLE", "SVDF", "UNIDIRECTIONAL_SEQUENCE_LSTM",
    "VAR_HANDLE", "WHILE",
}  # fmt: skip


@pytest.fixture(scope="module")
def trials():
    """By (case, type): the model, its inputs, and LiteRT's outputs. Only what LiteRT runs."""
    jobs = {(name, dtype): job for name in CASES for dtype in TYPES if (job := build(name, dtype))}
    outcomes = zip(jobs.items(), on_litert(list(jobs.values())), strict=True)
    return {key: (*job, found) for (key, job), found in outcomes if not isinstance(found, str)}


def faults_on_micro(trials, **slack):
    outcomes = on_micro([(model, feeds) for model, feeds, _ in trials.values()])
    return {
        key: disagreement(model, expected, actual, **slack)
        for (key, (model, _, expected)), actual in zip(trials.items(), outcomes, strict=True)
    }


def distinct_rejections(trials):
    """One trial for each operator, type and reason."""
    found = {}
    for key, trial in trials.items():
        # The wheel has the reference kernels, which take what the vendors' get wrong.
        if (reasons := blockers(trial[0], TFLM)) and not any(map(vendor_kernels, trial[0].main)):
            found.setdefault((reasons[0].kind, reasons[0].reason, key[1]), (key, trial))
    return dict(found.values())


def test_what_the_table_accepts_runs_with_the_right_results(trials):
    accepted = {key: trial for key, trial in trials.items() if not blockers(trial[0], TFLM)}
    assert {key: fault for key, fault in faults_on_micro(accepted).items() if fault} == {}
    covered = {node.kind for model, _, _ in accepted.values() for node in model.nodes()}
    builtin = {kind for kind in TFLM.kernels if kind.isupper()} - {"CIRCULAR_BUFFER", "TFLM_DECODE"}
    assert builtin - covered == TESTED_WITH_WHOLE_MODELS


def test_what_the_table_rejects_fails_or_is_wrong(trials):
    faults = faults_on_micro(distinct_rejections(trials))
    assert {name for (name, _), fault in faults.items() if not fault} <= {
        *STRICTER_THAN_THE_RUNTIME
    }


def test_whatever_is_lowered_runs_with_the_right_results(trials):
    lowered, fired = {}, defaultdict(set)
    for key, (model, feeds, expected) in trials.items():
        is_wanted = key[0] in NEEDS_RULE or key[1] in (F32, I8, I16)
        if is_wanted and "hybrid" not in key[0] and blockers(model, TFLM):
            result_model, result = optimized(model, passes="none", target="tflm")
            if not result.failures:
                if "narrow_outputs" in result.rewrites_by_pass:
                    expected = [each.astype(np.int32) for each in expected]
                lowered[key] = result_model, feeds, expected
                fired[key[0]].update(rewrite.rule for rewrite in result.rewrites)
    faults = faults_on_micro(lowered, steps=5)
    assert {key: fault for key, fault in faults.items() if fault} == {}
    assert {name: rule for name, rule in NEEDS_RULE.items() if rule not in fired[name]} == {}


NEEDS_RULE = {
    "Abs": "abs_by_maximum",
    "Add clamped": "unfuse_activation",
    "Add empty": "store_empty_result",
    "AddN": "add_in_pairs",
    "Cast fractions": "cast_by_quantize",
    "Cast mask twice": "narrow_indices",
    "Cast to float32": "cast_by_dequantize",
    "Cast to int32": "cast_by_dequantize",
    "Concatenation of 11": "concatenate_in_groups",
    "Concatenation rescaling": "shift_to_int8",
    "Cumsum": "cumsum_by_doubling",
    "Cumsum both": "cumsum_by_doubling",
    "Cumsum exclusive": "cumsum_by_doubling",
    "Cumsum forward": "cumsum_by_doubling",
    "DepthwiseConv2D wrong multiplier": "repair_depth_multiplier",
    "Dequantize float16": "store_result",
    "Dequantize per channel": "store_result",
    "Equal best": "narrow_indices",
    "Exp": "dequantize_around",
    "ExpandDims 4": "reshape_instead",
    "Fill scalar": "pass_scalar_on",
    "FloorDiv signed": "floor_by_truncation",
    "FloorMod signed": "floor_by_truncation",
    "FullyConnected int4 per channel": "unpack_operands",
    "Gather best": "narrow_indices",
    "Gather best reshaped": "narrow_indices",
    "Gather cast indices": "narrow_indices",
    "Gather large": "move_as_float",
    "Gelu": "gelu_by_logistic",
    "Gelu 5": "make_room_to_broadcast",
    "Gelu tanh": "gelu_by_logistic",
    "Less two scales": "order_as_int32",
    "Logistic shifted": "tabulate_what_is_lacking",
    "MaxPool2D rescaling": "repair_pool_scale",
    "Neg": "negate_by_product",
    "OneHot": "one_hot_by_comparison",
    "OneHot first": "one_hot_by_comparison",
    "Pad long": "narrow_indices",
    "Pad scalar": "pass_scalar_on",
    "Pow inverse": "power_by_products",
    "Pow of ten": "power_by_exp",
    "ReduceAny three axes": "reduce_by_halves",
    "ReduceProd spatial": "reduce_by_halves",
    "ReluN1To1": "clamp_by_extremes",
    "Select rows": "select_by_broadcasting",
    "Sign": "sign_by_comparison",
    "Softmax of nothing": "dequantize_around",
    "Softmax rescaling": "dequantize_around",
    "SpaceToBatchNd": "pad_before_batching",
    "Split rescaling": "shift_to_int8",
    "StridedSlice ellipsis": "spell_out_subscript",
    "Sum spatial": "reduce_by_halves",
    "Tanh rescaling": "tabulate_what_is_lacking",
    "Tile": "tile_by_broadcast",
    "Transpose negative": "count_axes_forward",
    "Unpack 4": "move_as_int8",
}


def test_a_layer_without_its_weights_stays_a_blocker():
    g = GraphBuilder()
    weights = g.Dequantize(g.constant(np.ones([4, 4], np.float16)))
    model = g.model(g.Add(weights, g.input([4])))
    weights.producer.become(builtin_op("FULLY_CONNECTED"))
    _, outcome = optimized(model, target="tflm")
    assert "FULLY_CONNECTED" in [blocker.kind for blocker in outcome.blockers]
