"""Rounds a layer's weights so that its results, and not the weights themselves, stay close."""

from typing import NamedTuple

import numpy as np

from circle_rewrite.ir import Array, DType, Node, Quantization, Value
from circle_rewrite.passes.linear.weights import along, output_axis
from circle_rewrite.passes.shared.channels import bias_for
from circle_rewrite.passes.shared.values import one_scale, real_numbers_of
from circle_rewrite.quantization.statistics import Windows

_DAMPING = 0.02
"""Keeps the rounding from chasing directions that the samples hardly take."""
_BLOCK = 64


def symmetric_scales(weights: Array, axis: int) -> Array:
    peaks = np.abs(np.moveaxis(weights, axis, 0)).reshape(weights.shape[axis], -1).max(1)
    # A filter of zeros takes any scale. One near the others keeps the multipliers in range.
    return (np.maximum(peaks, (peaks.max() or 1) * 2.0**-20) / 127).astype(np.float32)


class Rounded(NamedTuple):
    steps: Array
    scales: Array
    biases: Array
    """As real numbers, and corrected for the mean error of the weights."""

    def operands(self, layer: Node, x: Value) -> tuple[Value, Value]:
        """A filter so faint that its bias would overflow gets a coarser scale."""
        axis, limit = output_axis(layer), 2.0 ** (30 if x.dtype is DType.INT8 else 38)
        least = np.abs(self.biases) / (one_scale(x).scale * limit)
        scales = np.maximum(self.scales, least).astype(np.float32)
        steps = np.rint(self.steps * along(axis, self.steps.ndim, self.scales / scales))
        kernel = Value.constant(steps.astype(np.int8), Quantization.of(scales, axis=axis))
        biases = np.rint(self.biases / (scales.astype(float) * one_scale(x).scale))
        return kernel, bias_for(x, kernel, biases)


def rounded(layer: Node, seen: Windows | None) -> Rounded:
    axis, weights = output_axis(layer), real_numbers_of(layer.filter)
    scales, filters = symmetric_scales(weights, axis), np.moveaxis(weights, axis, 0)
    biases = np.zeros(len(scales)) + (real_numbers_of(layer.bias).ravel() if layer.bias else 0)
    wanted = filters.reshape(len(scales), -1) / scales[:, None].astype(float)
    steps = np.rint(wanted)
    if seen:
        means = seen.mean()
        wanted = wanted.reshape(len(means), -1, wanted.shape[1])
        covariance = seen.covariance()
        steps = np.rint(wanted) if covariance is None else _with_feedback(wanted, covariance)
        biases -= np.einsum("goi,gi->go", steps - wanted, means).ravel() * scales
    return Rounded(np.moveaxis(steps.reshape(filters.shape), 0, axis), scales, biases)


def _with_feedback(wanted: Array, covariance: Array) -> Array:
    """Round one column after the other, and let those that remain make up for its error.

    This is GPTQ (Frantar et al., 2022). Arrays are [groups, filters, weights of one filter].
    """
    count = wanted.shape[2]
    level = np.trace(covariance, axis1=1, axis2=2)[:, None, None] / count
    damped = covariance / np.where(level > 0, level, 1) + _DAMPING * np.eye(count)
    try:
        spread = np.linalg.cholesky(np.linalg.inv(damped)).transpose(0, 2, 1)
    except np.linalg.LinAlgError:
        return np.rint(wanted)
    steps, errors = wanted.copy(), np.zeros_like(wanted)
    for start in range(0, count, _BLOCK):
        stop = start + _BLOCK
        for column in range(start, min(stop, count)):
            nearest = np.rint(steps[..., column]).clip(-127, 127)
            errors[..., column] = (steps[..., column] - nearest) / spread[:, None, column, column]
            steps[..., column:stop] -= (
                errors[..., column, None] * spread[:, None, column, column:stop]
            )
        steps[..., stop:] -= errors[..., start:stop] @ spread[:, start:stop, stop:]
    return np.rint(steps)
