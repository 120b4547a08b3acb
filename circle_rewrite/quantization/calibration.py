"""Runs a graph on samples, and lets observers see its inner tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from circle_rewrite.analysis.memory.sizes import elements
from circle_rewrite.errors import ModelError
from circle_rewrite.evaluation.running import batches, probe, results_of
from circle_rewrite.ir import Array, Graph, Model, Node, Value
from circle_rewrite.quantization.statistics import Observer
from circle_rewrite.runtime import LiteRT, RunError, Tensors

Key = TypeVar("Key")
Watcher = TypeVar("Watcher", bound=Observer)

_KEPT_ELEMENTS = 2e7
"""Of a loop's variables, over all samples. A long loop keeps only some of its rounds."""
_FEWEST_ROUNDS, _MOST_ROUNDS = 4, 64


@dataclass(frozen=True)
class Feed:
    """Samples for one graph of a model, which can be read again and again."""

    model: Model
    graph: Graph
    samples: Callable[[], Iterable[Sequence[Array]]]
    starts_afresh: bool
    """Whether a model with state forgets each sample before the next."""
    runtime: LiteRT
    advance: Callable[[int], None] = lambda count: None

    def observe(self, watched: Mapping[Key, tuple[Value, Watcher]]) -> dict[Key, Watcher]:
        """The observers, after each has seen its tensor in every sample. Keys may share one."""
        tensors = list(dict.fromkeys(value for value, _ in watched.values()))
        places = {value: position for position, value in enumerate(tensors)}
        audience = _Audience([(places[value], observer) for value, observer in watched.values()])
        if tensors:
            content = probe(self.model, self.graph, tensors)
            for runs in self._batches():
                with needing_a_run():
                    audience = self.runtime.fold(content, runs, audience)
                self.advance(sum(map(len, runs)))
        return dict(zip(watched, (observer for _, observer in audience.seats), strict=True))

    def outputs(self, tensors: Sequence[Value] | None = None) -> Iterator[list[Array]]:
        """Of the graph as it is now, on the builtin kernels."""
        content = probe(self.model, self.graph, self.graph.outputs if tensors is None else tensors)
        for runs in self._batches():
            with needing_a_run():
                yield from (list(each.values()) for each in results_of(self.runtime, content, runs))

    def with_callees(self) -> Iterator[Feed]:
        """This feed, and one for each loop body and branch that the samples reach."""
        yield self
        for call in self.graph:
            if call.op.control_flow and all(v.dtype.has_numpy for v in call.operands):
                arguments = self._rounds(call) if call.kind == "WHILE" else self._branches(call)
                for graph, calls in arguments.items():
                    if calls:
                        inner = Feed(self.model, graph, calls.copy, False, self.runtime)
                        yield from inner.with_callees()

    def _rounds(self, loop: Node) -> dict[Graph, list[list[Array]]]:
        """An interpreter shows only the main graph's tensors, so the loop is stepped from here."""
        graphs = loop.cond_subgraph, loop.body_subgraph
        condition, body = (probe(self.model, graph, graph.outputs) for graph in graphs)
        starts = list(self.outputs(loop.operands))
        size = sum(map(elements, loop.operands))
        most = min(max(_KEPT_ELEMENTS // (len(starts) * size + 1), _FEWEST_ROUNDS), _MOST_ROUNDS)
        with needing_a_run():
            return {loop.body_subgraph: self.runtime.rounds(condition, body, starts, int(most))}

    def _branches(self, call: Node) -> dict[Graph, list[list[Array]]]:
        taken: dict[Graph, list[list[Array]]] = {graph: [] for graph in call.subgraphs}
        for condition, *arguments in self.outputs(call.operands):
            taken[call.then_subgraph if condition.all() else call.else_subgraph].append(arguments)
        return taken

    def _batches(self) -> Iterator[list[list[Tensors]]]:
        calls = (dict(enumerate(sample)) for sample in self.samples())
        return batches(calls, self.model, self.graph, self.starts_afresh)


@contextmanager
def needing_a_run(device: str = "LiteRT") -> Iterator[None]:
    try:
        yield
    except RunError as error:
        raise ModelError(f"{device} cannot run it on the samples: {error}") from error


class _Audience:
    def __init__(self, seats: list[tuple[int, Any]]) -> None:
        self.seats = seats

    def add(self, outputs: Tensors) -> None:
        for position, observer in self.seats:
            observer.add(outputs[position])
