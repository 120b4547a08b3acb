"""The manifest lists every pass, and alone decides their order."""

import json
import pkgutil
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from circle_rewrite import passes
from circle_rewrite.passes import all_passes, select_passes
from circle_rewrite.passes.manifest import MANIFEST
from circle_rewrite.rewrite import Pass

ENTRIES = [entry for entries in MANIFEST.values() for entry in entries]
MODULES = [each.name for each in pkgutil.walk_packages(passes.__path__, f"{passes.__name__}.")]
SELECTING = """
import importlib, json, sys
for name in sys.argv[1:]:
    importlib.import_module(name)
from circle_rewrite.passes import select_passes
from tests.passes.test_selection import work_of
print(json.dumps([work_of(select_passes()), list(sys.modules)]))
"""


def functions_of(each):
    return [*(rule.replacement for rule in each.rules), *each.graph_steps, *each.model_steps]


def work_of(selected):
    return [[each.name, *(f.__name__ for f in functions_of(each))] for each in selected]


def test_every_pass_is_listed_once_with_the_modules_of_its_rules():
    members = [member for name in MODULES for member in vars(import_module(name)).values()]
    defined = {member for member in members if isinstance(member, Pass)}
    assert sorted(each.name for each in defined) == sorted(entry.name for entry in ENTRIES)
    for entry in ENTRIES:
        homes = {function.__module__ for function in functions_of(all_passes()[entry.name])}
        listed = {f"{passes.__name__}.{module}" for module in entry.modules}
        packages = {name for name in listed if hasattr(import_module(name), "__path__")}
        assert homes == listed - packages, entry.name  # A package may only define the pass.


@pytest.mark.parametrize("imported", [[], MODULES[::-1]], ids=["lazily", "in reverse"])
def test_the_order_of_imports_does_not_matter(imported, pytestconfig):
    command = [sys.executable, "-c", SELECTING, *imported]
    work, modules = json.loads(subprocess.check_output(command, cwd=pytestconfig.rootpath))
    assert work == work_of(select_passes())
    assert (f"{passes.__name__}.lowering.uint8" in modules) == bool(imported)


def test_a_plain_command_loads_only_what_it_runs(tmp_path, pytestconfig):
    model = pytestconfig.rootpath / "testdata" / "gated_int8.tflite"
    script = (
        "import sys, circle_rewrite.cli as c; c.main(standalone_mode=False); print(*sys.modules)"
    )
    command = [sys.executable, "-c", script, "optimize", model, "-o", tmp_path / "out.tflite"]
    modules = subprocess.check_output(command, text=True).split()
    assert f"{passes.__name__}.layout.regions" in modules
    unused = "passes.lowering.uint8 runtime verification codegen evaluation.figures formats.archive"
    assert [name for name in unused.split() if f"circle_rewrite.{name}" in modules] == []
    assert "flatbuffers" not in modules


def test_every_pattern_binds_the_labels_that_its_function_takes():
    rules = [rule for each in all_passes().values() for rule in each.rules]
    assert any([rule.parameters for rule in rules])  # noqa: C419 - each one raises if it does not.


def test_no_pass_edits_a_graph_or_records_by_hand():
    edits = "insert|remove|move|set_input|replace_uses|redefine|touch|set_interface|remove_dead"
    by_hand = re.compile(rf"(graph|main)\.({edits})\(|model\.set_\w+\(|\.record\(")
    sources = Path(passes.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if by_hand.search(path.read_text("utf-8"))] == []
