"""The tables of ethos-u and gpu. Arm's compiler is the judge of the first."""

import re

import pytest

from circle_rewrite import save
from circle_rewrite.analysis.memory.arena import PLAN_METADATA
from circle_rewrite.ir import DType, Value
from circle_rewrite.ops import builtin_op
from circle_rewrite.targets import blockers, load_target
from tests.passes.lowering.accelerated import EXAMPLES, Q, int8_model
from tests.support import GraphBuilder, copy, optimized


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


def test_the_gpu_needs_fixed_sizes_and_gets_them():
    g = GraphBuilder()
    example = g.model(g.Tanh(g.input([None, 4])))
    assert "before run time" in str(*blockers(example, load_target("gpu")))
    model, result = optimized(example, target="gpu")
    assert (model.main.inputs[0].shape, result.blockers) == ((1, 4), [])


@pytest.mark.parametrize("target", ["ethos-u", "gpu"])
def test_a_malformed_node_is_a_blocker_and_no_crash(target):
    g = GraphBuilder()
    x = g.input([1, 4], DType.INT8, Q)
    node = g.opaque(builtin_op("PRELU"), x, results=[Value("", x.dtype, x.shape, Q)])
    assert "do not fit" in str(*blockers(copy(g.model(node.output)), load_target(target)))
