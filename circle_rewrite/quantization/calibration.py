"""Runs a graph on samples, and lets observers see its inner tensors."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, TypeVar

from circle_rewrite.errors import ModelError
from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import Array, Graph, Model, Value
from circle_rewrite.ir.cloning import Cloner
from circle_rewrite.passes.circle.conversion import convert
from circle_rewrite.quantization.statistics import Observer
from circle_rewrite.runtime import LiteRT, RunError, Tensors

Key = TypeVar("Key")
Watcher = TypeVar("Watcher", bound=Observer)

_BATCH = 8
"""Samples for each trip to the interpreter's process."""
_STATEFUL_BATCH = 256
"""State starts afresh on each trip."""


class Feed:
    """Samples for one graph, which can be read again and again."""

    def __init__(
        self,
        graph: Graph,
        samples: Callable[[], Iterable[Tensors]],
        runtime: LiteRT,
        advance: Callable[[int], None] = lambda count: None,
    ) -> None:
        self.graph, self.samples, self._runtime, self._advance = graph, samples, runtime, advance

    def observe(
        self, model: Model, watched: Mapping[Key, tuple[Value, Watcher]]
    ) -> dict[Key, Watcher]:
        """The observers, after each has seen its tensor in every sample."""
        tensors = list(dict.fromkeys(value for value, _ in watched.values()))
        places = {value: position for position, value in enumerate(tensors)}
        audience = _Audience([(places[value], observer) for value, observer in watched.values()])
        probe = _probe(model, self.graph, tensors)
        for batch in self._batches(model) if tensors else ():
            with _needing_a_run():
                audience = self._runtime.fold(probe, batch, audience)
            self._advance(len(batch))
        return dict(zip(watched, (observer for _, observer in audience.seats), strict=True))

    def outputs(self, model: Model, graph: Graph) -> Iterator[list[Array]]:
        """Of this model's twin of the graph, on the builtin kernels."""
        probe = _probe(model, graph, graph.outputs)
        for batch in self._batches(model):
            with _needing_a_run():
                yield from self._runtime.outputs(probe, [list(call.values()) for call in batch])

    def _batches(self, model: Model) -> Iterator[list[Tensors]]:
        has_state = any(node.has_effects and not node.subgraphs for node in model.nodes())
        samples = iter(self.samples())
        while batch := list(islice(samples, _STATEFUL_BATCH if has_state else _BATCH)):
            yield batch


@contextmanager
def _needing_a_run() -> Iterator[None]:
    try:
        yield
    except RunError as error:
        raise ModelError(f"LiteRT cannot run it on the samples: {error}") from error


class _Audience:
    def __init__(self, seats: list[tuple[int, Any]]) -> None:
        self.seats = seats

    def add(self, outputs: Tensors) -> None:
        for position, observer in self.seats:
            observer.add(outputs[position])


def _probe(model: Model, graph: Graph, tensors: Sequence[Value]) -> bytes:
    """A model whose main graph is this one, and returns these tensors."""
    cloner = Cloner({})
    probe, twin = cloner.model(model), cloner.twins[graph]
    probe.signatures, probe.metadata = [], []
    probe.set_graphs([twin, *(each for each in probe.graphs if each is not twin)])
    twin.set_interface(twin.inputs, map(cloner.value, tensors))
    convert(probe, "tflite")
    return to_bytes(probe)
