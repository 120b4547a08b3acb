"""Calibrates a model once, and then converts it to integers with any choice of precisions."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from circle_rewrite.analysis.channel_ranges import channel_count
from circle_rewrite.analysis.memory.sizes import elements
from circle_rewrite.analysis.ranges import value_range
from circle_rewrite.evaluation.noise import decibels
from circle_rewrite.ir import DType, Graph, Node, Quantization, Value
from circle_rewrite.ir.rollback import Snapshot
from circle_rewrite.ops import stored_constant
from circle_rewrite.quantization.calibration import Feed
from circle_rewrite.quantization.conversion import Conversion, Recipe
from circle_rewrite.quantization.equalization import Ties, equalize
from circle_rewrite.quantization.features import normalize_features
from circle_rewrite.quantization.loops import accumulating_nodes, carried_integers
from circle_rewrite.quantization.lstm import FUSED_LSTM, lstm_windows, output_scale, rounded_gates
from circle_rewrite.quantization.poles import around_poles
from circle_rewrite.quantization.precision import (
    FLOAT,
    IntegerKernels,
    Need,
    Precisions,
    has_constant_weights,
)
from circle_rewrite.quantization.ranges import Response, own_noise, softmax_response
from circle_rewrite.quantization.scales import Scales, Stored
from circle_rewrite.quantization.statistics import Channels, Histogram, Observer, RowPeaks, Windows
from circle_rewrite.quantization.weights import Rounded, Weights, sharing_weights
from circle_rewrite.rewrite import Rewriter, Session

_WORST_LAYERS = 5
_SMALL_TENSOR = 4096
_FLAT_SOFTMAX = 1 / 64
"""A row with no larger probability has few of the 256 steps. Below 1/512, int8 kernels overflow."""


class Request(NamedTuple):
    dtype: DType
    kernels: IntegerKernels
    port_type: DType | None
    pinned: Mapping[Stored, Quantization]
    """The scales that inputs have to take."""
    misread: Callable[[Node], str | None]
    is_kept_float: Callable[[Node], bool]


class Plan(NamedTuple):
    """What is left to choose after calibration."""

    clipping_weight: float = 8
    needs: Mapping[Node, Need] = {}
    only: Sequence[Node] | None = None
    """For a trial: all other operators stay float, and so does the interface."""


class CalibratedModel:
    """The session's float model, with what its samples showed. Equalization changes it in place."""

    def __init__(self, session: Session, feeds: Sequence[Feed], request: Request) -> None:
        self._model, self._request = session.model, request
        self._entries = [feed.graph for feed in feeds]
        self._seen: dict[Value, Histogram] = {}
        self._weights: dict[Node, Weights] = {}
        self._gates: dict[Node, dict[int, Rounded]] = {}
        self._given = dict(request.pinned)
        self._responses: dict[Node, Response] = {}
        self._needs: dict[Node, Need] = {}
        self.graphs: list[Graph] = []
        self.poles: list[Node] = []
        """Those that keep other operators float."""
        rewriters = {rewriter.graph: rewriter for rewriter in session.rewriters()}
        for outer in feeds:
            if not request.port_type or request.port_type is DType.INT16:
                self._keep_float(normalize_features(rewriters[outer.graph], outer))
            for feed in list(outer.with_callees()):
                if feed.graph in rewriters and feed.graph not in self.graphs:
                    self.graphs.append(feed.graph)
                    _equalize(rewriters[feed.graph], feed)
                    self._calibrate(feed)
        for node in accumulating_nodes(self._model):
            self._needs.setdefault(node, Need(DType.INT16))
        for graph in self.graphs:
            poles = around_poles(graph, self._seen, request.dtype)
            self._keep_float(poles.reasons)
            self.poles += poles.causes
            self._keep_float(
                dict.fromkeys(filter(request.is_kept_float, graph), "keep_float names it")
            )

    def _keep_float(self, reasons: Mapping[Node, str]) -> None:
        self._needs |= {node: Need(FLOAT, reason) for node, reason in reasons.items()}

    def _calibrate(self, feed: Feed) -> None:
        graph, kernels = feed.graph, self._request.kernels
        tensors = [*graph.inputs, *(value for node in graph for value in node.outputs)]
        tensors = [v for v in tensors if v.dtype is FLOAT and not stored_constant(v)]
        watched: dict[Any, tuple[Value, Observer]] = {v: (v, _histogram(v)) for v in tensors}
        groups = sharing_weights(filter(has_constant_weights, graph))
        for group in (group for group in groups if group[0].kind != "TRANSPOSE_CONV"):
            windows = Windows(group[0])
            watched |= {layer: (layer.x, windows) for layer in group if layer.x in watched}
        lstms = [n for n in graph if n.kind == FUSED_LSTM and not kernels.obstacle(n, DType.INT8)]
        watched |= {(n, side): each for n in lstms for side, each in enumerate(lstm_windows(n))}
        softmaxes = [node for node in graph if node.kind == "SOFTMAX" and node.output in watched]
        watched |= {(n, v): (v, RowPeaks()) for n in softmaxes for v in (n.x, n.output)}

        seen: dict[Any, Any] = feed.observe(watched)
        self._seen |= {value: seen[value] for value in tensors}
        for group in groups:
            met = next((seen[layer] for layer in group if layer in seen), None)
            self._weights |= dict.fromkeys(group, Weights(group[0], met))
        for lstm in lstms:
            self._gates[lstm] = rounded_gates(lstm, seen[lstm, 0], seen[lstm, 1])
            self._given[lstm.output, DType.INT8] = output_scale(seen[lstm.output])
        for softmax in softmaxes:
            self._consider_softmax(softmax, seen[softmax, softmax.x], seen[softmax, softmax.output])

    def _consider_softmax(self, softmax: Node, logits: RowPeaks, results: RowPeaks) -> None:
        if softmax.beta > 0:
            self._responses[softmax] = softmax_response(softmax, logits)
        if results.lowest < _FLAT_SOFTMAX:
            dtype = FLOAT if self._request.kernels.obstacle(softmax, DType.INT16) else DType.INT16
            self._needs[softmax] = Need(dtype, "its rows are too long and flat for 8 bits")

    def precisions(self, plan: Plan) -> Precisions:
        request, needs = self._request, {**self._needs, **plan.needs}
        nodes = (
            (node for graph in self.graphs for node in graph) if plan.only is None else plan.only
        )
        found = Precisions(nodes, self._seen, request.kernels, request.dtype, needs)
        if plan.only is None:
            for graph in [] if request.port_type else self._entries:
                found.join_in_float(graph)
            found.drop_idle_islands(self._entries)
        return found

    def _recipe(self, plan: Plan) -> Recipe:
        types = self.precisions(plan).types
        carried = list(carried_integers(self._model, types))
        scales = Scales(
            types, carried, self._seen, self._given, self._responses, plan.clipping_weight
        )
        return Recipe(types, scales, carried, self._weights, self._gates, self._request.misread)

    @contextmanager
    def converted(self, plan: Plan, session: Session | None = None) -> Iterator[None]:
        """Within the block the model has integers, and the session has the trace."""
        snapshot, recipe = Snapshot(self._model), self._recipe(plan)
        conditions = [variable.loop.cond_subgraph for variable in recipe.carried]
        edits = []
        for rewriter in (session or Session(self._model)).rewriters():
            if rewriter.graph in (*self.graphs, *conditions):
                has_ports = rewriter.graph in self._entries and plan.only is None
                edits.append(rewriter.transaction("integer operators", forced=True))
                Conversion(
                    edits[-1], recipe, self._request.port_type if has_ports else None
                ).stage()
        try:
            for edit in edits:  # Only now, as a loop's scales depend on several graphs.
                edit.commit()
            yield
        finally:
            snapshot.restore()

    def worst_layers(self, plan: Plan) -> list[tuple[str, float]]:
        """By name, with the ratio in dB that storing their own results leaves."""
        recipe, losses = self._recipe(plan), {}
        for node, dtype in recipe.types.items():
            if node.output in self._seen and not node.op.moves_data:
                scale = recipe.scales.of(node.output, dtype).quantization
                assert scale
                softmax = next(iter(node.output.users), None)
                response = self._responses.get(softmax) if softmax else None
                noise = own_noise(self._seen[node.output], scale, dtype, response or np.asarray)
                losses[node.name] = decibels(noise)
        return sorted(losses.items(), key=lambda item: item[1])[:_WORST_LAYERS]


def _histogram(value: Value) -> Histogram:
    """The tails of a large tensor hold too few of its numbers to matter."""
    is_small = elements(value) <= _SMALL_TENSOR
    return Histogram(is_small * channel_count(value) or 1, value_range(value))


def _equalize(rewriter: Rewriter, feed: Feed) -> None:
    ties = Ties(rewriter.graph)
    seen = feed.observe({value: (value, Channels(channel_count(value))) for value in ties.labels})
    with rewriter.transaction("equalized channels", forced=True) as edit:
        equalize(edit, ties, seen)
