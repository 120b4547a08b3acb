"""`compile` and `profile` for a Cortex-M, from end to end."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import circle_rewrite as cr
from circle_rewrite.codegen import qemu
from circle_rewrite.codegen.program import Draft
from circle_rewrite.ir import Activation, Padding, Quantization
from tests.codegen.cortex.check import needs_qemu
from tests.codegen.networks import I8, Network
from tests.support import run_command

each_target = pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55"])


@pytest.fixture
def model(here):
    b = Network(3, I8)
    same = {"padding": Padding.SAME, "activation": Activation.RELU}
    x = b.layer("Conv2D", b.fed(1, 16, 16, 3), (48, 3, 3, 3), **same)
    y = b.layer("DepthwiseConv2D", x, (1, 3, 3, 48), **same)
    y = b.Add(x, b.layer("Conv2D", y, (48, 1, 1, 48), **same), quantization=b.scaled())
    features = b.layer("Conv2D", y, (64, 3, 3, 48), stride_h=2, stride_w=2, **same)
    y = b.Mean(features, [1, 2], keep_dims=False, quantization=b.scaled())
    y = b.layer("FullyConnected", y, (10, 64), activation=Activation.NONE)
    y = b.Softmax(y, beta=1.0, quantization=Quantization.of(1 / 256, -128))
    y.name = "void net_invoke(layer7(); layer1("
    cr.save(b.model(y, features), "model.tflite")
    return "model.tflite"


@pytest.mark.parametrize(
    ("target", "word"),
    [("tflm", "with portable kernels"), ("cortex-m7", "smlad"), ("cortex-m85", "vmladava")],
)
def test_the_target_chooses_the_kernels(model, target, word):
    assert word in cr.compile(model, "net.c", target=target).program.source


def test_a_target_file_names_them(model):
    Path("mine.toml").write_text('extends = "cortex-m55"\ngenerated_kernels = "dsp"\n')
    assert "with DSP kernels" in cr.compile(model, "net.c", target="mine.toml").program.source
    Path("typo.toml").write_text('extends = "cortex-m55"\ngenerated_kernels = "neon"\n')
    done = run_command("compile", model, "-o", "net.c", "--target", "typo.toml")
    assert done.exit_code == 2
    assert "typo.toml" in done.stderr
    assert "neon" in done.stderr


@each_target
def test_less_flash_means_less_unrolling(model, target):
    fastest = cr.compile(model, "net.c", target=target).program
    smaller = cr.compile(model, "net.c", target=target, max_flash=fastest.flash - 300).program
    assert smaller.flash <= fastest.flash - 300
    assert fastest.instructions < smaller.instructions < 1.5 * fastest.instructions


@needs_qemu
@each_target
def test_profile_counts_each_layer_and_the_estimates_hold(model, target):
    done = run_command("profile", model, "--target", target, "--json")
    compiled = json.loads(done.stdout)["compiled"]
    measured, layers = compiled["measured"], compiled["layers"]
    assert compiled["instructions"] == pytest.approx(measured["instructions"], rel=0.1)
    assert compiled["flash_bytes"] == pytest.approx(measured["flash_bytes"], rel=0.05)
    assert 0 < measured["stack_bytes"] < 1024
    counted = sum(layer["measured_instructions"] for layer in layers)
    assert 0.97 * measured["instructions"] < counted <= measured["instructions"]
    assert {layer["operator"] for layer in layers if layer["is_portable"]} - {"PAD"} == {"SOFTMAX"}


@needs_qemu
def test_verify_runs_it_on_qemu_and_finds_a_wrong_instruction(model, monkeypatch):
    arguments = "compile", model, "-o", "net.c", "--target", "cortex-m4", "--verify"
    done = run_command(*arguments)
    assert "verification: passed" in done.stdout
    assert "QEMU's mps2-an386" in done.stdout
    write = Draft.program

    def spoiled(*given):
        program = write(*given)
        return replace(program, source=program.source.replace("smlad ", "smlsd "))

    monkeypatch.setattr(Draft, "program", spoiled)
    assert run_command(*arguments).exit_code == 1


def test_without_the_tools_nothing_is_claimed(model, monkeypatch):
    monkeypatch.setattr(qemu, "QEMU", "no-such-qemu")
    result = cr.compile(model, "net.c", target="cortex-m55", verify=True)
    assert result.verification.status == "unverified"
    assert "install gcc-arm-none-eabi" in str(result.verification)
    text = run_command("profile", model, "--target", "cortex-m55").stdout
    assert "portable" in text
    assert "no-such-qemu cannot be found" in text
    assert "on QEMU" not in text
    assert (
        "as C"
        not in run_command("profile", model, "--target", "cortex-m55", "--no-compiled").stdout
    )
