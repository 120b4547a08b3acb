"""Verification on TFLite Micro, as `optimize --target tflm --verify` does it."""

from dataclasses import replace

import pytest

from circle_rewrite import load, optimize_file, save
from circle_rewrite.ir import DType
from circle_rewrite.runtime import LiteRT
from circle_rewrite.targets import blockers, load_target
from circle_rewrite.targets.micro import measured_arena
from circle_rewrite.verification.on_target import Device, device_for
from circle_rewrite.verification.subject import Subject
from tests.support import GraphBuilder, optimized
from tests.targets.cases import F32, I8, I32, build

pytest.importorskip("tflite_micro")

TFLM = load_target("tflm")


@pytest.fixture
def saved(tmp_path):
    def write(name, dtype):
        save(build(name, dtype)[0], path := tmp_path / f"{name}.tflite")
        return path

    return write


def verdict(original, candidate, tolerance=None, target=TFLM):
    device = device_for(target, 60, None)
    if not isinstance(device, Device):
        return device
    return device.compare(target, Subject.of(original, LiteRT()), candidate, tolerance)


def test_quantized_results_are_those_of_the_reference_kernels(saved):
    path = saved("Conv2D per channel", I8)
    verification = verdict(path, path)
    assert verification.passed and verification.error == 0
    assert 0 < measured_arena(path) < 4096


@pytest.mark.parametrize(
    ("name", "dtype", "message"),
    [
        ("Relu6 rescaling", I8, "differs by"),
        ("Gelu", F32, "Didn't find op for builtin opcode 'GELU'"),
        ("Slice 6", I32, "crashed"),
    ],
)
def test_wrong_results_errors_and_aborts_all_fail(saved, name, dtype, message):
    path = saved(name, dtype)
    verification = verdict(path, path)
    assert verification.failed and message in verification.message


def test_the_result_has_to_run_even_if_the_original_does_not(saved):
    original = saved("Exp", I32)
    assert verdict(original, original).failed
    assert verdict(original, saved("Reshape 4", I32)).status == "unverified"


def test_the_spread_between_kernels_excuses_no_other_model(saved):
    assert verdict(saved("Conv2D hybrid", F32), saved("Conv2D clamped", F32), 0.1).failed


def test_a_target_without_a_runtime_has_no_verdict(saved):
    path = saved("Exp", F32)
    assert "--runner" in verdict(path, path, target=replace(TFLM, runtime=None))


@pytest.mark.parametrize(
    "prefix", ["keyword_scrambled", "microwakeword", "micro_speech", "person_detect"]
)
def test_models_that_ran_stay_bit_identical_in_no_more_memory(corpus, tmp_path, prefix):
    source, output = corpus(prefix), tmp_path / "out.tflite"
    assert blockers(load(source), TFLM) == []
    assert not optimize_file(source, output, target="tflm").failures
    verification = verdict(source, output)
    assert not verification.failed and verification.error == 0
    assert measured_arena(output) <= measured_arena(source)


@pytest.mark.parametrize(
    "prefix",
    ["dilated_conv", "dtln_lstm", "dtln_stage2", "lyra_quantizer", "mobilenet_v1", "qwen", "sdpa"],
)
def test_models_that_did_not_run_now_do(corpus, tmp_path, prefix):
    source, output = corpus(prefix), tmp_path / "out.tflite"
    assert blockers(load(source), TFLM)
    result = optimize_file(source, output, target="tflm")
    verification = verdict(source, output, result.tolerance)
    assert verification.passed, verification


def test_a_blocked_add_keeps_its_activation_and_the_rules_settle():
    g = GraphBuilder()
    x = g.input([2], DType.INT64)
    assert optimized(g.model(g.Add(x, x, activation=1)), target="tflm")[1].blockers
