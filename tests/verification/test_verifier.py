import os

import numpy as np
import pytest

from circle_rewrite import UsageError, verify
from circle_rewrite.ir import DType, Model, Quantization, Signature
from tests.support import GraphBuilder, compare, custom, signed
from tests.support.files import crashing_model, endless_model, saved
from tests.verification.variables import assign, initialize, read


def model_of(function, shape=(4, 50), *typed):
    g = GraphBuilder()
    return g.model(function(g, g.input(shape, *typed)))


def with_signatures(*graphs):
    ways = (
        Signature(str(i), g, {"x": g.inputs[0]}, {"y": g.outputs[0]}) for i, g in enumerate(graphs)
    )
    return Model(list(graphs), signatures=list(ways))


def test_inputs_are_signed():
    assert compare(model_of(lambda g, x: g.Abs(x)), model_of(lambda g, x: g.Relu(x))).failed


def test_inputs_reach_the_bounds_of_clamps():
    assert compare(model_of(lambda g, x: g.Relu6(x)), model_of(lambda g, x: g.Relu(x))).failed


@pytest.mark.parametrize(("factor", "status"), [(1.00005, "passed"), (1.001, "failed")])
def test_floats_are_held_to_a_share_of_their_range(factor, status):
    original, scaled = (model_of(lambda g, x, f=f: g.Mul(x, 1e-6 * f)) for f in (1, factor))
    assert compare(original, scaled).status == status


def test_integers_have_to_be_identical_unless_a_tolerance_is_given():
    original, other = (
        model_of(lambda g, x, n=n: g.Add(g.Mul(x, 100_000), n), [50], DType.INT32) for n in (1, 2)
    )
    assert "differs by up to 1 " in compare(original, other).message
    assert compare(original, other, tolerance=0.01).passed


def test_dynamic_sizes_get_a_second_size():
    original = model_of(lambda g, x: g.Tanh(x), [None, 5])
    assert compare(original, model_of(lambda g, x: g.Tanh(g.ReverseV2(x, [0])), [None, 5])).failed


def test_a_changed_interface_fails():
    dynamic, fixed = (model_of(lambda g, x: g.Tanh(x), [size]) for size in (None, 1))
    assert "shape" in compare(dynamic, fixed).message
    first, second = (
        model_of(lambda g, x: g.Reshape(x, [-1]), [4], DType.INT8, Quantization.of(s))
        for s in (1, 2)
    )
    assert "another scale" in compare(first, second).message


def test_every_signature_runs():
    def two_signatures(function):
        return with_signatures(model_of(lambda g, x: g.Tanh(x)).main, model_of(function).main)

    original, other = two_signatures(lambda g, x: g.Abs(x)), two_signatures(lambda g, x: g.Neg(x))
    assert compare(original, other).failed


def test_state_shows_over_several_calls():
    def accumulator(step):
        start, g = GraphBuilder("start"), GraphBuilder()
        assign(start, "state", start.constant(np.zeros(4)))
        first = initialize(g, start)
        total = g.Add(read(g, "state", (4,)), g.input([4]))
        assign(g, "state", g.Mul(total, step))
        return g.model(total, subgraphs=[first])

    assert compare(accumulator(1.0), accumulator(1.0)).passed
    assert compare(accumulator(1.0), accumulator(0.5)).failed


@pytest.mark.parametrize("factor", [0.0, np.nan])
def test_constant_or_nan_outputs_prove_nothing(factor):
    model = model_of(lambda g, x: g.Mul(x, factor))
    verification = compare(model, model)
    assert (verification.status, bool(verification)) == ("unverified", False)


def test_a_saturated_output_is_backed_by_the_tensor_before_it():
    def saturated(shift):
        return model_of(lambda g, x: g.Logistic(g.Add(g.Tanh(x), shift)))

    assert "was compared too" in compare(saturated(100.0), saturated(100.0)).message
    assert not compare(saturated(100.0), saturated(101.0)).passed


def test_nan_in_new_places_fails():
    assert compare(model_of(lambda g, x: g.Sqrt(g.Abs(x))), model_of(lambda g, x: g.Sqrt(x))).failed


def test_a_model_that_cannot_run_is_unverified_and_a_result_that_cannot_run_fails():
    unknown = model_of(lambda g, x: custom(g, "Mystery", x))
    assert "could not verify" in str(compare(unknown, unknown))
    assert "Mystery" in compare(unknown, unknown).message
    assert compare(model_of(lambda g, x: g.Tanh(x)), unknown).failed


def test_rounding_on_the_way_is_measured_and_excuses_only_last_bits():
    def rounding(*factors):
        def function(g, x):
            for factor in factors:
                x = g.Mul(x, factor)
            return g.Dequantize(g.Quantize(x, dtype=DType.INT8, quantization=Quantization.of(0.05)))

        return model_of(function, [1000, 300])

    a, b = signed(300), signed(300, seed=1)
    verification = compare(rounding(a, b), rounding(a * b))
    assert verification.passed
    assert "sensitivity" in verification.message
    assert compare(rounding(a, b), rounding(a * b * 1.05)).failed


def test_a_hang_or_a_crash_is_a_failure_and_not_the_end_of_the_caller():
    verification = verify(endless_model(), endless_model(), timeout=2)
    assert "did not finish within 2 s" in verification.message
    verification = compare(crashing_model(), crashing_model())
    assert verification.failed
    assert "crashed" in verification.message


def test_a_few_flipped_steps_do_not_excuse_all_of_them():
    def floored(shift):
        return model_of(lambda g, x: g.Floor(g.Add(g.Mul(x, 10 * signed(300)), shift)), [1000, 300])

    assert compare(floored(0.0), floored(1.0)).failed


def test_a_saturated_output_needs_identical_operators_behind_the_evidence():
    def dead(seed):
        return model_of(lambda g, x: g.Mul(g.Relu(g.Add(x, -1e6)), signed(50, seed=seed)))

    assert compare(dead(0), dead(1)).status == "unverified"
    all_nan = model_of(lambda g, x: g.Log(g.Add(x, -1e6)))
    assert compare(all_nan, all_nan).status == "unverified"


def test_dynamic_sizes_differ_from_axis_to_axis():
    def reshaped(order):
        return model_of(lambda g, x: g.Reshape(x, g.Gather(g.Shape(x), order)), [None, None])

    assert compare(reshaped([0, 1]), reshaped([1, 0])).failed


def test_random_operators_get_the_same_seeds():
    model = model_of(lambda g, x: g.Add(x, g.RandomUniform([4, 50])))
    assert compare(model, model).passed


def test_what_one_signature_stores_shows_in_another():
    def store(function):
        put, get = GraphBuilder("put"), GraphBuilder("get")
        x = put.input([4])
        assign(put, "state", function(put, x))
        total = get.Add(read(get, "state", (4,)), get.input([4]))
        return with_signatures(put.graph(put.Tanh(x)), get.graph(total))

    assert compare(store(lambda g, x: g.Abs(x)), store(lambda g, x: g.Neg(x))).failed


def test_a_path_that_is_not_utf8(tmp_path):
    path = saved(model_of(lambda g, x: g.Tanh(x)), tmp_path / os.fsdecode(b"\xff.tflite"))
    assert compare(path, path).passed


def test_wide_inputs_do_not_widen_the_tolerance_of_a_small_output():
    def shifted(shift):
        return model_of(lambda g, x: g.Add(g.Exp(g.Mul(x, 2.0)), shift), [4])

    assert compare(shifted(0.0), shifted(1.0)).failed


def test_an_input_that_the_signature_runner_cannot_name_is_no_failure():
    g = GraphBuilder()
    model = g.model(g.Tanh(g.input([3], name="self")))
    assert not compare(model, model).failed


@pytest.mark.parametrize(
    "setting", [{"timeout": 0}, {"timeout": np.inf}, {"tolerance": np.nan}, {"tolerance": np.inf}]
)
def test_settings_that_are_out_of_range(setting):
    with pytest.raises(UsageError, match="out of range"):
        verify(crashing_model(), crashing_model(), **setting)
