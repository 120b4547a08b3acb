"""The reference for a model whose fixed batch was changed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from circle_rewrite.runtime import Outcome, Runtime, Series, Tensors
from circle_rewrite.runtime.base import PLAIN, How


@dataclass(frozen=True, kw_only=True)
class InParts(Runtime):
    """Runs a batch of `new` on a model for batches of `old`, each part with its own state."""

    runtime: Runtime
    old: int
    new: int
    input_axes: list[int | None]
    """Where each input holds the examples. None if it is the same for all of them."""
    output_axes: list[int | None]

    def run(self, model: str | bytes, series: Sequence[Series], how: How = PLAIN) -> list[Outcome]:
        starts = range(0, self.new, self.old)
        parts = [
            Series(None, [self._part(call, start) for call in each.calls])
            for each in series
            for start in starts
        ]
        outcomes = iter(self.runtime.run(model, parts, how))
        joined: list[Outcome] = []
        for _ in series:
            own: list[Any] = [next(outcomes) for _ in starts]
            failure = next((outcome for outcome in own if isinstance(outcome, str)), None)
            joined.append(failure or [self._joined(calls) for calls in zip(*own, strict=True)])
        return joined

    def _part(self, call: Tensors, start: int) -> Tensors:
        """The last part is filled up with the first examples again."""
        rows = range(start, start + self.old)
        return {
            i: array if self.input_axes[i] is None else array.take(rows, 0, mode="wrap")
            for i, array in call.items()
        }

    def _joined(self, calls: Sequence[Tensors]) -> Tensors:
        joined = dict(calls[0])
        for i, axis in enumerate(self.output_axes):
            if axis is not None:
                whole = np.concatenate([call[i] for call in calls], axis)
                count = joined[i].shape[axis] // self.old * self.new
                joined[i] = whole.take(range(count), axis)
        return joined
