"""Random networks stream exactly. `python -m tests.streaming.test_random FIRST COUNT` runs more."""

import sys
from importlib.util import find_spec

import pytest

import circle_rewrite as cr
from circle_rewrite.runtime import Micro
from circle_rewrite.streaming.building import build
from circle_rewrite.streaming.time_axis import flow_for
from circle_rewrite.streaming.tradeoffs import fastest, leaner_than
from tests.streaming.networks import random_network
from tests.streaming.oracle import assert_same_calls, assert_streams, hops_and_windows
from tests.support.graphs import copy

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


@pytest.mark.parametrize("seed", range(60))
def test_every_schedule_gives_the_bits_of_the_latest_window(seed):
    check_every_schedule(seed)


@pytest.mark.skipif(not find_spec("tflite_micro"), reason="needs tflite-micro")
@pytest.mark.parametrize("seed", range(100, 115))
def test_the_result_streams_on_tflite_micro(seed):
    check_whole_pipeline(seed)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:3])
    for seed in range(first, first + count):
        for check in (check_every_schedule, check_whole_pipeline):
            try:
                check(seed)
            except Exception as error:
                print(seed, check.__name__, f"{error!r:.300}", flush=True)
