"""Rounds a layer's weights so that its results, and not the weights themselves, stay close."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from circle_rewrite.ir import Array, DType, Node, Quantization, Value
from circle_rewrite.ops import stored_constant
from circle_rewrite.passes.linear.weights import along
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
    """One for each filter along `axis`, or one for all."""
    axis: int
    biases: Array
    """As real numbers, and corrected for the mean error of the weights."""
    noise: float
    """The mean squared error that the rounding leaves in a result."""

    def kernel(self, least: Array | float = 0) -> Value:
        scales = np.maximum(self.scales, least).astype(np.float32)
        steps = np.rint(self.steps * along(self.axis, self.steps.ndim, self.scales / scales))
        return Value.constant(steps.astype(np.int8), Quantization.of(scales, axis=self.axis))

    def operands(self, x: Value) -> tuple[Value, Value]:
        """A filter so faint that its bias would overflow gets a coarser scale."""
        step, limit = one_scale(x).scale, 2.0 ** (30 if x.dtype is DType.INT8 else 38)
        least = np.abs(self.biases) / (step * limit)
        kernel = self.kernel(least if len(self.scales) > 1 else least.max())
        assert kernel.quantization
        biases = np.rint(self.biases / (np.array(kernel.quantization.scales) * step))
        return kernel, bias_for(x, kernel, biases)


class Weights:
    """A layer's filter and bias, rounded in either way when that is first needed."""

    def __init__(self, layer: Node, seen: Windows | None) -> None:
        biases = real_numbers_of(layer.bias) if layer.bias else None
        self._arguments = real_numbers_of(layer.filter), biases, seen, layer.op.filter_axis

    @cached_property
    def by_channel(self) -> Rounded:
        return rounded_filters(*self._arguments)

    @cached_property
    def by_tensor(self) -> Rounded:
        return rounded_filters(*self._arguments, per_tensor=True)


def sharing_weights(layers: Iterable[Node]) -> list[list[Node]]:
    """Layers that are the same but for their input, as the steps of an unrolled loop are."""
    groups = defaultdict(list)
    for layer in layers:
        stored = (stored_constant(value) for value in (layer.filter, layer.bias))
        places = (value and (value.buffer, value.shape, value.quantization) for value in stored)
        groups[(layer.kind, *places, *layer.options.items())].append(layer)
    return list(groups.values())


def rounded_filters(
    weights: Array,
    biases: Array | None,
    seen: Windows | None,
    axis: int = 0,
    per_tensor: bool = False,
) -> Rounded:
    scales, filters = symmetric_scales(weights, axis), np.moveaxis(weights, axis, 0)
    if per_tensor:
        scales[:] = scales.max()
    biases = np.zeros(len(scales)) + (0 if biases is None else biases.ravel())
    wanted = filters.reshape(len(scales), -1) / scales[:, None].astype(float)
    steps, noise = np.rint(wanted), 0.0
    if seen:
        means = seen.mean()
        wanted = wanted.reshape(len(means), -1, wanted.shape[1])
        covariance = seen.covariance()
        steps = np.rint(wanted) if covariance is None else with_feedback(wanted, covariance)
        errors = (steps - wanted) * scales.reshape(len(means), -1, 1)
        biases -= np.einsum("goi,gi->go", errors, means).ravel()
        spread = errors * seen.variances()[:, None] if covariance is None else errors @ covariance
        noise = float((spread * errors).sum()) / len(scales)
    steps = np.moveaxis(steps.reshape(filters.shape), 0, axis)
    return Rounded(steps, scales[:1] if per_tensor else scales, axis, biases, noise)


def _nearest_step(numbers: Array) -> Array:
    return np.rint(numbers).clip(-127, 127)


def with_feedback(
    wanted: Array, covariance: Array, rounded: Callable[[Array], Array] = _nearest_step
) -> Array:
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
            nearest = rounded(steps[..., column])
            errors[..., column] = (steps[..., column] - nearest) / spread[:, None, column, column]
            steps[..., column:stop] -= (
                errors[..., column, None] * spread[:, None, column, column:stop]
            )
        steps[..., stop:] -= errors[..., start:stop] @ spread[:, start:stop, stop:]
    return np.rint(steps)
