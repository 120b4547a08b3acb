"""`compile` from end to end."""

import json
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import circle_rewrite as cr
from circle_rewrite.codegen import host
from circle_rewrite.codegen.program import Draft
from circle_rewrite.pipeline import checking_c
from circle_rewrite.runtime import LiteRT
from tests.batch.test_build_systems import ROOT, build  # noqa: F401 - a fixture.
from tests.codegen.networks import F32, I8, Network
from tests.codegen.oracle import needs_micro, random_calls
from tests.codegen.test_schedule import hourglass, network
from tests.support import custom, model_of, run_command


@pytest.fixture
def model(here):
    cr.save(network(hourglass, (1, 32, 8, 1)), "model.tflite")
    return "model.tflite"


def test_it_writes_both_files_and_says_what_they_take(model):
    done = run_command("compile", model, "-o", "out/kws.c", "--verify", "--report", "r.json")
    assert done.exit_code == 0, done.stderr
    assert "verification: passed" in done.stdout
    assert "the C's results are" in done.stdout
    (entry,) = json.loads(Path("r.json").read_text())["models"]
    ram = entry["after"]["ram_bytes"]
    assert f"#define KWS_ARENA_SIZE {ram} " in Path("out/kws.h").read_text()
    assert ram < entry["before"]["ram_bytes"] / 2
    assert all(title in done.stdout for title in ("RAM bytes", "flash bytes", "instructions"))
    first = Path("out/kws.c").read_bytes()
    assert cr.compile(cr.load(model), "out/kws.c").program.source.encode() == first
    assert Path("out/kws.c").read_bytes() == first


def test_the_fastest_schedule_within_the_ram_is_taken(model):
    least, roomy = (cr.compile(model, "net.c", max_ram=ram).program for ram in ("min", "1MB"))
    assert least.ram < roomy.ram
    assert least.instructions > roomy.instructions
    within = cr.compile(model, "net.c", max_instructions=roomy.instructions)
    assert not within.failures


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--max-ram", "100"], "does not fit 100 bytes of RAM: the least that was found is"),
        (["--max-flash", "100"], "the code takes"),
    ],
)
def test_a_missed_budget_writes_nothing(model, flags, message):
    done = run_command("compile", model, "-o", "net.c", *flags)
    assert done.exit_code == 1
    assert message in done.stderr
    assert "Vela" not in done.stderr
    assert not list(Path().glob("net.*"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "net.tflite"], "has to end in .c"),
        (["-o", "net.c", "--target", "gpu"], "gpu is none"),
        (["-o", "mine.c"], "mine.c, which circle-rewrite did not write"),
    ],
)
def test_a_wrong_call_costs_nothing(model, arguments, message):
    Path("mine.c").write_text("int main(void) {}")
    done = run_command("compile", model, *arguments)
    assert (done.exit_code, Path("mine.c").read_text()) == (2, "int main(void) {}")
    assert message in done.stderr


def test_an_operator_without_c_is_refused_by_name(here):
    cr.save(model_of(lambda g, x, y: g.Atan2(x, y), [4], [4]), "model.tflite")
    done = run_command("compile", "model.tflite", "-o", "net.c")
    assert done.exit_code == 1
    assert "ATAN2 'output_0'" in done.stderr
    assert not Path("net.c").exists()


def test_floats_that_are_quantized_later_keep_their_bits(here):
    def rewrites(is_quantized):
        g = Network(1, F32)
        y = g.layer("FullyConnected", g.fed(4, 16), (16, 16), activation=0)
        y = g.layer("FullyConnected", g.Tanh(g.Mul(y, g.stored(16))), (16, 16))
        if is_quantized:
            y = g.Quantize(y, dtype=I8, quantization=cr.Quantization.of(0.02))
        model = g.model(y)
        return cr.compile(model, "net.c").rewrites_by_pass, cr.optimize(model).rewrites_by_pass

    folding = "fuse_mul_with_fullyconnected"
    assert [folding in each for each in rewrites(False)] == [True, True]
    assert [folding in each for each in rewrites(True)] == [False, True]


def test_a_model_for_an_npu_is_refused(here):
    result = cr.compile(model_of(lambda g, x: custom(g, "ethos-u", x), [4]), "net.c")
    assert "compiled for an accelerator" in result.failures[0]


def test_a_custom_operator_is_declared_and_cannot_be_verified(here):
    result = cr.compile(model_of(lambda g, x: custom(g, "Mine", x), [4]), "net.c", verify=True)
    assert "void net_custom_Mine(" in Path("net.h").read_text()
    assert result.verification.status == "unverified"
    assert any("has to supply 'Mine'" in note for note in result.notes)


def test_folders_configuration_and_edits_work_as_for_optimize(model):
    Path("models/more").mkdir(parents=True)
    shutil.copy(model, "models/first.tflite")
    cr.save(cr.load(model), "models/more/second.circle")
    Path("circle-rewrite.toml").write_text(
        '[[override]]\nmatch = ["first.*"]\nio_type = "float32"\n'
    )
    done = run_command("compile", "models", "-o", "c", "--jobs", "1")
    assert done.exit_code == 0, done.stderr
    assert "FIRST_INPUT_0_TYPE float" in Path("c/first.h").read_text()
    assert "SECOND_INPUT_0_TYPE int8_t" in Path("c/more/second.h").read_text()
    assert "2 unchanged" in run_command("compile", "models", "-o", "c", "--jobs", "1").stdout


@pytest.mark.parametrize("has_micro", [pytest.param(True, marks=needs_micro), False])
def test_verification_finds_wrong_c(model, monkeypatch, has_micro):
    def wrong(*arguments, write=Draft.program):
        program = write(*arguments)
        return replace(program, source=program.source.replace("s1 += in", "s1 -= in"))

    monkeypatch.setattr(checking_c, "find_spec", lambda name: has_micro)
    right = cr.compile(model, "right.c", verify=True).verification
    assert right.passed
    assert ("those of TFLite Micro" if has_micro else "those of LiteRT's") in right.message
    monkeypatch.setattr(Draft, "program", wrong)
    result = cr.compile(model, "net.c", verify=True)
    assert "the C's output" in result.failures[0]
    assert not Path("net.c").exists()


def test_without_a_compiler_nothing_counts_as_passed(model, monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setattr(host.shutil, "which", lambda name: None)
    monkeypatch.setattr(host, "find_spec", lambda name: True)
    assert host.compiler()[-2:] == ["ziglang", "cc"]
    monkeypatch.setattr(host, "find_spec", lambda name: None)
    result = cr.compile(model, "net.c", verify=True)
    assert result.verification.status == "unverified"
    assert "there is no C compiler" in result.verification.message


def test_the_cmake_example_is_a_complete_program(build, model):  # noqa: F811
    if not shutil.which("cc"):
        pytest.skip("CMake would find no C compiler")
    build(
        "cmake", "-S", ROOT / "examples/compiled", "-B", "build", f"-DMODEL={Path(model).resolve()}"
    )
    assert "verification: passed" in build("cmake", "--build", "build")
    graph = cr.load(model)
    calls = random_calls(graph)
    Path("inputs").write_bytes(b"".join(inputs[0].tobytes() for inputs in calls))
    printed = subprocess.run(["build/infer", "inputs"], capture_output=True, text=True).stdout
    found = graph.main.outputs[0].quantization
    expected = [
        found.dequantize(y) for (y,) in LiteRT(reference_kernels=True).outputs(graph, calls)
    ]
    numbers = [line.split() for line in printed.splitlines()]
    np.testing.assert_allclose(
        np.float32(numbers), np.concatenate(expected), atol=found.scale * 1.01
    )


@pytest.mark.parametrize("name", ["mine.c", "mine.cc", "mine.h"])
@pytest.mark.parametrize("command", [["optimize", "-o"], ["convert"]])
def test_no_model_is_written_over_a_c_file(model, command, name):
    Path(name).write_text("int main(void);")
    done = run_command(command[0], model, *command[1:], name)
    assert (done.exit_code, Path(name).read_text()) == (2, "int main(void);")
    assert "use compile" in done.stderr
