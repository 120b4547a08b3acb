"""A plain run imports only some families of passes, and has to get the same ones."""

import json
import subprocess
import sys

import pytest

from circle_rewrite import save
from circle_rewrite.ir import Value
from circle_rewrite.ops import custom_op
from circle_rewrite.passes import all_passes
from tests.support import GraphBuilder

PLAIN_RUN = """
import json, sys
import circle_rewrite
circle_rewrite.optimize_file(sys.argv[1], sys.argv[1])
from circle_rewrite.passes import select_passes
passes = select_passes(model=circle_rewrite.load(sys.argv[1]))
work = [[p.name, len(p.rules), len(p.graph_steps), len(p.model_steps)] for p in passes]
print(json.dumps([work, list(sys.modules)]))
"""


def needs_custom_operators(each):
    roots = (op for rule in each.rules for root, _ in rule.roots for op in root.ops)
    return not each.graph_steps + each.model_steps and {op.is_custom for op in roots} == {True}


@pytest.mark.parametrize("has_custom", [True, False])
def test_a_plain_run_has_its_default_passes_and_imports_no_more(has_custom, tmp_path, pytestconfig):
    g = GraphBuilder()
    y = g.Exp(g.input([2]))
    if has_custom:
        y = g.opaque(custom_op("Mine"), y, results=[Value("", y.dtype, y.shape)]).output
    save(g.model(y), tmp_path / "model.tflite")
    command = [sys.executable, "-c", PLAIN_RUN, tmp_path / "model.tflite"]
    work, modules = json.loads(subprocess.check_output(command, cwd=pytestconfig.rootpath))
    passes = all_passes().values()
    idle = set() if has_custom else {each.name for each in passes if needs_custom_operators(each)}
    assert [row for row in work if row[0] not in idle] == [
        [each.name, len(each.rules), len(each.graph_steps), len(each.model_steps)]
        for each in passes
        if each.default and each.only_format != "circle" and each.name not in idle
    ]
    optional = {"passes.lowering", "passes.circle", "targets", "verification", "edits.apply"}
    assert not {f"circle_rewrite.{name}" for name in optional} & set(modules)
    assert not {"ai_edge_litert", "flatbuffers", "jinja2", "rich"} & set(modules)


def test_every_pattern_binds_the_labels_that_its_function_takes():
    rules = [rule for each in all_passes().values() for rule in each.rules]
    assert any([rule.parameters for rule in rules])  # noqa: C419 - each one raises if it does not.
