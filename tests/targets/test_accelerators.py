"""The tables of ethos-u and gpu. Arm's compiler is the judge of the first."""

import re

import numpy as np
import pytest

from circle_rewrite import save
from circle_rewrite.analysis.memory.arena import PLAN_METADATA
from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import Buffer, DType, Quantization, Value
from circle_rewrite.ops import builtin_op
from circle_rewrite.runtime.vela import VelaRefusal, compile_with_vela
from circle_rewrite.targets import blockers, load_target
from tests.passes.lowering.accelerated import EXAMPLES, Q, int8_model
from tests.support import GraphBuilder, assert_same_results, copy, optimized
from tests.support.int8 import random_int8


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


def int4_convolution():
    def build(g, x):
        pairs = Buffer((random_int8(8, 3, 3, 4) | 0x11).tobytes())  # No half is -8.
        weights = Value("weights", DType.INT4, (8, 3, 3, 8), Quantization.of([0.1] * 8), pairs)
        bias = g.constant(np.zeros(8), DType.INT32, Quantization.of([0.1 * Q.scale] * 8))
        return g.Conv2D(x, weights, bias, quantization=Quantization.of(0.3))

    return copy(int8_model(build, (1, 8, 8, 8)))


def test_int4_weights_are_expanded_for_vela():
    pytest.importorskip("ethosu.vela")
    model, result = optimized(int4_convolution(), target="ethos-u")
    assert "widen_operands" in {rewrite.rule for rewrite in result.rewrites}
    assert [node.filter.dtype for node in model.main] == [DType.INT8]
    assert compile_with_vela(to_bytes(model), 60).cpu_operators == 0
    assert_same_results(int4_convolution(), model, 0)


def test_a_refusal_has_velas_own_words():
    pytest.importorskip("ethosu.vela")
    with pytest.raises(VelaRefusal, match="Compilation failed") as refusal:
        compile_with_vela(b"no model", 60)
    assert "Traceback" not in str(refusal.value)


def test_without_vela_there_are_no_figures(monkeypatch):
    monkeypatch.setattr("circle_rewrite.runtime.vela.is_installed", lambda: False)
    assert compile_with_vela(b"", 60) is None


@pytest.mark.parametrize("axes", [[1, 3], [2]])
def test_a_mean_that_keeps_a_later_axis_is_not_put_on_one_row(axes):
    example = int8_model(lambda g, x: g.Mean(x, axes, quantization=Q), (2, 6, 5, 4))
    _, result = optimized(example, target="ethos-u")
    assert "mean_along_one_row" not in {rewrite.rule for rewrite in result.rewrites}


def test_a_file_that_extends_ethos_u_is_asked_what_it_leaves_to_the_cpu(tmp_path):
    (board := tmp_path / "board.toml").write_text('extends = "ethos-u"\nwithout = ["EXP"]')
    example = int8_model(lambda g, x: g.Exp(x, quantization=Q))
    assert not blockers(example, load_target("ethos-u"))
    assert "on TFLite Micro either" in str(blockers(example, load_target(board))[0])
