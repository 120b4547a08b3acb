"""Feeds a long stream to a streamed model, and its windows to the model that it came from.

The windows are cut from the signal with NumPy. All that is known of the streaming is the shapes of
the two models' inputs.
"""

import math
from collections.abc import Sequence
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np

from circle_rewrite.analysis.memory.sizes import sizes
from circle_rewrite.evaluation.state import keeps_state
from circle_rewrite.ir import Array, Model, Value
from circle_rewrite.ops import mac_count
from circle_rewrite.runtime import InterpreterDied, LiteRT, RunError, Tensors
from circle_rewrite.verification.comparison import difference, varies
from circle_rewrite.verification.inputs import (
    DATA_STYLES,
    GENTLER_STYLES,
    SIGNED_STYLES,
    draw,
    main_entry,
)
from circle_rewrite.verification.on_target import Device
from circle_rewrite.verification.subject import Subject
from circle_rewrite.verification.verdict import Verification, closeness

_STYLES = (*SIGNED_STYLES, DATA_STYLES[-1], *GENTLER_STYLES[1:3])
_HOPS, _FEWEST_CALLS = 500, 12
_MACS = 300_000_000
"""What each side may take, beyond the fewest calls. Reference kernels need seconds for it."""
_OPTIMIZED_SPEEDUP = 20
_FED_BACK = 60
"""Calls beyond one window where the state is fed back. Each of them loads the model afresh."""


class Stream:
    """A signal for each input, after a window of zeros. Other inputs get new numbers each hop."""

    def __init__(self, windowed: Model, streamed: Model, samples: Sequence[Tensors] = ()) -> None:
        self._ports = [
            _Port.of(window, hop)
            for window, hop in zip(windowed.main.inputs, streamed.main.inputs, strict=False)
        ]
        self.hops_per_window = max((math.ceil(p.window / p.hop) for p in self._ports), default=1)
        self.hops = max(_affordable(streamed), 2 * self.hops_per_window)
        entry = main_entry(windowed)
        count = max((math.ceil(self.hops * p.hop / p.window) for p in self._ports), default=0)
        styles = enumerate(islice(cycle(_STYLES), count))
        drawn = [draw(entry, style, seed, count=1).calls[0] for seed, style in styles]
        pieces = [*samples[: count // 2 + 1], *drawn]
        self._signals = [
            np.concatenate([port.zeros, *(np.atleast_1d(each[i]) for each in pieces)], port.axis)
            for i, port in enumerate(self._ports)
        ]

    def frames(self, hop: int) -> Tensors:
        return self._latest(hop, [port.hop for port in self._ports])

    def window(self, hop: int) -> Tensors:
        return self._latest(hop, [port.window for port in self._ports])

    def _latest(self, hop: int, counts: Sequence[int]) -> Tensors:
        found = {}
        for i, (port, count) in enumerate(zip(self._ports, counts, strict=True)):
            stop = port.window + (hop + 1) * port.hop
            rows = self._signals[i].take(range(stop - count, stop), port.axis)
            found[i] = rows.reshape(()) if port.is_scalar else rows
        return found


class _Port(NamedTuple):
    axis: int
    window: int
    hop: int
    zeros: Array
    is_scalar: bool

    @staticmethod
    def of(window: Value, hop: Value) -> "_Port":
        old, new = sizes(window) or (1,), sizes(hop) or (1,)
        axis = next((i for i, size in enumerate(old) if size != new[i]), 0)
        zeros = np.full(old, window.zero_point, window.dtype.numpy)
        return _Port(axis, old[axis], new[axis], zeros, not sizes(window))


def _affordable(model: Model, is_fast: bool = False) -> int:
    macs = sum(map(mac_count, model.nodes())) // (_OPTIMIZED_SPEEDUP if is_fast else 1)
    return min(max(_MACS // max(macs, 1), _FEWEST_CALLS), _HOPS)


def verify_stream(
    windowed: Subject,
    streamed: Subject,
    device: Device,
    tolerance: float | None = None,
    samples: Sequence[Tensors] = (),
) -> Verification:
    """Integers have to be equal. Raises nothing: a model that does not run is a verdict."""
    stream = Stream(windowed.model, streamed.model, samples)
    states = len(streamed.model.main.inputs) - len(windowed.model.main.inputs)
    hops = stream.hops
    if states:
        hops = min(hops, _FED_BACK + min(stream.hops_per_window, _HOPS))
    is_fast = isinstance(device.runtime, LiteRT) and not device.runtime.reference_kernels
    compared: Sequence[int] = range(min(hops, _affordable(windowed.model, is_fast)))
    if any(map(keeps_state, windowed.model.nodes())):
        hops = len(compared)
    elif len(compared) < hops:  # The early hops are the closer ones: they show the first state.
        places = np.linspace(0, 1, len(compared)) ** 2 * (hops - len(compared))
        compared = (places.round().astype(int) + compared).tolist()
    try:
        expected = windowed.outputs([stream.window(hop) for hop in compared])
    except RunError as error:
        message = f"{device.name} does not run the original: {error!s:.300}"
        return Verification("unverified", message)
    try:
        calls = [stream.frames(hop) for hop in range(hops)]
        found = _fed_back(streamed, calls, states) if states else streamed.outputs(calls)
    except RunError as error:
        message = f"{device.name} does not run the stream: {error!s:.300}"
        return Verification("failed", message, interpreter_died=isinstance(error, InterpreterDied))

    worst, actual = 0.0, [found[hop] for hop in compared]
    outputs = dict(enumerate(windowed.model.main.outputs))
    for key, value in outputs.items():
        gap = difference(key, [expected], [actual])
        if not gap.within(tolerance if value.dtype.is_float else None):
            message = f"over a stream on {device.name}, output {value.name!r} {gap.detail}"
            return Verification("failed", message, gap.error, ran_on=(device.name,))
        worst = max(worst, gap.error)
    if not any(varies(key, [expected]) for key in outputs):
        message = "the stream runs, but no output ever varies: give samples with --verify-data"
        return Verification("unverified", message, worst, ran_on=(device.name,))
    which = "" if len(compared) == hops else f"{len(compared)} of "
    near = f"results are {closeness(worst)} those"
    message = f"at {which}{hops:,} hops in a row, {near} of the latest window"
    if stream.hops_per_window == 1:
        message = f"over {hops} calls, {near} with the state inside"
    return Verification("passed", message, worst, ran_on=(device.name,))


def _fed_back(subject: Subject, calls: list[Tensors], states: int) -> list[Tensors]:
    """Each call gets a fresh interpreter, so state that stayed inside would show."""
    graph, found = subject.model.main, []
    state = [np.zeros(sizes(value), value.dtype.numpy) for value in graph.inputs[-states:]]
    for call in calls:
        found += subject.outputs([call | dict(enumerate(state, len(call)))])
        state = list(found[-1].values())[-states:]
    return found
