"""Random networks stream exactly. `python -m tests.streaming.test_random FIRST COUNT` runs more."""

import sys
from importlib.util import find_spec

import numpy as np
import pytest

import circle_rewrite as cr
from circle_rewrite.runtime import Micro
from circle_rewrite.streaming.building import build
from circle_rewrite.streaming.time_axis import flow_for
from circle_rewrite.streaming.tradeoffs import fastest, leaner_than
from tests.random_graphs.generator import random_model
from tests.streaming.networks import random_network
from tests.streaming.oracle import assert_same_calls, assert_streams, hops_and_windows
from tests.support.graphs import copy, kinds

HOPS = 110


def check_every_schedule(seed):
    """Nothing else rewrites the graph, and the initializer computes the first state."""
    original, axis, hop = random_network(seed)

    def schedules(model):
        first = fastest(flow_for(model, hop, [str(axis)]), hop)
        return [first, *leaner_than(first)]

    for number in range(len(schedules(original))):
        model = original.clone()
        build(model, schedules(model)[number])
        assert_streams(original, model, HOPS)


def check_whole_pipeline(seed):
    original, axis, hop = random_network(seed)
    model, state = copy(original), "io" if seed % 3 == 0 else None
    cr.optimize(model, stream=hop, time_axis=axis, state=state, exact=True, target="tflm")
    if state:
        assert_streams(original, model, HOPS // 2, tolerance=1e-5)
    else:
        hops, windows = hops_and_windows(original, model, HOPS)
        expected = Micro().outputs(original, windows)
        assert_same_calls(expected, Micro().outputs(model, hops), tolerance=1e-5)


def check_any_graph(seed):
    """Graphs of all operators, slid along any axis. Returns whether some rows were saved."""
    original, random = random_model(seed), np.random.default_rng(seed)
    cr.optimize(original, passes=["fix_dynamic_shapes"])
    source = original.main.inputs[0]
    axes = [axis for axis, size in enumerate(source.shape) if size > 2]
    # LiteRT's reference kernel for REDUCE_MAX reads memory that nothing has set.
    if not axes or source.is_output or "REDUCE_MAX" in kinds(original):
        return False
    model, axis = copy(original), f"{source.name}={random.choice(axes)}"
    cr.optimize(model, passes=[], stream=int(random.choice([1, 1, 2])), time_axis=axis)
    assert_streams(original, copy(model), 24, tolerance=1e-5)
    reads = (node.output for node in model.main if node.kind == "READ_VARIABLE")
    return any(source.name not in {v.name for v in each.users[0].operands} for each in reads)


def test_any_graph_gives_the_results_of_the_latest_window():
    assert sum(map(check_any_graph, range(30))) >= 5


@pytest.mark.parametrize("seed", range(40))
def test_every_schedule_gives_the_bits_of_the_latest_window(seed):
    check_every_schedule(seed)


@pytest.mark.skipif(not find_spec("tflite_micro"), reason="needs tflite-micro")
@pytest.mark.parametrize("seed", range(100, 110))
def test_the_result_streams_on_tflite_micro(seed):
    check_whole_pipeline(seed)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:3])
    for seed in range(first, first + count):
        for check in (check_every_schedule, check_whole_pipeline, check_any_graph):
            try:
                check(seed)
            except Exception as error:
                print(seed, check.__name__, f"{error!r:.300}", flush=True)
