import json
import shlex
import sys
from pathlib import Path

import pytest

from circle_rewrite import DType, GraphBuilder, optimize_file, profile, save
from circle_rewrite.formats import to_bytes
from circle_rewrite.runtime import Micro
from tests.support.checks import run_command
from tests.support.graphs import copy
from tests.support.int8 import int8_input, layer
from tests.support.networks import mobile_network, random_network
from tests.targets import micro  # noqa: F401 - It skips without the wheel.

RUNNER = shlex.join([sys.executable, str(Path(__file__).parents[1] / "support/wheel_runner.py")])


def python(code):
    return shlex.join([sys.executable, "-c", code])


@pytest.fixture
def dilated(tmp_path):
    g = GraphBuilder()
    x = layer(g, "Conv2D", int8_input(g, (1, 16, 16, 8)), (32, 1, 1, 8))
    y = layer(g, "DepthwiseConv2D", x, (1, 3, 1, 32), dilation_h_factor=2)
    save(g.model(g.Relu(y, quantization=y.quantization)), tmp_path / "m.tflite")
    return tmp_path / "m.tflite"


def test_each_operator_and_the_totals(dilated):
    facts = json.loads(run_command("profile", dilated, "--target", "cortex-m55", "--json").stdout)
    first, second, _ = facts["operators"]
    assert (first["macs"], first["weight_bytes"]) == (16 * 16 * 8 * 32, 32 * 8 + 32 * 4)
    assert second["is_peak"] and second["slow_path"] == "dilated depthwise: generic kernel"
    assert facts["flash_bytes"] == dilated.stat().st_size
    assert facts["instructions"] == sum(each["cost"] for each in facts["operators"])
    text = run_command("profile", dilated, "--target", "cortex-m4").stdout
    assert "peak 16,384" in text and "generic kernel" in text


def test_without_a_target_it_is_timed(dilated):
    facts = json.loads(run_command("profile", dilated, "--json").stdout)
    assert facts["latency_ms"] > 0 and "instructions" not in facts


@pytest.mark.parametrize("seed", range(10))
def test_ram_is_never_too_low_and_at_most_5_percent_too_high(seed):
    model = copy(random_network(seed, DType.INT8 if seed % 2 else DType.FLOAT32))
    measured = Micro().arena(to_bytes(model))
    assert measured <= profile(model, "tflm")["ram_bytes"] <= 1.05 * measured


def test_a_runner_measures(dilated):
    facts = json.loads(run_command("profile", dilated, "--runner", RUNNER, "--json").stdout)
    assert facts["measured"]["ticks"] > 0


def test_a_runner_verifies(dilated, tmp_path):
    result = optimize_file(dilated, tmp_path / "out.tflite", target="cortex-m55", runner=RUNNER)
    assert "on the runner, results are bit-identical" in str(result.target_verification)


@pytest.mark.parametrize(
    ("runner", "message"),
    [
        (python("raise SystemExit('no board')"), "no board"),
        (python("pass"), "the runner wrote 0 bytes"),
        ("./no-such-runner", "does not start"),
    ],
)
def test_a_broken_runner_fails_the_run(tmp_path, runner, message):
    save(mobile_network(16), tmp_path / "m.tflite")
    result = optimize_file(tmp_path / "m.tflite", tmp_path / "out.tflite", runner=runner)
    assert message in result.failures[0] and not result.destination


def test_firmware_without_in_place_kernels_gets_a_plan_without_them(tmp_path):
    (board := tmp_path / "xtensa.toml").write_text('extends = "tflm"\nin_place = false')
    g = GraphBuilder()
    save(g.model(g.Tanh(g.Abs(g.input((1, 1000))))), source := tmp_path / "m.tflite")
    arenas = [
        optimize_file(source, tmp_path / "o.tflite", target=t).arena_after for t in ("tflm", board)
    ]
    assert arenas == [4000, 8000]
