import json

import pytest

from circle_rewrite import save
from tests.support import GraphBuilder, custom, run_command


@pytest.fixture
def saved(tmp_path):
    def write(build, name="model.tflite"):
        g = GraphBuilder()
        save(g.model(build(g, g.input((2, 3)))), tmp_path / name)
        return tmp_path / name

    return write


def test_a_model_that_runs_exits_0(saved):
    done = run_command("check", saved(lambda g, x: g.Exp(x)), "--target", "tflm")
    assert done.exit_code == 0 and "can run every operator" in done.stdout


def test_each_blocker_has_a_reason_and_a_prospect(saved):
    path = saved(lambda g, x: custom(g, "Secret\x1b[2J", g.Gelu(x)))
    before = path.read_bytes()
    done = run_command("check", path, "--target", "tflm")
    gelu, secret, _, total = done.stdout.splitlines()
    assert done.exit_code == 1 and path.read_bytes() == before and "\x1b" not in done.stdout
    assert gelu.startswith("fixable  GELU") and gelu.endswith("tflm has no such kernel")
    assert secret.startswith("stays    Secret")
    assert total == "optimize --target tflm fixes 1 of 2"


def test_the_prospect_depends_on_what_the_firmware_has(saved, tmp_path):
    target = tmp_path / "board.toml"
    target.write_text('extends = "tflm"\nwithout = ["LOGISTIC"]')
    done = run_command("check", saved(lambda g, x: g.Gelu(x)), "--target", target, "--json")
    (blocker,) = json.loads(done.stdout)["blockers"]
    assert done.exit_code == 1 and (blocker["operator"], blocker["fixable"]) == ("GELU", False)


def test_a_circle_file_has_to_be_converted(saved):
    done = run_command("check", saved(lambda g, x: g.Exp(x), "m.circle"), "--target", "tflm")
    assert done.exit_code == 1 and done.stdout.startswith("fixable  it is a .circle file")


def test_an_unknown_target_exits_2(saved):
    done = run_command("check", saved(lambda g, x: g.Exp(x)), "--target", "tlfm")
    assert done.exit_code == 2 and "did you mean 'tflm'" in done.stderr
