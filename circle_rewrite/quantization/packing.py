"""Stores weights in fewer bits behind DEQUANTIZE. The arithmetic stays float."""

from collections.abc import Callable
from itertools import filterfalse

import numpy as np

from circle_rewrite.ir import Array, DType, Node, Quantization, Value
from circle_rewrite.ir.walks import upstream
from circle_rewrite.ops import Emitter, real_constant
from circle_rewrite.passes.linear.weights import along
from circle_rewrite.passes.shared.patterns import AnyLayer
from circle_rewrite.passes.shared.values import numbers_of
from circle_rewrite.quantization.poles import EXPONENTIALS
from circle_rewrite.quantization.precision import FLOAT
from circle_rewrite.quantization.weights import symmetric_scales
from circle_rewrite.rewrite import Rewriter

_FEWEST_ELEMENTS = {DType.INT8: 512, DType.FLOAT16: 128}
"""A smaller tensor saves less than its operator and its scales take."""
_FEWEST_STEPS = 8
"""For the largest weight of a feature."""
_TABLES = {"GATHER": 0, "BATCH_MATMUL": 1, "EMBEDDING_LOOKUP": 1}
"""Where these have their weights."""


def pack_weights(
    rewriter: Rewriter, dtype: DType, is_kept_float: Callable[[Node], bool]
) -> list[str]:
    """Returns a note for each layer that needs its weights as they are."""
    notes = []
    with rewriter.transaction(f"{dtype} weights", forced=True) as edit:
        unpacked: dict[Value, Value] = {}
        for node in filterfalse(is_kept_float, rewriter.graph):
            for position, value in enumerate(node.inputs):
                if not (value and _can_be_packed(node, position, dtype)):
                    continue
                if dtype is DType.INT8 and _makes_spectrum(node):
                    notes.append(f"{node} keeps float weights: a LOG needs its faint bands")
                    continue
                if value not in unpacked:
                    b = Emitter()
                    unpacked[value] = b.Dequantize(_packed(node, value, dtype))
                    edit.insert(b.nodes, node)
                edit.set_operand(node, position, unpacked[value])
    return notes


def _is_first_layer(node: Node) -> bool:
    return AnyLayer.matches(node) and not any(each.op.macs for each in upstream([node.x]))


def _makes_spectrum(layer: Node) -> bool:
    """Whether it reaches a LOG with nothing in between that mixes signs or squashes the numbers."""
    nodes = [layer] if _is_first_layer(layer) else []
    for node in nodes:
        for user in (user for value in node.outputs for user in value.users if user not in nodes):
            weights = real_constant(user.filter) if AnyLayer.matches(user) else None
            if user.kind not in EXPONENTIALS and (weights is None or weights.min() >= 0):
                nodes.append(user)
    return any(node.kind == "LOG" for node in nodes)


def _scale_axis(node: Node, numbers: Array) -> int:
    """A first layer's faint weights may be those of large features, which then need own scales."""
    axis, last = node.op.filter_axis if AnyLayer.matches(node) else -1, numbers.ndim - 1
    if axis == 0 and _is_first_layer(node):
        steps = numbers / along(0, numbers.ndim, symmetric_scales(numbers, 0))
        peaks = np.abs(steps).reshape(-1, numbers.shape[-1]).max(0)
        return last if ((peaks > 0) & (peaks < _FEWEST_STEPS)).any() else 0
    return axis % numbers.ndim


def _can_be_packed(node: Node, position: int, dtype: DType) -> bool:
    value = node.inputs[position]
    numbers = value.array if value and value.dtype is FLOAT and not value.is_variable else None
    if (
        numbers is None
        or numbers.size < _FEWEST_ELEMENTS[dtype]
        or node.op.is_opaque
        or node.pinned
    ):
        return False
    if dtype is DType.FLOAT16:
        # Below its smallest normal number, float16 has ever fewer bits.
        peak, limits = float(np.abs(numbers).max()), np.finfo(np.float16)
        return peak == 0 or float(limits.smallest_normal) <= peak <= float(limits.max)
    is_weights = (
        value is node.filter if AnyLayer.matches(node) else _TABLES.get(node.kind) == position
    )
    return is_weights and bool(np.isfinite(numbers).all())


def _packed(node: Node, value: Value, dtype: DType) -> Value:
    numbers = numbers_of(value)
    if dtype is DType.FLOAT16:
        return Value.constant(numbers.astype(np.float16))
    axis = _scale_axis(node, numbers)
    scales = Quantization.of(symmetric_scales(numbers, axis), axis=axis)
    return Value.constant(scales.quantize(numbers, dtype), scales)
