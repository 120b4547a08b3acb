"""Reductions as pools and depthwise filters, which CMSIS-NN has fast kernels for."""

import math
from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np

from circle_rewrite.analysis.ranges import known_bounds
from circle_rewrite.ir import Array, Node, Padding, Value
from circle_rewrite.ops.bounds import UNBOUNDED
from circle_rewrite.ops.fixed_point import multiply, quantize_multiplier
from circle_rewrite.passes.shared.channels import stored_bounds
from circle_rewrite.passes.shared.lines import Requantization, depthwise_of, fit_lines
from circle_rewrite.passes.shared.patterns import Activating
from circle_rewrite.passes.shared.values import one_scale, reduced_axes, reshaped
from circle_rewrite.passes.tuning import tuning
from circle_rewrite.rewrite import Builder, refuse, require, static_shape
from circle_rewrite.rewrite import operators as op

_MOST_TERMS = 1 << 14


def _as_image(b: Builder, node: Node) -> tuple[Value, tuple[int, int]]:
    """The operand as an image, and the window that covers the reduced axes."""
    shape, axes = static_shape(node.x), reduced_axes(node)
    require(axes and axes[-1] - axes[0] + 1 == len(axes), "the axes are not neighbours")
    outer, terms = math.prod(shape[: axes[0]]), math.prod(shape[axes[0] : axes[-1] + 1])
    require(1 < terms <= _MOST_TERMS, f"it has {terms:,} terms")
    if len(shape) == 4 and axes == [1, 2] and outer == 1:
        return node.x, (shape[1], shape[2])
    return reshaped(b, node.x, (1, outer, terms, math.prod(shape[axes[-1] + 1 :]))), (1, terms)


@tuning(op.ReduceMax.any("node"))
def maximum_as_pool(b: Builder, node: Node) -> Value:
    """reduce_max(x) → max_pool(x)"""
    x, (rows, columns) = _as_image(b, node)
    window: dict[str, Any] = {"filter_height": rows, "filter_width": columns}
    return reshaped(b, b.MaxPool2D(x, padding=Padding.VALID, quantization=x.quantization, **window))


def _results_by_sum(node: Node, terms: int) -> tuple[Array, Array]:
    """Every sum of the operand's steps from zero, and what the kernel makes of it."""
    source, result = one_scale(node.x), one_scale(node.output)
    is_fused = Activating.matches(node.x.producer)
    low, high = stored_bounds(node.x, known_bounds(node.x) if is_fused else UNBOUNDED)
    sums = np.arange(low * terms, high * terms + 1) - source.zero_point * terms
    multiplier, exponent = quantize_multiplier(source.scale / result.scale)
    if node.kind == "MEAN":
        shift = min(terms.bit_length() - 1, 31 + int(exponent))
        multiplier, exponent = (multiplier << shift) // terms, exponent - shift
    return sums, (multiply(sums, multiplier, exponent) + result.zero_point).clip(-128, 127)


@tuning((op.Mean | op.Sum).any("node"))
def sum_as_filter(b: Builder, node: Node) -> Value:
    """mean(x) or sum(x) → a depthwise filter of equal weights that rounds every sum alike"""
    image, window = _as_image(b, node)
    source, result = one_scale(image), one_scale(b.result)
    sums, wanted = _results_by_sum(node, terms := math.prod(window))
    for weight, nudge in product((1, 2), (0, -1, 1)):
        scale = np.array([1 / weight / (terms if node.kind == "MEAN" else 1)], np.float32)
        line = Requantization(np.array([weight]), np.array([0]), scale + nudge * np.spacing(scale))
        with suppress(OverflowError):
            if (line.results(sums, source, result).clip(-128, 127) == wanted).all():
                return reshaped(b, depthwise_of(b, image, line, result, window))
    # A line that is right on both sides of each step is right between them.
    is_step = np.diff(wanted, prepend=np.inf, append=np.inf) != 0
    ends = is_step[:-1] | is_step[1:]
    steps = wanted[ends, None]
    lows, highs = np.where(steps > -128, steps, -np.inf), np.where(steps < 127, steps, np.inf)
    if not (found := fit_lines(sums[ends, None], lows, highs, source, result)):
        refuse("no filter rounds every sum alike")
    return reshaped(b, depthwise_of(b, image, found, result, window))
