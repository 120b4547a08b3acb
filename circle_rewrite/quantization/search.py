"""Offers the plans for a calibrated model: the cheapest first, and each one more precise."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from circle_rewrite.errors import ModelError
from circle_rewrite.evaluation.noise import PERFECT_DB, OutputQuality, compare
from circle_rewrite.ir import Array, DType, Node
from circle_rewrite.ops import mac_count
from circle_rewrite.quantization.calibration import Feed
from circle_rewrite.quantization.integers import CalibratedModel, Plan, Request
from circle_rewrite.quantization.precision import Need
from circle_rewrite.quantization.repair import promotions

_CLIPPING_WEIGHTS = (0.5, 2.0, 8.0, 64.0)
_GROUPS, _GROUP_MACS = (12, 48), 4e9
"""The more arithmetic a model takes, the more coarsely its faults are located."""
REPAIRED = "its rounding spoils the outputs"


class _Trial:
    """A few samples, and the float model's outputs for them once those are needed."""

    def __init__(self, feeds: Sequence[Feed], model: CalibratedModel) -> None:
        self._feeds, self._model = feeds, model

    @cached_property
    def _wanted(self) -> list[list[list[Array]]]:
        return [list(feed.outputs()) for feed in self._feeds]

    def ratios(self, plan: Plan) -> list[float]:
        """In dB, of each output or part of one."""
        outputs: list[OutputQuality] = []
        pairs = list(zip(self._feeds, self._wanted, strict=True))
        with self._model.converted(plan):
            for feed, wanted in pairs:
                try:
                    outputs += compare(feed.graph.outputs, wanted, feed.outputs())
                except ModelError:  # A kernel rejects what it is given, which wider types may cure.
                    return [-PERFECT_DB] * len(feed.graph.outputs)
        return [piece.snr_db or 0 for output in outputs for piece in output.pieces()]


class Plans:
    def __init__(
        self,
        model: CalibratedModel,
        weighing: Sequence[Feed],
        choosing: Sequence[Feed],
        request: Request,
    ) -> None:
        """The clipping weight is chosen on `weighing`, and faults are located on `choosing`."""
        self._model, self._request = model, request
        self._weighing, self._choosing = _Trial(weighing, model), _Trial(choosing, model)

    def __iter__(self) -> Iterator[Plan]:
        plain = max(map(Plan, _CLIPPING_WEIGHTS), key=lambda plan: sum(self._weighing.ratios(plan)))
        yield plain
        nodes = list(self._model.precisions(plain).types)

        def noise_of(only: Sequence[Node], dtype: DType) -> float:
            needs = dict.fromkeys(only, Need(dtype)) if dtype is DType.INT16 else {}
            return sum(
                10 ** (-ratio / 10)
                for ratio in self._choosing.ratios(Plan(plain.clipping_weight, needs, only))
            )

        def can_take(node: Node, dtype: DType) -> bool:
            return not self._request.kernels.obstacle(node, dtype)

        if not nodes:
            return
        groups = int(np.clip(_GROUP_MACS / (sum(map(mac_count, nodes)) + 1), *_GROUPS))
        for types in promotions(nodes, self._request.dtype, noise_of, can_take, groups):
            needs = {node: Need(dtype, REPAIRED) for node, dtype in types.items()}
            yield plain._replace(needs=needs)

    def leaves_a_layer(self, plan: Plan) -> bool:
        """As an integer one. In a model without layers, any operator counts."""
        before, after = (self._model.precisions(each).types for each in (Plan(), plan))
        return not after.keys().isdisjoint([node for node in before if node.op.macs] or before)
