import subprocess
import sys

import pytest

import circle_rewrite as cr
from circle_rewrite.pipeline.options import Options
from circle_rewrite.pipeline.plan import plan_for
from tests.memory.test_ram_pricing import recomputing
from tests.support import GraphBuilder, run_command


def small():
    g = GraphBuilder()
    return g.model(g.Neg(g.Neg(g.Abs(g.input([1, 4])))))


@pytest.mark.parametrize(
    ("options", "stages"),
    [
        ({}, "Rewrite"),
        ({"batch": 2, "strip": True}, "Edit Rewrite Strip"),
        ({"target": "cortex-m4"}, "Rewrite Tune Tile PlanMemory"),
        ({"quantize": "float16", "io_type": "float32"}, "Rewrite Quantize Edit Rewrite"),
    ],
)
def test_the_options_resolve_into_stages(options, stages):
    plan = plan_for(small(), Options(**options))
    assert " ".join(type(stage).__name__ for stage in plan.stages) == stages


def test_a_plain_run_imports_only_its_stage(here):
    cr.save(small(), "m.tflite")
    command = [sys.executable, "-v", "-m", "circle_rewrite", "optimize", "m.tflite", "-oout.tflite"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "import 'circle_rewrite.pipeline.stages.rewrite'" in log
    for unneeded in (
        "pipeline.stages.tune",
        "pipeline.checking",
        "edits.apply",
        "runtime",
        "batch",
    ):
        assert f"import 'circle_rewrite.{unneeded}'" not in log


def test_explain_gives_the_reasons_of_a_run_for_that_target(here):
    cr.save(recomputing(), "m.tflite")
    asked = "explain", "m.tflite", "--pass", "common_subexpression_elimination"
    assert "the arena would grow" in run_command(*asked, "--target", "tflm").stdout
    assert "0 near misses" in run_command(*asked).stdout


def test_explain_prices_a_pass_that_is_off_as_optimize_does():
    g = GraphBuilder()
    model = g.model(g.Sub(g.input([4, 8]), 1.0), g.HardSwish(g.inputs[0]))
    assert cr.explain(model, "decompose_hardswish") == []


def test_a_planned_model_that_stays_as_it_is_has_not_grown():
    g = GraphBuilder()
    cr.optimize(model := g.model(g.Abs(g.Tanh(g.input([1, 4096])))), passes=["plan_memory"])
    assert model.find_metadata("OfflineMemoryAllocation") and not cr.optimize(model).notes
