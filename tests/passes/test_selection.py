"""A plain run imports only some families of passes, and has to get the same ones."""

import json
import subprocess
import sys

from circle_rewrite.passes import all_passes

PLAIN_RUN = """
import json, sys
import circle_rewrite
circle_rewrite.optimize_file("testdata/gated_f32.tflite", sys.argv[1])
from circle_rewrite.passes import select_passes
passes = select_passes(format_name="tflite")
work = [[p.name, len(p.rules), len(p.graph_steps), len(p.model_steps)] for p in passes]
print(json.dumps([work, list(sys.modules)]))
"""


def test_a_plain_run_has_every_default_pass_and_imports_no_optional_part(tmp_path, pytestconfig):
    command = [sys.executable, "-c", PLAIN_RUN, tmp_path / "out.tflite"]
    work, modules = json.loads(subprocess.check_output(command, cwd=pytestconfig.rootpath))
    assert work == [
        [each.name, len(each.rules), len(each.graph_steps), len(each.model_steps)]
        for each in all_passes().values()
        if each.default and each.only_format != "circle"
    ]
    optional = {"passes.lowering", "passes.circle", "targets", "verification", "edits.apply"}
    assert not {f"circle_rewrite.{name}" for name in optional} & set(modules)
    assert not {"ai_edge_litert", "flatbuffers", "jinja2", "rich"} & set(modules)


def test_every_pattern_binds_the_labels_that_its_function_takes():
    rules = [rule for each in all_passes().values() for rule in each.rules]
    assert any([rule.parameters for rule in rules])  # noqa: C419 - each one raises if it does not.
