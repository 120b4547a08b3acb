"""Quantizes one graph to integers: calibrates it, tries the choices that are left, and converts."""

from bisect import bisect_left
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from circle_rewrite.analysis.channel_ranges import channel_count
from circle_rewrite.ir import DType, Node, Value
from circle_rewrite.ir.rollback import Snapshot
from circle_rewrite.ops import stored_constant
from circle_rewrite.quantization.calibration import Feed
from circle_rewrite.quantization.conversion import Conversion
from circle_rewrite.quantization.equalization import Ties, equalize
from circle_rewrite.quantization.precision import (
    FLOAT,
    IntegerKernels,
    Precisions,
    has_constant_weights,
)
from circle_rewrite.quantization.quality import (
    OutputQuality,
    Quality,
    compare,
    decibels,
    lowest_snr,
)
from circle_rewrite.quantization.ranges import own_noise
from circle_rewrite.quantization.scales import Scales
from circle_rewrite.quantization.statistics import Channels, Histogram, Observer, Windows
from circle_rewrite.quantization.weights import rounded
from circle_rewrite.rewrite import Rewriter, Session

_CAUTIONS = (0.1, 0.5, 2.0, 8.0, 64.0, 4096.0)
_WORST_LAYERS = 5


class Feeds(NamedTuple):
    calibration: Feed
    tuning: Feed
    """A few of the calibration's samples."""
    held_out: Feed


class Request(NamedTuple):
    dtype: DType
    kernels: IntegerKernels
    port_type: DType | None
    min_snr: float | None


class IntegerQuantizer:
    def __init__(self, rewriter: Rewriter, feeds: Feeds, request: Request) -> None:
        self._rewriter, self._feeds, self._request = rewriter, feeds, request
        self._model, self._graph = rewriter.session.model, rewriter.graph
        self._wanted = list(feeds.tuning.outputs(self._model, self._graph))
        self._float = self._model.clone()
        self._equalize()
        self._calibrate()

    def _equalize(self) -> None:
        ties = Ties(self._graph)
        watched = {value: (value, Channels(channel_count(value))) for value in ties.labels}
        seen = self._feeds.calibration.observe(self._model, watched)
        with self._rewriter.transaction("equalized channels", forced=True) as edit:
            equalize(edit, ties, seen)

    def _calibrate(self) -> None:
        graph = self._graph
        tensors = [*graph.inputs, *(value for node in graph for value in node.outputs)]
        layers = [node for node in graph if has_constant_weights(node)]
        watched: dict[Value | Node, tuple[Value, Observer]] = {
            v: (v, Histogram()) for v in tensors if v.dtype is FLOAT and not stored_constant(v)
        }
        watched |= {
            n: (n.x, Windows(n)) for n in layers if n.kind != "TRANSPOSE_CONV" and n.x in watched
        }
        seen: dict[Any, Any] = self._feeds.calibration.observe(self._model, watched)
        self._weights = {layer: rounded(layer, seen.pop(layer, None)) for layer in layers}
        self._seen: dict[Value, Histogram] = seen

    def quantize(self) -> Quality:
        wide = list(self._graph) * (self._request.dtype is DType.INT16)
        caution = max(_CAUTIONS, key=lambda each: self._score(each, wide))
        if (least := self._request.min_snr) is not None and not wide:
            wide = self._widened(caution, least)
        precisions = self._precisions(wide)
        losses = self._losses(precisions, caution)
        self._note(precisions, len(wide))
        self._convert(self._rewriter, caution, wide)
        worst = [(node.name, decibels(losses[node])) for node in list(losses)[:_WORST_LAYERS]]
        return Quality(sum(1 for _ in self._feeds.held_out.samples()), self._held_out(), worst)

    def _precisions(self, wide: Collection[Node]) -> Precisions:
        request = self._request
        return Precisions(
            self._graph, self._seen, request.kernels, set(wide), not request.port_type
        )

    def _convert(self, rewriter: Rewriter, caution: float, wide: Collection[Node]) -> None:
        types = self._precisions(wide).types
        scales = Scales(types, self._seen, caution)
        edit = rewriter.transaction("integer operators", forced=True)
        Conversion(edit, types, scales, self._weights, self._request.port_type).stage()
        edit.commit()

    @contextmanager
    def _trial(self, caution: float, wide: Collection[Node]) -> Iterator[None]:
        snapshot = Snapshot(self._model)
        self._convert(Rewriter(Session(self._model), self._graph, 0), caution, wide)
        yield
        snapshot.restore()

    def _score(self, caution: float, wide: Collection[Node]) -> float:
        with self._trial(caution, wide):
            got = self._feeds.tuning.outputs(self._model, self._graph)
            outputs = compare(self._graph.outputs, self._wanted, got)
        return sum(each.snr_db or 0 for each in outputs)

    def _held_out(self) -> list[OutputQuality]:
        feed, twin = self._feeds.held_out, self._float.graphs[self._rewriter.number]
        wanted, got = feed.outputs(self._float, twin), feed.outputs(self._model, self._graph)
        return compare(self._graph.outputs, wanted, got)

    def _losses(self, precisions: Precisions, caution: float) -> dict[Node, float]:
        """The nodes that round, the noisiest first."""
        scales, losses = Scales(precisions.types, self._seen, caution), {}
        for node, dtype in precisions.types.items():
            if node.output in self._seen and not node.op.moves_data:
                scale = scales.of(node.output, dtype).quantization
                assert scale
                losses[node] = own_noise(self._seen[node.output], scale, dtype)
        return dict(sorted(losses.items(), key=lambda item: -item[1]))

    def _widened(self, caution: float, least: float) -> list[Node]:
        """The fewest of the noisiest layers, with those that read them, that meet the budget."""
        ranked = list(self._losses(self._precisions(()), caution))

        def first(count: int) -> list[Node]:
            return list(
                dict.fromkeys(n for node in ranked[:count] for n in (node, *_readers(node)))
            )

        def holds(count: int) -> bool:
            with self._trial(caution, first(count)):
                return lowest_snr(self._held_out()) >= least

        return [] if holds(0) else first(bisect_left(range(len(ranked)), True, 1, key=holds))

    def _note(self, precisions: Precisions, asked: int) -> None:
        session, types = self._rewriter.session, precisions.types
        for node, reason in precisions.reasons.items():
            session.note(f"{node} stays float: {reason}")
        if self._request.dtype is DType.INT16:
            for node in (node for node, dtype in types.items() if dtype is DType.INT8):
                session.note(
                    f"{node} has 8 bits: {self._request.kernels.obstacle(node, DType.INT16)}"
                )
        elif asked:
            count = sum(dtype is DType.INT16 for dtype in types.values())
            session.note(f"{count} of {len(types)} operators have 16 bits, to meet min_snr")


def _readers(node: Node) -> Iterator[Node]:
    """Through the operators that only pass its numbers on."""
    pending, met = [node], {node}
    for current in pending:
        for user in (u for value in current.outputs for u in value.users if u not in met):
            met.add(user)
            pending += [user] * user.op.shares_scale
            yield user
