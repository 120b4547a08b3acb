"""The reference for another batch: the original, run on each part of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import ne

import numpy as np

from circle_rewrite.ir import Array, Shape
from circle_rewrite.runtime import Outcome, Runtime, Series, Tensors
from circle_rewrite.runtime.base import PLAIN, RunOptions


@dataclass(frozen=True, kw_only=True)
class InParts(Runtime):
    """Runs any batch on a model for batches of `size`, each part with its own state."""

    runtime: Runtime
    size: int
    batched: list[int]
    """The inputs that hold examples. The others are the same for all parts."""
    results: list[Shape | None]
    """The shape of each output for the whole batch. The axis that has grown holds the examples."""
    has_state: bool
    """Whether each part needs an interpreter of its own."""

    def run(
        self, model: str | bytes, series: Sequence[Series], options: RunOptions = PLAIN
    ) -> list[Outcome]:
        return [self._run_series(model, each.calls, options) for each in series]

    def _run_series(self, model: str | bytes, calls: list[Tensors], options: RunOptions) -> Outcome:
        count = len(calls[0][self.batched[0]])
        parts = [
            [self._part(call, start) for call in calls] for start in range(0, count, self.size)
        ]
        groups = parts if self.has_state else [[call for part in parts for call in part]]
        results: list[Tensors] = []
        for outcome in self.runtime.run(model, [Series(None, each) for each in groups], options):
            if isinstance(outcome, str):
                return outcome
            results += outcome
        return [self._joined(results[n :: len(calls)], count) for n in range(len(calls))]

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
