"""Folds the normalization of pixels into the weights and bias of an int8 model's first layer."""

from typing import NamedTuple

import numpy as np

from circle_rewrite.analysis.memory.sizes import sizes
from circle_rewrite.evaluation.scaling import WHITE
from circle_rewrite.ir import Array, DType, Node, Quantization, Value, is_static
from circle_rewrite.ops import RESHAPES, constant, evaluate
from circle_rewrite.ops.spatial import adds_padding
from circle_rewrite.passes.shared.values import numbers_of, one_scale, real_numbers_of, sole_user
from circle_rewrite.rewrite.editor import Editor

_MOVES = (*RESHAPES, "TRANSPOSE", "PAD")


class Fold(NamedTuple):
    """The layer read `factors * x + shifts` along its last axis, where x are the pixels."""

    moves: list[Node]
    layer: Node
    pixels: Quantization
    factors: Array
    shifts: Array

    def apply(self, b: Editor, x: Value) -> None:
        layer = self.layer
        for move in self.moves:
            x = b.like(move, x)
        weights = real_numbers_of(layer.filter).astype(float)
        repeats = weights.shape[-1] // len(self.factors)  # A depthwise layer's multiplier.
        factors, shifts = (np.repeat(each, repeats) for each in (self.factors, self.shifts))
        others = tuple(axis for axis in range(weights.ndim) if axis != layer.op.filter_axis)
        bias = (weights * shifts).sum(others)
        if layer.bias and (quantization := layer.filter.quantization):
            steps = one_scale(layer.x).scale * np.array(quantization.scales)
            bias += numbers_of(layer.bias).ravel() * steps
        kernel = layer.filter if (factors == 1).all() else weights * factors
        b.replace(layer.output, b.like(layer, x, kernel, bias))


def fold_for(core: Value, channels: Array, gains: Array, blacks: Array) -> Fold | None:
    """None unless one layer reads the image, and its padding is a pixel that a camera can give.

    `channels` says which channel each element of `core` belongs to.
    """
    moves, labels, value = [], channels + 1, core  # Padding gets the label 0.
    while (node := sole_user(value)) and node.kind in _MOVES and node.x is value:
        arguments = list(map(constant, node.inputs[1:]))
        is_plain = node.output.quantization == core.quantization and is_static(node.output.shape)
        if not (is_plain and all(each is not None for each in arguments)):
            return None
        if not (moved := evaluate(node, [labels, *arguments])):
            return None
        moves.append(node)
        labels, value = moved[0], node.output
    if not (node and core.dtype is DType.INT8 and _is_plain_layer(node, value)):
        return None
    rows = labels.reshape(-1, labels.shape[-1] if node.op.has_window else sizes(node.filter)[1])
    columns = rows.max(0)
    if not (columns.all() and ((rows == columns) | (rows == 0)).all()):
        return None
    scale = np.abs(gains).max()
    zero = int(np.clip(np.rint(np.mean(-blacks / gains)), 0, WHITE))
    factors, shifts = gains / scale, gains * zero + blacks
    # A layer pads with its zero point, which is one pixel value for all channels.
    if (adds_padding(node) or not rows.all()) and (np.abs(shifts / gains) > 0.5 + 1e-3).any():
        return None
    if not node.op.has_window and (factors != 1).any():
        return None  # With one scale for all of its weights, small ones would lose their bits.
    pixels = Quantization.of(scale, zero)
    return Fold(moves, node, pixels, factors[columns - 1], shifts[columns - 1])


def _is_plain_layer(node: Node, x: Value) -> bool:
    if not node.op.is_layer or node.kind == "TRANSPOSE_CONV" or node.x is not x:
        return False
    if node.options.get("weights_format"):
        return False
    weights, bias = node.filter, node.bias
    if weights.array is None or weights.dtype is not DType.INT8 or (bias and bias.array is None):
        return False
    is_grouped = node.kind == "CONV_2D" and sizes(weights)[3] != sizes(node.x)[3]
    scales = weights.quantization
    return bool(scales and scales.fits(sizes(weights))) and not is_grouped
