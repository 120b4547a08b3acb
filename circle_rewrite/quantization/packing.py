"""Stores weights in fewer bits behind DEQUANTIZE. The arithmetic stays float."""

from collections.abc import Callable
from itertools import filterfalse

import numpy as np

from circle_rewrite.ir import DType, Node, Quantization, Value
from circle_rewrite.ops import Emitter
from circle_rewrite.passes.shared.patterns import AnyLayer
from circle_rewrite.passes.shared.values import numbers_of
from circle_rewrite.quantization.precision import FLOAT
from circle_rewrite.quantization.weights import symmetric_scales
from circle_rewrite.rewrite import Rewriter

_FEWEST_ELEMENTS = {DType.INT8: 512, DType.FLOAT16: 128}
"""A smaller tensor saves less than its operator and its scales take."""
_TABLES = {"GATHER": 0, "BATCH_MATMUL": 1, "EMBEDDING_LOOKUP": 1}
"""Where these have their weights."""


def pack_weights(rewriter: Rewriter, dtype: DType, is_kept_float: Callable[[Node], bool]) -> None:
    with rewriter.transaction(f"{dtype} weights", forced=True) as edit:
        unpacked: dict[Value, Value] = {}
        for node in filterfalse(is_kept_float, rewriter.graph):
            for position, value in enumerate(node.inputs):
                if not (value and _can_be_packed(node, position, dtype)):
                    continue
                if value not in unpacked:
                    b = Emitter()
                    unpacked[value] = b.Dequantize(_packed(node, value, dtype))
                    edit.insert(b.nodes, node)
                edit.set_operand(node, position, unpacked[value])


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
    axis = node.op.filter_axis if AnyLayer.matches(node) else numbers.ndim - 1
    scales = Quantization.of(symmetric_scales(numbers, axis), axis=axis)
    return Value.constant(scales.quantize(numbers, dtype), scales)
