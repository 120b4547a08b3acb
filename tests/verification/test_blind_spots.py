"""Differences that ordinary random inputs hide, and right models that look wrong."""

import numpy as np
import pytest

from circle_rewrite import load, optimize_file, verify
from circle_rewrite.ir import DType, Quantization
from tests.support import GraphBuilder, custom, kinds, model_of, run_command, signed
from tests.support.files import saved
from tests.support.int8 import int8_input, layer
from tests.support.interpreter import compare


def test_every_row_of_a_table_is_tried():
    def lookup(table):
        return model_of(lambda g, ids: g.Gather(table, ids), ([1, 8], DType.INT32))

    table = signed(1000, 4)
    assert verify(lookup(table), lookup(np.where(np.arange(1000)[:, None] == 731, 0, table))).failed


def test_one_huge_element_does_not_set_the_tolerance():
    def masked(seed):
        bias = np.float32([-1e9, 0, 0, 0, 0])
        return model_of(lambda g, x: g.FullyConnected(x, signed(5, 8, seed=seed), bias), [1, 8])

    assert verify(masked(0), masked(1)).failed


@pytest.mark.parametrize(("first", "second"), [(255.0, 50.0), (32767.0, 20000.0)])
def test_pixels_and_audio_samples_are_tried(first, second):
    def clipped(limit):
        return model_of(lambda g, x: g.Minimum(x, limit), [16])

    assert verify(clipped(first), clipped(second)).failed


def test_sensitivity_does_not_excuse_an_exact_original():
    original = model_of(lambda g, x: g.Floor(g.Mul(g.Div(x, 255.0), 255.0)), [4096])
    inexact = model_of(
        lambda g, x: g.Floor(g.Mul(g.Mul(x, np.nextafter(np.float32(1 / 255), 0)), 255.0)), [4096]
    )
    assert verify(original, inexact).failed


def test_strict_fails_what_was_not_verified_or_stays_on_the_cpu(here):
    saved(model_of(lambda g, x: custom(g, "Mystery", x), [4]), "custom.tflite")
    saved(model_of(lambda g, x: g.Tanh(x), [4]), "float.tflite")
    for arguments in (["custom.tflite", "--verify"], ["float.tflite", "--target", "ethos-u"]):
        assert run_command("optimize", *arguments, "-o", "out.tflite").exit_code == 0
        assert run_command("optimize", *arguments, "-o", "out.tflite", "--strict").exit_code == 1


def test_a_signature_that_names_an_inner_tensor_is_rewritten_and_kept(here):
    g = GraphBuilder()
    inner = g.Quantize(g.input([1, 8]), dtype=DType.INT8, quantization=Quantization.of(0.05))
    dense = layer(g, "FullyConnected", g.Reshape(g.Reshape(inner, [8]), [1, 8]), (4, 8))
    model = g.model(g.Dequantize(dense))
    model.signatures[0].inputs, model.signatures[0].outputs = {"x": inner}, {"y": dense}
    result = optimize_file(saved(model, "in.tflite"), "out.tflite", target="tflm", verify=True)
    assert result.verification.passed and not result.failures
    written = load("out.tflite")
    assert "RESHAPE" not in kinds(written)
    assert written.signatures[0].outputs["y"].producer.kind == "FULLY_CONNECTED"


def test_tflite_micro_is_fed_the_stored_batch(here):
    pytest.importorskip("tflite_micro")
    source = saved(model_of(lambda g, x: g.Tanh(x), [None, 4]), "in.tflite")
    result = optimize_file(
        source, "out.tflite", target="tflm", verify=True, disable=["fix_dynamic_shapes"]
    )
    assert result.target_verification.passed


def test_a_file_for_the_npu_is_unverified_and_not_failed(here):
    g = GraphBuilder()
    source = saved(g.model(custom(g, "ethos-u", int8_input(g, [4]))), "in.tflite")
    result = optimize_file(source, "out.tflite", target="tflm", verify=True)
    assert result.verification.status == "unverified" and not result.failures


def test_what_an_npu_compiler_made_of_a_model_is_unverified_and_not_failed():
    g, h = GraphBuilder(), GraphBuilder()
    original = g.model(g.Neg(g.input([4])))
    compiled = h.model(custom(h, "ethos-u", h.input([4])))
    verification = verify(original, compiled)
    assert verification.status == "unverified" and "accelerator" in verification.message


def test_a_stage_that_only_a_larger_count_turns_on_is_reached():
    def staged(factor):
        def compute(g, x, count):
            is_on = g.Cast(g.Greater(count, 20), dtype=DType.FLOAT32)
            return g.Add(x, g.Mul(g.Mul(x, factor), is_on))

        return model_of(compute, [4], ([], DType.INT32))

    assert compare(staged(2), staged(3)).failed
