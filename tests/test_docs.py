"""The manual's examples run, and what it lists is what there is."""

import re
import runpy
import shutil
from dataclasses import fields
from pathlib import Path

import pytest
from click.testing import CliRunner

from circle_rewrite import load, verify
from circle_rewrite.cli import main
from circle_rewrite.passes import all_passes
from circle_rewrite.pipeline.config import load_config
from circle_rewrite.pipeline.options import Options
from circle_rewrite.support import limits
from tests.support import GraphBuilder, assert_same_results, kinds, model_of, optimized, run, signed
from tests.support.files import TESTDATA

ROOT = TESTDATA.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def blocks(name, language):
    return re.findall(f"```{language}\n(.*?)```", page(name), re.DOTALL)


def first_block(name, language):
    return blocks(name, language)[0]


def test_the_example_rule(here):
    Path("my_rules.py").write_text(first_block("rules.md", "python"), encoding="utf-8")
    for shape, leaves in (([2, 3], ["ADD", "EXP"]), ([3], ["EXP", "EXP", "MUL"])):
        g = GraphBuilder()
        model = g.model(g.Mul(g.Exp(g.input([2, 3])), g.Exp(g.input(shape))))
        rewritten, _ = optimized(model, rules=["my_rules.py"])
        assert kinds(rewritten) == leaves
        assert_same_results(model, rewritten)


def test_the_example_pass(here):
    Path("my_rules.py").write_text("".join(blocks("rules.md", "python")), encoding="utf-8")
    model = model_of(lambda g, x: g.Mul(x, g.Tile(g.constant(signed(4)), [500])), [2000])
    assert "TILE" in kinds(optimized(model)[0])
    assert kinds(optimized(model, rules=["my_rules.py"])[0]) == ["MUL"]


def test_the_editing_examples(here):
    shutil.copy(TESTDATA / "gated_f32.tflite", "model.tflite")
    exec("".join(blocks("graph-api.md", "python")), {})
    assert run(load("new.tflite"), signed(1, 8))[0].shape == (1, 4)
    assert verify("model.tflite", "edited.tflite").failed


def test_the_python_example(here):
    shutil.copy(TESTDATA / "gated_int8.tflite", "model.tflite")
    exec(first_block("usage.md", "python"), {})
    assert "model.tflite" in Path("report.html").read_text(encoding="utf-8")


def test_the_example_configuration(here):
    Path("c.toml").write_text(first_block("pipelines.md", "toml"))
    source = Path("audio/wake/word.tflite")
    assert load_config(Path("c.toml")).options_for(source, source, {}).target == "tflm"


def test_the_pass_reference_is_current():
    expected = runpy.run_path(ROOT / "docs" / "pass_reference.py")["page"]()
    assert page("passes.md") == expected, "run `python docs/pass_reference.py`"


def test_every_option_is_documented():
    text = page("usage.md") + page("interface.md")
    assert [each.name for each in fields(Options) if f"`{each.name}`" not in text] == []


def test_the_stated_limits_are_the_real_ones():
    for name in ("OPERATORS", "TENSORS", "RANK", "SUBGRAPHS", "SUBGRAPH_NESTING", "EMPTY_EXTENT"):
        assert f"| {getattr(limits, 'MAX_' + name):,} |" in page("limits.md")


def test_every_command_is_documented():
    assert [name for name in main.commands if f"| `{name}" not in page("usage.md")] == []


def test_the_help_cuts_no_summary_short_and_has_headings():
    assert "...\n" not in CliRunner().invoke(main, ["--help"]).output.partition("Commands:")[2]
    text = CliRunner().invoke(main, ["optimize", "--help"]).output
    assert text.partition("Budgets:")[2].split()[0] == "--max-ram"


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings]


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    text = path.read_text(encoding="utf-8")
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", text):
        target = path.parent / name if name else path
        assert target.exists() and (not anchor or anchor in anchors(target)), (name, anchor)


def test_every_rule_is_named_by_a_test():
    tests = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "tests").rglob("*.py"))
    names = {rule.name for each in all_passes().values() for rule in each.rules}
    names |= {
        step.__name__
        for each in all_passes().values()
        for step in (*each.graph_steps, *each.model_steps)
    }
    assert sorted(name for name in names if f'"{name}"' not in tests) == []
