import numpy as np
import pytest

from circle_rewrite import DType, GraphBuilder, evaluate
from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import Value
from circle_rewrite.ops import builtin_op
from circle_rewrite.runtime import Micro
from circle_rewrite.runtime.vela import compile_with_vela
from tests.passes.lowering.test_loops import unrolled, with_lists
from tests.quantization.conftest import floats_in, samples_for, snr
from tests.support.graphs import copy, kinds, model_of, signed
from tests.support.recurrent import fused_lstm, gru_cell, looped, lstm_cell
from tests.targets import micro  # noqa: F401 - It skips without the wheel.


def stacked(*cells, is_masked=False):
    g, graphs = GraphBuilder(), []
    x = g.input([5, 1, 6])
    mask = g.ReduceAny(g.NotEqual(x, 0.0), [2], keep_dims=True) if is_masked else None
    for seed, cell in enumerate(cells):
        x, own = looped(g, x, cell, 8, mask, seed)
        graphs += own
    return copy(g.model(g.FullyConnected(x, signed(4, 8)), subgraphs=graphs))


def padded(x):
    return x * (np.arange(5)[:, None, None] < 3 + (x[:, :1, :, :1] > 0)).astype(np.float32)


@pytest.mark.parametrize("is_masked", [False, True])
def test_loops_stay_loops_and_carry_integers(quantize, is_masked):
    original = stacked(lstm_cell, gru_cell, is_masked=is_masked)
    model, result = quantize(original, target="tflm", shaped=padded)
    assert kinds(model).count("WHILE") == 2 and kinds(model).count("DEQUANTIZE") == 1
    assert not floats_in(model) and not result.failures, result.notes
    assert min(snr(original, model, runtime, padded) for runtime in (None, Micro())) > 24


def test_a_cell_state_gets_16_bits_and_its_layers_keep_8(quantize):
    model, _ = quantize(stacked(lstm_cell))
    body = model.graphs[2]
    assert [value.dtype for value in body.inputs[3:]] == [DType.INT8, DType.INT16]
    assert {node.x.dtype for node in body if node.op.macs} == {DType.INT8}


@pytest.mark.parametrize(
    "original",
    [stacked(gru_cell), model_of(lambda g, x: fused_lstm(g, x, 8), [1, 5, 6])],
    ids=["loop", "fused"],
)
def test_all_of_it_runs_on_the_npu(quantize, original):
    pytest.importorskip("ethosu")
    model, result = quantize(original, target="ethos-u", io_type="int8")
    assert not result.failures and result.quality[0].outputs[0].snr_db > 24
    assert compile_with_vela(to_bytes(model), 300).cpu_operators == 0
    filters = {bytes(node.filter.buffer) for node in model.main if "filter" in node.op.positions}
    assert len(filters) <= 3  # The steps of the unrolled loop share theirs.


@pytest.mark.parametrize("options", [{}, {"time_major": True, "cell_clip": 0.0}])
def test_the_fused_lstm_on_both_runtimes(quantize, tmp_path, options):
    original = model_of(lambda g, x: fused_lstm(g, fused_lstm(g, x, 8), 8, **options), [3, 4, 6])
    model, result = quantize(original, target="tflm")
    assert not floats_in(model) and any("CMSIS-NN" in note for note in result.notes)
    np.save(fresh := tmp_path / "fresh.npy", samples_for(original, 8, seed=1)[0])
    for target in (None, "tflm"):
        assert evaluate(original, model, data=fresh, target=target).outputs[0].snr_db > 28


@pytest.mark.parametrize(
    ("steps", "options", "because"),
    [(1, {}, "CMSIS-NN forgets"), (3, {"peepholes": True}, "only a plain LSTM")],
)
def test_an_lstm_that_integer_kernels_get_wrong_stays_float(quantize, steps, options, because):
    def compute(g, x):
        return g.FullyConnected(fused_lstm(g, x, 8, **options), signed(4, 8))

    original = model_of(compute, [1, steps, 6])
    model, result = quantize(original)
    assert floats_in(model) == ["UNIDIRECTIONAL_SEQUENCE_LSTM"]
    assert any(because in note and "unroll_unidirseqlstm" in note for note in result.notes)
    model, _ = quantize(original, enable=["unroll_unidirseqlstm"])
    assert set(floats_in(model)) == {"READ_VARIABLE"} and snr(original, model) > 20


def test_tensor_lists_with_a_dynamic_batch_in_one_run(quantize):
    model, result = quantize(with_lists(None), target="tflm")
    assert not result.failures and not floats_in(model)
    assert snr(unrolled(), model, Micro()) > 22


def test_the_branches_of_an_if(quantize):
    branches = [GraphBuilder(name) for name in ("then", "else")]
    graphs = [
        b.graph(b.FullyConnected(b.input([1, 6]), signed(4, 6, seed=seed)))
        for seed, b in enumerate(branches)
    ]
    g, result = GraphBuilder(), Value("", DType.FLOAT32, (1, 4))
    x = g.input([1, 6])
    is_positive = g.Greater(g.input([1]), 0.25)
    options = {"then_subgraph": graphs[0], "else_subgraph": graphs[1]}
    g.opaque(builtin_op("IF"), is_positive, x, results=[result], **options)
    original = g.model(result, subgraphs=graphs)
    model, _ = quantize(original)
    assert floats_in(model) == ["IF"] and snr(original, model) > 30
