"""Offers the plans for a calibrated model: the cheapest first, and each one more precise."""

from collections.abc import Iterator, Sequence

from circle_rewrite.errors import ModelError
from circle_rewrite.evaluation.noise import PERFECT_DB, OutputQuality, compare
from circle_rewrite.ir import DType, Node
from circle_rewrite.quantization.calibration import Feed
from circle_rewrite.quantization.integers import CalibratedModel, Plan, Request
from circle_rewrite.quantization.precision import Need
from circle_rewrite.quantization.repair import promotions

_CLIPPING_WEIGHTS = (0.1, 0.5, 2.0, 8.0, 64.0, 4096.0)
REPAIRED = "its rounding spoils the outputs"


class Plans:
    def __init__(self, model: CalibratedModel, trials: Sequence[Feed], request: Request) -> None:
        """`trials` have a few of the choosing samples."""
        self._model, self._trials, self._request = model, trials, request
        self._wanted = [list(feed.outputs()) for feed in trials]

    def __iter__(self) -> Iterator[Plan]:
        plain = max((Plan(weight) for weight in _CLIPPING_WEIGHTS), key=self._score)
        yield plain
        nodes = list(self._model.precisions(plain).types)

        def noise_of(only: Sequence[Node], dtype: DType) -> float:
            needs = dict.fromkeys(only, Need(dtype)) if dtype is DType.INT16 else {}
            return sum(
                10 ** (-ratio / 10)
                for ratio in self._ratios(Plan(plain.clipping_weight, needs, only))
            )

        def can_take(node: Node, dtype: DType) -> bool:
            return not self._request.kernels.obstacle(node, dtype)

        for types in promotions(nodes, self._request.dtype, noise_of, can_take) if nodes else ():
            needs = {node: Need(dtype, REPAIRED) for node, dtype in types.items()}
            yield plain._replace(needs=needs)

    def leaves_a_layer(self, plan: Plan) -> bool:
        """As an integer one. In a model without layers, any operator counts."""
        before, after = (self._model.precisions(each).types for each in (Plan(), plan))
        return not after.keys().isdisjoint([node for node in before if node.op.macs] or before)

    def _score(self, plan: Plan) -> float:
        return sum(self._ratios(plan))

    def _ratios(self, plan: Plan) -> list[float]:
        """In dB, of each output or part of one."""
        outputs: list[OutputQuality] = []
        with self._model.converted(plan):
            for feed, wanted in zip(self._trials, self._wanted, strict=True):
                try:
                    outputs += compare(feed.graph.outputs, wanted, feed.outputs())
                except ModelError:  # A kernel rejects what it is given, which wider types may cure.
                    return [-PERFECT_DB] * len(feed.graph.outputs)
        return [piece.snr_db or 0 for output in outputs for piece in output.pieces()]
