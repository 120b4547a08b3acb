"""Streaming with the other stages: budgets, quantization, verification and C."""

import re
import shutil
from importlib.util import find_spec

import numpy as np
import pytest

import circle_rewrite as cr
from circle_rewrite.codegen.host import run_on_host
from circle_rewrite.pipeline.stages import stream
from circle_rewrite.runtime import Micro
from circle_rewrite.streaming import first_state
from circle_rewrite.streaming.building import build
from circle_rewrite.streaming.time_axis import flow_for
from circle_rewrite.streaming.tradeoffs import fastest
from tests.streaming.networks import SAME, Net, keyword_spotter
from tests.streaming.oracle import (
    BUILTIN,
    REFERENCE,
    assert_same_calls,
    assert_streams,
    hops_and_windows,
)
from tests.support import run_command
from tests.support.files import saved
from tests.support.graphs import copy, kinds, signed

pytestmark = pytest.mark.usefixtures("here")
needs_micro = pytest.mark.skipif(not find_spec("tflite_micro"), reason="needs tflite-micro")
needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


def optimize(model, *flags):
    saved(model, "in.tflite")
    return run_command("optimize", "in.tflite", "-o", "out.tflite", *flags)


def assert_streams_on_micro(original, model):
    hops, windows = hops_and_windows(original, model, 80)
    assert_same_calls(Micro().outputs(original, windows), Micro().outputs(model, hops))


def wide_and_padded():
    net = Net()
    x = net.conv(net.input((1, 40, 4, 1)), 3, 32, SAME)
    for _ in range(3):
        x = net.conv(net.conv(x, 3, padding=SAME), 1, 32)
    return net.g.model(net.dense(net.mean(x), 4))


@pytest.mark.parametrize("flags", [[], ["--state", "io"], ["--target", "cortex-m4"]])
def test_the_command_verifies_a_long_stream(flags):
    result = optimize(keyword_spotter(padding=SAME), "--stream", "2", "--verify", *flags)
    assert result.exit_code == 0, result.output
    assert re.search(r"a hop takes [\d,]+ MACs against a window's", result.stdout)
    assert re.search(r"passed: .*\d\d hops in a row, results are bit-identical", result.stdout)


def test_verification_sees_a_wrong_first_state(monkeypatch):
    monkeypatch.setattr(first_state, "stored_zeros", lambda v, shape: np.full(shape, 9, np.int8))
    result = optimize(keyword_spotter(), "--stream", "1", "--verify")
    assert result.exit_code == 1 and "over a stream" in result.stderr


def test_verification_sees_edge_rows_that_are_taken_for_steady(monkeypatch):
    def careless(flow, hop):
        motions = flow.motions(hop)
        flow.motions = lambda _: {v: m._replace(steady=flow.rows(v)) for v, m in motions.items()}
        return fastest(flow, hop)

    monkeypatch.setattr(stream, "fastest", careless)
    result = optimize(keyword_spotter(padding=SAME), "--stream", "1", "--verify")
    assert result.exit_code == 1 and "over a stream" in result.stderr


@needs_micro
def test_a_limit_on_ram_gives_up_state_for_time():
    original, figures = wide_and_padded(), []
    for share in (None, 0.8):
        limit = share and int(figures[0].ram_bytes * share)
        result = cr.optimize(model := copy(original), stream=1, target="tflm", max_ram=limit)
        assert not result.failures
        assert_streams_on_micro(original, model)
        figures.append(result.after)
    assert figures[1].ram_bytes <= limit
    assert figures[0].macs < figures[1].macs < result.before.macs
    assert any("computes the other rows again" in note for note in result.notes)


def test_samples_and_accuracy_are_those_of_windows():
    np.save("samples.npy", signed(64, 24, 1, 16))
    options = {"quantize": "int8", "calibrate": "samples.npy"}
    windowed, model = (keyword_spotter(is_int8=False) for _ in range(2))
    plain, result = cr.optimize(windowed, **options), cr.optimize(model, stream=1, **options)
    assert [[*q.lines()] for q in result.quality] == [[*q.lines()] for q in plain.quality] != []
    assert_streams(windowed, model, kernels=BUILTIN)


def computing_its_first_state():
    original = keyword_spotter()
    model = original.clone()
    build(model, fastest(flow_for(model, 1, []), 1))
    assert "CONV_2D" in [node.kind for node in model.graphs[1]]
    return original, copy(model)


@pytest.mark.parametrize("kernels", [BUILTIN, REFERENCE])
def test_an_initializer_that_computes_is_right_on_any_kernels(kernels):
    assert_streams(*computing_its_first_state(), kernels=kernels)


def test_state_that_is_computed_at_first_can_become_ports():
    original, model = computing_its_first_state()
    cr.optimize(model, state="io")
    assert len(model.graphs) == 1
    assert_streams(original, model, 30, BUILTIN)


def test_the_initializer_stays_only_where_kernels_disagree(monkeypatch):
    def initializer_kinds():
        cr.optimize(model := keyword_spotter(), stream=1)
        return {node.kind for node in model.graphs[1]}

    on_target = first_state.contents_on_target
    monkeypatch.setattr(
        first_state, "contents_on", lambda graph, *_, **__: on_target(graph, None, 60)
    )
    assert initializer_kinds() == {"VAR_HANDLE", "ASSIGN_VARIABLE"}
    monkeypatch.setattr(first_state, "contents_on_target", lambda *a: [~x for x in on_target(*a)])
    assert "CONV_2D" in initializer_kinds()


@needs_micro
def test_a_target_runs_the_initializer_ahead():
    original, model = computing_its_first_state()
    assert not cr.optimize(model.clone(), enable=["fold_initializers"]).rewrites_by_pass[
        "fold_initializers"
    ]
    assert cr.compile(model, "net.c").program.state
    assert "run_initializers_ahead" in [r.rule for r in cr.optimize(model, target="tflm").rewrites]
    assert {node.kind for node in model.graphs[1]} == {"VAR_HANDLE", "ASSIGN_VARIABLE"}
    assert_streams_on_micro(original, model)


@needs_micro
@needs_compiler
@pytest.mark.parametrize(("padding", "stride"), [(1, 1), (SAME, 2)])
def test_the_c_streams_from_its_state(padding, stride):
    original = keyword_spotter(padding=padding, stride=stride, frames=40)
    result = cr.compile(original, "net.c", stream=1, verify=True)
    assert result.verification.passed
    cr.optimize(model := copy(original), stream=1)
    hops, windows = hops_and_windows(original, model, 120)
    ((first, again),) = run_on_host([(result.program, [hops, hops[:5]])])
    assert_same_calls(Micro().outputs(original, windows), first)
    assert_same_calls(first[:5], again)
    if stride == 1:  # The state is read where it is, so no copy of it is in the arena.
        assert result.program.arena < result.program.state / 4


def test_a_configuration_file_can_ask_for_it(here):
    (here / "circle-rewrite.toml").write_text('stream = 2\ntime_axis = 1\nstate = "io"\n')
    assert optimize(keyword_spotter()).exit_code == 0
    model = cr.load("out.tflite")
    assert model.main.inputs[0].shape == (1, 2, 1, 16) and "VAR_HANDLE" not in kinds(model)


def test_a_real_keyword_spotter(corpus):
    original, model = (cr.load(corpus("mlperf_kws_dscnn")) for _ in range(2))
    result = cr.optimize(model, stream=2)
    assert result.before.macs > 2.1 * result.after.macs
    assert_streams(original, model, 500, BUILTIN)
