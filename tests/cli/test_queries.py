import json
import re
from pathlib import Path

import pytest

from circle_rewrite.passes import all_passes
from tests.support import GraphBuilder, run_command, signed
from tests.support.files import WRONG_RULE, append_zip, model_for_wrong_rule, saved, small_model

pytestmark = pytest.mark.usefixtures("here")


def test_inspect():
    append_zip(saved(small_model(), "m.tflite"), {"labels.txt": "cat"})
    facts = json.loads(run_command("inspect", "m.tflite", "--json").stdout)
    assert facts["operators"] == {"RELU": 2, "NEG": 1, "MUL": 1, "ADD": 1, "SUB": 1}
    assert facts["inputs"] == [{"name": "x", "type": "float32", "shape": [1, 4, 5, 3]}]
    assert facts["associated_files"] == {"labels.txt": 3}
    assert re.search(
        r"input +x +float32 +\[1, 4, 5, 3\]", run_command("inspect", "m.tflite").stdout
    )
    assert "f32[1,4,5,3] #2 = NEG(%x)" in run_command("inspect", "m.tflite", "--graph").stdout


def test_passes_lists_every_pass_with_its_marks():
    listing = run_command("passes").stdout
    assert all(re.search(f"^{name} +(on|off) ", listing, re.MULTILINE) for name in all_passes())
    assert re.search(r"fold_dequantize +off .*grows the file", listing)


def test_verify():
    for name, seed in (("a.tflite", 0), ("b.tflite", 5)):
        saved(small_model(seed), name)
    assert run_command("verify", "a.tflite", "a.tflite").exit_code == 0
    result = run_command("verify", "a.tflite", "b.tflite")
    assert result.exit_code == 1
    assert re.match(r"error: b.tflite: .*output 'output_0' differs", result.stderr)


def test_explain_names_the_node_and_the_reason():
    g = GraphBuilder()
    x, other = g.input([2, 3], name="x"), g.input([2, 3], name="other")
    saved(g.model(g.Add(g.Relu(x), g.Mul(g.Relu(g.Neg(other)), signed(3)))), "m.tflite")
    output = run_command("explain", "m.tflite", "--pass", "fuse_prelu").stdout
    assert "ADD 'output_0': 'x' and 'other' are not the same value" in output
    assert run_command("explain", "m.tflite", "--pass", "nonsense").exit_code == 2


def test_explain_takes_the_users_rules():
    Path("mine.py").write_text(WRONG_RULE.replace("b.Relu(x)", "b.Reshape(x, [-1])"))
    saved(model_for_wrong_rule(), "m.tflite")
    output = run_command("explain", "m.tflite", "--rules", "mine.py", "--pass", "user_rules").stdout
    assert "ABS 'magnitude': the replacement's shape is [6]" in output
