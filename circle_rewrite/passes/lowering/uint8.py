"""The uint8 quantization of TensorFlow 1 becomes int8. Inputs and outputs stay uint8.

Each operator is converted on its own, between two QUANTIZE operators that only shift by 128.
The next one reads past the shift, so that shifts remain only at the rim of the graph.
"""

from contextlib import suppress

import numpy as np

from circle_rewrite.ir import Array, DType, Node, Quantization, Value, same_quantization
from circle_rewrite.ops import constant
from circle_rewrite.passes import load_pass
from circle_rewrite.passes.lowering import ANY_PURE
from circle_rewrite.passes.lowering.repairs import DETECTION
from circle_rewrite.passes.lowering.weights import is_float_layer
from circle_rewrite.passes.quantized.drop_rounding import quantized_like
from circle_rewrite.passes.shared.values import numbers_of, one_scale, with_data
from circle_rewrite.rewrite import ANY_SCALE, Builder, Pass, Rewriter, require
from circle_rewrite.rewrite.operators import Quantize
from circle_rewrite.rewrite.refusal import REFUSALS
from circle_rewrite.rewrite.safety import check_quantization, kernels_take

uint8_to_int8 = Pass(
    "uint8_to_int8",
    "Operators on uint8 work on int8. Filters are rounded again, to a symmetric scale"
    " for each channel.",
    tolerance=0.1,
    grows_file=True,
    needs_target=True,
)

_SHIFT = 128
_SCALES_TO_TRY = np.linspace(1, 1.25, 24)


@uint8_to_int8.rule(ANY_PURE.any("node"), quantized=ANY_SCALE)
def shift_to_int8(b: Builder, node: Node) -> list[Value]:
    """op(uint8 x, ...) → op(x - 128, ...) + 128, with zero points to match"""
    unsigned = [value for value in (*node.data, *node.outputs) if value.dtype is DType.UINT8]
    require(unsigned and node.kind != "CAST", "it does not compute on quantized uint8")
    require(not is_float_layer(node), "its weights are signed, whatever their type says")
    require(not _is_shift(node), "it is the conversion itself")
    follows_shift = any(_is_shift(value.producer) for value in unsigned)
    require(follows_shift or b.unsupported_reason(node), "there is no target that lacks it")
    operands = with_data(node, lambda v: _signed(b, v) if v.dtype is DType.UINT8 else v)
    if node.kind == "CONCATENATION":  # The uint8 kernel rescales, and the int8 one does not.
        operands = [_rescaled(b, value, _shifted(node.output)) for value in operands if value]
    b.like(node, *operands, **(_symmetric_weights(node) if _has_filter(node) else {}))
    twin = b.nodes[-1]
    for old, new in zip(node.outputs, twin.outputs, strict=True):
        if old.dtype is DType.UINT8:
            new.dtype, new.quantization = DType.INT8, _shifted(old)
    pairs = zip(node.outputs, _in_a_form_that_passes(b, twin), strict=True)
    return [quantized_like(b, new, old) for old, new in pairs]


def _in_a_form_that_passes(b: Builder, twin: Node) -> list[Value]:
    """Firmware gets some int8 layers wrong. The engine would refuse such a twin before any
    lowering could mend it, so those are tried here."""
    checks = b.session.kernel_checks
    if kernels_take([twin], [b.root], checks):
        return twin.outputs
    for rule in load_pass("simplify_layers").rules:
        for match in rule.matches(twin):
            inner = Builder(twin, match, b.transaction)
            with suppress(*REFUSALS):
                check_quantization(match, rule.quantized)
                result = rule.replace(inner, match)
                if kernels_take(inner.nodes, [b.root], checks):
                    b.nodes += inner.nodes
                    return [result]
    return twin.outputs


@uint8_to_int8.graph_step
def dequantize_detection_inputs(rewriter: Rewriter) -> None:
    """TFLite_Detection_PostProcess(uint8 x, ...) → the same of DEQUANTIZE(x), ..."""
    for node in rewriter.graph:
        if node.kind != DETECTION or not rewriter.session.unsupported_reason(node):
            continue
        with rewriter.transaction(node) as edit:
            b = edit.builder(node, quantized=ANY_SCALE)
            for position, value in enumerate(node.inputs):
                if value and value.quantization:
                    edit.set_operand(node, position, b.Dequantize(value))


def _has_filter(node: Node) -> bool:
    """Computed weights keep their zero point."""
    return node.op.is_layer and (node.kind != "FULLY_CONNECTED" or node.filter.is_constant)


def _shifted(value: Value) -> Quantization:
    quantization = one_scale(value)
    return Quantization.of(quantization.scale, quantization.zero_point - _SHIFT)


def _is_shift(node: Node | None) -> bool:
    if not Quantize.matches(node):
        return False
    by_type = {value.dtype: value for value in (node.x, node.output)}
    return by_type.keys() == {DType.INT8, DType.UINT8} and same_quantization(
        by_type[DType.INT8].quantization, _shifted(by_type[DType.UINT8])
    )


def _signed(b: Builder, value: Value) -> Value:
    if (stored := constant(value)) is not None:
        return b.constant(stored.astype(np.int16) - _SHIFT, DType.INT8, _shifted(value))
    if value.producer and _is_shift(value.producer):
        return value.producer.x
    return b.Quantize(value, dtype=DType.INT8, quantization=_shifted(value))


def _rescaled(b: Builder, value: Value, scheme: Quantization) -> Value:
    if same_quantization(value.quantization, scheme):
        return value
    return b.Quantize(value, dtype=DType.INT8, quantization=scheme)


def _symmetric_weights(conv: Node) -> dict[str, Value]:
    """Int8 layers have no zero point for the filter, but a scale for each channel."""
    stored, axis = numbers_of(conv.filter), conv.op.filter_axis
    require(stored.size, "the filter is empty")
    scheme = _shifted(conv.filter)
    steps = np.moveaxis(stored.astype(np.float32) - (scheme.zero_point + _SHIFT), axis, 0)
    rounded, factors = _round_rows(steps.reshape(len(steps), -1))
    numbers = np.moveaxis(rounded.reshape(steps.shape), 0, axis).astype(np.int8)
    if conv.kind == "FULLY_CONNECTED" and (factors == 1).all():
        factors = factors[:1]
    scales = scheme.scale * factors
    weights = {"filter": Value.constant(numbers, Quantization.of(scales, 0, axis))}
    if conv.bias:
        bias, product = numbers_of(conv.bias), Quantization.of(scales * one_scale(conv.x).scale)
        weights["bias"] = Value.constant(np.rint(bias / factors).astype(np.int32), product)
    return weights


def _round_rows(rows: Array) -> tuple[Array, Array]:
    """Integers within ±127 and a factor for each row. Rows that already fit stay exact."""
    least = np.maximum(np.abs(rows).max(axis=1, keepdims=True) / 127, 1)
    # A depthwise row is short enough for a slightly coarser scale to fit it much better.
    errors = [
        np.square(np.rint(rows / (least * trial)) * (least * trial) - rows).sum(axis=1)
        for trial in _SCALES_TO_TRY
    ]
    factors = least * _SCALES_TO_TRY[np.argmin(errors, axis=0), None]
    exact = rows / factors
    rounded = np.rint(exact)
    # Activations are mostly of one sign, so errors that do not sum to 0 would shift the result.
    # Round the other way those that were closest to a tie.
    excess = np.rint((rounded - exact).sum(axis=1, keepdims=True))
    direction = np.sign(excess)
    ranks = np.argsort(np.argsort((exact - rounded) * direction, axis=1, kind="stable"), axis=1)
    rounded -= direction * (ranks < np.abs(excess))
    return rounded.clip(-127, 127), factors.ravel()
