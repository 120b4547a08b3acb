"""The generated stubs are current, and catch misspellings."""

import runpy

import pytest

PROGRAM = """
import circle_rewrite as cr
from circle_rewrite.rewrite.operators import Conv2D
from circle_rewrite.rewrite.operators import Conv9D  # wrong

model = cr.load("m.tflite")
node = next(iter(model.main))
stride: int = node.stride_h
node.strid_h  # wrong
with cr.edit(model) as b:
    b.replace(node.output, b.Add(node.x, 1, activation=cr.Activation.RELU))
    b.Anything()  # wrong
    b.Add(node.x, 1, activaton=1)  # wrong
cr.optimize(model, target="tflm", disable=["fuse_prelu"])
cr.optimize(model, targt="tflm")  # wrong
cr.optimize_file("a", "b", verify="yes")  # wrong
"""


def test_the_stubs_are_current(pytestconfig):
    for path, text in runpy.run_path(pytestconfig.rootpath / "schema/stubs.py")["stubs"]().items():
        assert path.read_text(encoding="utf-8") == text, "run `python schema/stubs.py`"


def test_mypy_rejects_exactly_the_wrong_lines(pytestconfig, monkeypatch, tmp_path):
    monkeypatch.chdir(pytestconfig.rootpath)
    (program := tmp_path / "program.py").write_text(PROGRAM)
    report, _, _ = pytest.importorskip("mypy.api").run([str(program)])
    rejected = {int(line.split(":")[1]) for line in report.splitlines() if ": error:" in line}
    assert rejected == {n for n, line in enumerate(PROGRAM.split("\n"), 1) if "# wrong" in line}
