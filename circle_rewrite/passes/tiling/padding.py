"""Lets a convolution absorb a PAD that SAME does not match, with zero rows in its filter."""

import numpy as np

from circle_rewrite.analysis.channel_ranges import is_plain_layer
from circle_rewrite.ir import Node, Padding, Value
from circle_rewrite.ops import PADS, Emitter
from circle_rewrite.ops.spatial import same_padding, spans
from circle_rewrite.passes.shared.pads import require_zero_fill
from circle_rewrite.passes.shared.values import numbers_of, pad_amounts, sole_user
from circle_rewrite.rewrite import require, static_shape

_MOST_ZERO_ROWS = 2


def absorb_pad(b: Emitter, pad: Node, layer: Node) -> Value:
    """conv(pad(x), VALID) → conv(x, SAME), with a filter that puts each window where it was"""
    is_layer = layer.op.is_convolution and is_plain_layer(layer)
    is_pad = pad.kind in PADS and sole_user(pad.output) is layer
    require(is_layer and is_pad and layer.x is pad.output, "it is no PAD of one layer")
    require(layer.padding == Padding.VALID and layer.filter.is_constant, "the layer pads too")
    require((layer.dilation_h_factor, layer.dilation_w_factor) == (1, 1), "it is dilated")
    require_zero_fill(pad)
    amounts, scales = pad_amounts(pad), layer.filter.quantization
    require(not amounts[[0, 3]].any() and amounts.min() >= 0, "it pads other axes")
    has_offset = scales and any(scales.zero_points)
    require(layer.filter.dtype.bits >= 8 and not has_offset, "a stored 0 is no weight of 0")
    axes = zip(
        static_shape(pad.x)[1:3],
        spans(layer),
        (layer.stride_h, layer.stride_w),
        amounts[1:3, 0].tolist(),
        static_shape(layer.output)[1:3],
        strict=True,
    )
    zeros = [(0, 0), *(_zero_rows(*axis) for axis in axes), (0, 0)]
    kernel = b.constant(np.pad(numbers_of(layer.filter), zeros), layer.filter.dtype, scales)
    return b.like(layer, pad.x, kernel, padding=Padding.SAME)


def _zero_rows(size: int, span: int, stride: int, before: int, count: int) -> tuple[int, int]:
    """Before the filter and after it."""
    require(count == -(-size // stride), "SAME has another count of windows")
    fronts = [same_padding(size, span + n, stride)[0] - before for n in range(_MOST_ZERO_ROWS + 1)]
    found = [(front, extra - front) for extra, front in enumerate(fronts) if 0 <= front <= extra]
    require(found, "SAME would put the windows elsewhere")
    return found[0]
