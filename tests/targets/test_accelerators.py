"""The tables of ethos-u and gpu against Arm's compiler and TensorFlow's analyzer."""

import re

import pytest

from circle_rewrite import save
from circle_rewrite.formats import to_bytes
from circle_rewrite.memory import PLAN_METADATA
from circle_rewrite.targets import blockers, load_target
from tests.passes.lowering.accelerated import EXAMPLES, Q, int8_model
from tests.passes.lowering.test_rank import EXAMPLES as HIGH_RANKS
from tests.passes.lowering.test_rank import SHAPE
from tests.support import GraphBuilder, optimized


@pytest.mark.parametrize(("rule", "example"), EXAMPLES, ids=[rule for rule, _ in EXAMPLES])
def test_vela_leaves_fewer_operators_and_exactly_those_listed(rule, example, tmp_path, capfd):
    vela = pytest.importorskip("ethosu.vela.vela")

    def left_on_cpu(model):
        save(model, tmp_path / "m.tflite")
        options = ["--accelerator-config", "ethos-u55-128", "--output-dir", str(tmp_path)]
        assert vela.main([str(tmp_path / "m.tflite"), *options]) == 0
        count = sum(map(int, re.findall(r"CPU operators = (\d+)", capfd.readouterr().out)))
        assert count == sum(bool(each.kind) for each in blockers(model, load_target("ethos-u")))
        return count

    assert left_on_cpu(optimized(example, target="ethos-u")[0]) < left_on_cpu(example)


def test_a_memory_plan_does_not_reach_vela():
    example = int8_model(lambda g, x: g.Relu(x, quantization=Q))
    planned, _ = optimized(example, passes=["plan_memory"])
    assert "memory plan" in str(*blockers(planned, load_target("ethos-u")))
    model, result = optimized(planned, target="ethos-u")
    assert [rewrite.rule for rewrite in result.rewrites] == ["drop_offline_plan"]
    assert not model.find_metadata(PLAN_METADATA)


def test_what_neither_the_npu_nor_its_cpu_runs_is_named():
    g = GraphBuilder()
    _, result = optimized(g.model(g.Gelu(g.input([4]))), target="ethos-u")
    assert not result.failures
    assert any("does not run on TFLite Micro either" in note for note in result.notes)


def test_the_gpu_analyzer_accepts_what_was_lowered():
    analyzer = pytest.importorskip("ai_edge_litert._pywrap_analyzer_wrapper")

    def warnings(model):
        report = analyzer.ModelAnalyzer(to_bytes(model), False, True)
        return re.findall("GPU COMPATIBILITY WARNING.*", report)

    g = GraphBuilder()
    x = g.input(SHAPE)
    results = [build(g, x) for builds in HIGH_RANKS.values() for build in builds]
    results += [g.BroadcastTo(g.input([3, 1]), [2, 3, 4]), g.GatherNd(x, [[1, 2], [0, 1]])]
    example = g.model(*(y for r in results for y in (r if isinstance(r, list) else [r])))
    if not warnings(example):
        pytest.skip("this build of the analyzer calls every model compatible")
    assert not warnings(optimized(example, target="gpu")[0])
