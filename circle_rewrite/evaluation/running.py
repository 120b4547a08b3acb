"""Runs a model on many samples, a batch at a time."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.util import find_spec
from itertools import islice
from typing import NamedTuple, TypeVar

from circle_rewrite.errors import UsageError
from circle_rewrite.evaluation.fitting import real_numbers
from circle_rewrite.evaluation.samples import Samples
from circle_rewrite.evaluation.state import keeps_state
from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import Array, Graph, Model, Value, hint
from circle_rewrite.ir.cloning import Cloner
from circle_rewrite.ops import mac_count
from circle_rewrite.passes.circle.conversion import convert
from circle_rewrite.runtime import Gpu, LiteRT, Micro, RunError, Runner, Runtime, Series, Tensors
from circle_rewrite.targets.target import GPU_RUNTIME, MICRO_RUNTIME, Target

Item = TypeVar("Item")

_BATCH_MACS, _BATCH_ELEMENTS, _LARGEST_BATCH = 2e9, 4e6, 500
"""Bounds on one trip to the interpreter's process, which has to end within the timeout."""
_STREAM_BATCH = 1024
"""State starts afresh on each trip, so two models have to make the same trips."""


class Device(NamedTuple):
    runtime: Runtime
    name: str


def device_for(target: Target | None, timeout: float, runner: str | None = None) -> Device:
    """The target's own runtime where it is installed, and else LiteRT."""
    if runner:
        return Device(Runner(timeout, command=runner), "the runner")
    if target and (target.runtime == MICRO_RUNTIME or target.compiler):
        if find_spec("tflite_micro"):
            return Device(Micro(timeout), "TFLite Micro")
        return Device(LiteRT(timeout, reference_kernels=True), "LiteRT's reference kernels")
    if target and target.runtime == GPU_RUNTIME and Gpu(timeout).is_available():
        return Device(Gpu(timeout), "the GPU accelerator")
    return Device(LiteRT(timeout), "LiteRT")


def probe(model: Model, graph: Graph, tensors: Sequence[Value]) -> bytes:
    """A .tflite model whose main graph is this one, and returns these tensors."""
    cloner = Cloner({})
    copy, twin = cloner.model(model), cloner.twins[graph]
    if graph is not model.main or list(tensors) != list(graph.outputs):
        copy.signatures, copy.metadata = [], []
        copy.set_graphs([twin, *(each for each in copy.graphs if each is not twin)])
        twin.set_interface(twin.inputs, map(cloner.value, tensors))
    convert(copy, "tflite")
    return to_bytes(copy)


def batches(
    calls: Iterable[Item], model: Model, graph: Graph, starts_afresh: bool
) -> Iterator[list[list[Item]]]:
    """For each trip to the interpreter's process, the runs of calls that share an interpreter."""
    macs = sum(map(mac_count, model.nodes()))
    elements = sum(math.prod(map(hint, v.shape or ())) for v in (*graph.inputs, *graph.outputs))
    size = int(min(_BATCH_MACS / (macs + 1), _BATCH_ELEMENTS / (elements + 1), _LARGEST_BATCH)) or 1
    is_stateful, remaining = any(map(keeps_state, model.nodes())), iter(calls)
    if is_stateful and not starts_afresh:
        size = _STREAM_BATCH
    while batch := list(islice(remaining, size)):
        yield [[call] for call in batch] if is_stateful and starts_afresh else [batch]


def results_of(runtime: Runtime, model: bytes, runs: list[list[Tensors]]) -> Iterator[Tensors]:
    for outcome in runtime.run(model, [Series(None, run) for run in runs]):
        if isinstance(outcome, str):
            raise RunError(outcome)
        yield from outcome


def outputs_of(
    model: Model, samples: Samples, runtime: Runtime, advance: Callable[[int], None] | None = None
) -> Iterator[list[Array]]:
    """As real numbers, in the order of the graph that the samples are for. Raises RunError."""
    graph = samples.entry.graph_in(model)
    inputs, outputs = (_counterparts(samples, model, side) for side in ("inputs", "outputs"))
    content = probe(model, graph, graph.outputs)
    positions = list(map(graph.inputs.index, inputs))
    calls = (dict(sorted(zip(positions, call, strict=True))) for call in samples.for_inputs(inputs))
    for runs in batches(calls, model, graph, samples.are_independent):
        for results in results_of(runtime, content, runs):
            yield [real_numbers(results[graph.outputs.index(v)], v) for v in outputs]
        if advance:
            advance(sum(map(len, runs)))


def _counterparts(samples: Samples, model: Model, side: str) -> list[Value]:
    """By their names in the signature, since converters shuffle them, and else by position."""
    graph = samples.entry.graph_in(model)
    own, other = getattr(samples.graph, side), list(getattr(graph, side))
    if len(own) != len(other):
        raise UsageError(f"the models have {len(own)} and {len(other)} {side}")
    names = {value: name for name, value in getattr(samples.entry, side).items()}
    for signature in (each for each in model.signatures if each.graph is graph):
        named = [getattr(signature, side).get(names.get(value)) for value in own]
        if set(named) == set(other):
            return named
    return other
