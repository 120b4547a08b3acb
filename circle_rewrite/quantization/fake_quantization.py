"""Turns what quantization-aware training left into int8 pairs, whose scales the layers adopt."""

import numpy as np

from circle_rewrite.ir import DType, Node, Quantization, Value
from circle_rewrite.ops import Emitter, real_constant
from circle_rewrite.rewrite import Rewriter


def adopt_fake_quantization(rewriter: Rewriter) -> None:
    """dequantize(quantize(x) as uint8) and fake_quant(x) → dequantize(quantize(x) as int8)"""
    with rewriter.transaction("fake quantization", forced=True) as edit:
        for node in rewriter.graph:
            b = Emitter()
            if not node.pinned and (result := _restated(b, node)):
                edit.insert(b.nodes, node)
                edit.replace(node.output, result)


def _restated(b: Emitter, node: Node) -> Value | None:
    if node.kind == "FAKE_QUANT":
        return _fake_quant(b, node) if node.max > node.min and 2 <= node.num_bits <= 16 else None
    source = node.x.producer if node.kind == "DEQUANTIZE" else None
    if not source or source.kind != "QUANTIZE" or source.x.dtype is not DType.FLOAT32:
        return None
    scale = node.x.quantization
    if node.x.dtype is not DType.UINT8 or not scale or not scale.per_tensor:
        return None
    return _pair(b, source.x, Quantization.of(scale.scale, scale.zero_point - 128))


def _fake_quant(b: Emitter, node: Node) -> Value:
    """The kernel moves its range so that zero is a step. It has no narrow range."""
    steps = 2**node.num_bits - 1
    scale = (node.max - node.min) / steps
    zero = int(np.clip(np.floor(-node.min / scale + 0.5), 0, steps))
    x = node.x
    if node.num_bits != 8:
        x = b.Minimum(b.Maximum(x, -zero * scale), (steps - zero) * scale)
    return x if node.num_bits > 8 else _pair(b, x, Quantization.of(scale, zero - 128))


def _pair(b: Emitter, x: Value, scale: Quantization) -> Value:
    if (numbers := real_constant(x)) is not None:
        return b.Dequantize(Value.constant(scale.quantize(numbers, DType.INT8), scale))
    return b.Dequantize(b.Quantize(x, dtype=DType.INT8, quantization=scale))
