"""Fits a layer to the original's results, on the inputs that earlier, narrowed layers give it."""

import numpy as np

from circle_rewrite.compression.narrowing import Ideal, StoredWindows
from circle_rewrite.ir import Array, Node

_RIDGE = 0.02
"""Holds the weights near their own in directions that the samples hardly take."""


class Refit(StoredWindows):
    """The windows of the changed input, and how they go with the error of the layer's sums."""

    def __init__(self, layer: Node, own: Ideal) -> None:
        super().__init__(layer)
        self._own, self._pairs = own, 0
        self._totals = [np.zeros(())] * 3

    def add_pair(self, changed: Array, original: Array) -> None:
        self.add(changed)
        given, wanted = (
            self._windows(self.centred(each), np.random.default_rng(self._pairs))
            for each in (changed, original)
        )
        errors = (wanted - given) @ self._own.weights.astype(np.float32).transpose(0, 2, 1)
        sums = errors.sum(1, float), given.sum(1, float), errors.transpose(0, 2, 1) @ given
        self._totals = [total + each for total, each in zip(self._totals, sums, strict=True)]
        self._pairs += given.shape[1]

    def ideal(self) -> Ideal:
        """Ridge regression of the errors on the windows. Without a covariance, only their mean."""
        error, mean, product = (total / self._pairs for total in self._totals)
        change, length = np.zeros(self._own.weights.shape), mean.shape[1]
        if (covariance := self.covariance()) is not None:
            level = np.trace(covariance, axis1=1, axis2=2)[:, None, None] / length
            damped = covariance + (_RIDGE * level + 1e-6) * np.eye(length)
            cross = product - error[:, :, None] * mean[:, None]
            change = np.linalg.solve(damped, cross.transpose(0, 2, 1)).transpose(0, 2, 1)
            change *= self._pairs / (self._pairs + length)
        shift = error - np.einsum("goi,gi->go", change, mean)
        return Ideal(self._own.weights + change, self._own.biases + shift.ravel(), self)
