"""The reference for another batch: the original, run on each part of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import ne
from typing import Any

import numpy as np

from circle_rewrite.ir import Array, Shape
from circle_rewrite.runtime import Outcome, Runtime, Series, Tensors
from circle_rewrite.runtime.base import PLAIN, How


@dataclass(frozen=True, kw_only=True)
class InParts(Runtime):
    """Runs any batch on a model for batches of `size`, each part with its own state."""

    runtime: Runtime
    size: int
    batched: list[int]
    """The inputs that hold examples. The others are the same for all parts."""
    results: list[Shape | None]
    """The shape of each output for the whole batch. The axis that has grown holds the examples."""

    def run(self, model: str | bytes, series: Sequence[Series], how: How = PLAIN) -> list[Outcome]:
        counts = [len(each.calls[0][self.batched[0]]) for each in series]
        parts = [
            Series(None, [self._part(call, start) for call in each.calls])
            for each, count in zip(series, counts, strict=True)
            for start in range(0, count, self.size)
        ]
        outcomes = iter(self.runtime.run(model, parts, how))
        joined: list[Outcome] = []
        for count in counts:
            own: list[Any] = [next(outcomes) for _ in range(0, count, self.size)]
            failure = next((outcome for outcome in own if isinstance(outcome, str)), None)
            joined.append(failure or [self._joined(each, count) for each in zip(*own, strict=True)])
        return joined

    def _part(self, call: Tensors, start: int) -> Tensors:
        """The last part is filled up with the first examples again."""
        rows = range(start, start + self.size)
        return call | {i: call[i].take(rows, 0, mode="wrap") for i in self.batched}

    def _joined(self, calls: Sequence[Tensors], count: int) -> Tensors:
        return calls[0] | {
            i: self._whole([call[i] for call in calls], shape or (), count)
            for i, shape in enumerate(self.results)
        }

    def _whole(self, parts: list[Array], shape: Shape, count: int) -> Array:
        first = parts[0]
        grown = [i for i, sizes in enumerate(zip(shape, first.shape, strict=False)) if ne(*sizes)]
        fixed = [axis for axis in grown if isinstance(shape[axis], int)]
        if any(part.shape != first.shape for part in parts) or not grown:
            # One result for the whole batch is only right if every part gives it.
            is_shared = all(part.tobytes() == first.tobytes() for part in parts)
            return first if is_shared else np.concatenate([part.ravel() for part in parts])
        axis = (fixed or grown)[0]
        length = first.shape[axis] * count // self.size
        return np.concatenate(parts, axis).take(range(length), axis)
