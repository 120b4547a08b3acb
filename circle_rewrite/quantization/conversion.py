"""Replaces float operators by integer ones, with conversions wherever the two meet."""

from collections.abc import Mapping
from itertools import dropwhile, islice
from typing import Any

import numpy as np

from circle_rewrite.ir import Array, DType, Graph, Node, Quantization, Value
from circle_rewrite.ops import Emitter, real_constant
from circle_rewrite.quantization.precision import FLOAT
from circle_rewrite.quantization.ranges import covering
from circle_rewrite.quantization.scales import Format, Scales, integer_source
from circle_rewrite.quantization.weights import Rounded
from circle_rewrite.rewrite.transaction import Transaction


class Conversion:
    """Stages it for one graph. With a `port_type`, each input and output passes through it."""

    def __init__(
        self,
        edit: Transaction,
        types: Mapping[Node, DType],
        scales: Scales,
        weights: Mapping[Node, Rounded],
        port_type: DType | None,
    ) -> None:
        self._edit, self._types, self._scales, self._weights = edit, types, scales, weights
        self._port_type = port_type
        self._forms: dict[Value, dict[Format, Value]] = {}
        """The integer tensors for each float one. The first is the finest."""

    def stage(self) -> None:
        for node in self._edit.graph:
            b = Emitter()
            if node in self._types:
                self._convert(b, node, self._types[node])
            elif node.kind == "QUANTIZE" and node.x.producer in self._types:
                result = Format(node.output.dtype, node.output.quantization)
                self._edit.replace(node.output, self._stored(b, node.x, result))
            else:
                self._leave(b, node)
            self._edit.insert(b.nodes, node)

    def _convert(self, b: Emitter, node: Node, dtype: DType) -> None:
        is_real = node.output.dtype is FLOAT
        result = self._scales.of(node.output, dtype) if is_real else Format(node.output.dtype, None)
        operands: list[Any] = list(node.inputs)
        if node in self._weights:
            x = self._stored(b, node.x, self._scales.of(node.x, dtype))
            kernel, bias = self._weights[node].operands(node, x)
            changes: dict[str, Any] = {"x": x, "filter": kernel, "bias": bias}
            operands = []
        else:
            changes = {}
            operands = [self._operand(b, node, value, dtype, result) for value in operands]
        if "asymmetric_quantize_inputs" in node.options:
            changes["asymmetric_quantize_inputs"] = False
        b.like(node, *operands, **changes, **result._asdict())
        twin = b.nodes[-1]
        twin.version = 1
        for old, new in zip(node.outputs, twin.outputs, strict=True):
            new.shape = old.shape
            if not is_real:
                self._edit.replace(old, new)
                continue
            self._forms[old] = {result: new}
            is_needed = old.is_output or any(map(self._reads_floats, old.users))
            new.name = f"{old.name}_{dtype}" if is_needed else old.name
            if is_needed:
                self._edit.replace(old, b.Dequantize(self._at_port(b, old)))

    def _reads_floats(self, node: Node) -> bool:
        return node not in self._types and node.kind != "QUANTIZE"

    def _at_port(self, b: Emitter, value: Value) -> Value:
        if value.is_output and self._port_type:
            return self._stored(b, value, self._scales.of(value, self._port_type))
        return next(iter(self._forms[value].values()))

    def _leave(self, b: Emitter, node: Node) -> None:
        """A node that stays float still reads and writes an integer interface."""
        if not self._port_type or node.kind in ("QUANTIZE", "DEQUANTIZE"):
            return
        for position, value in enumerate(node.inputs):
            if value and value.is_input and value.dtype is FLOAT:
                stored = self._stored(b, value, self._scales.of(value, self._port_type))
                self._edit.set_operand(node, position, b.Dequantize(stored))
        for value in node.outputs:
            if value.is_output and value.dtype is FLOAT:
                behind = Emitter()
                stored = self._stored(behind, value, self._scales.of(value, self._port_type))
                self._edit.replace(value, behind.Dequantize(stored))
                del self._forms[value]
                self._edit.insert(behind.nodes, _after(node))

    def _operand(
        self, b: Emitter, node: Node, value: Value | None, dtype: DType, result: Format
    ) -> Value | None:
        if not value or value.dtype is not FLOAT:
            return value
        shares = node.op.shares_scale
        if (numbers := real_constant(value)) is None:
            return self._stored(b, value, result if shares else self._scales.of(value, dtype))
        scale = result.quantization if shares else None
        scale = scale or _own_scale(numbers, dtype, is_matrix=bool(node.op.macs))
        return Value.constant(scale.quantize(numbers, dtype), scale)

    def _stored(self, b: Emitter, value: Value, wanted: Format) -> Value:
        forms = self._forms.setdefault(value, {})
        if not forms and (source := integer_source(value)):
            forms[Format(source.dtype, source.quantization)] = source
        if wanted not in forms:
            # An integer input has one scale. Any other float tensor is the better source.
            has_origin = value.producer in self._types or integer_source(value)
            is_chained = forms and (has_origin or (value.is_input and self._port_type))
            source = next(iter(forms.values())) if is_chained else value
            forms[wanted] = b.Quantize(source, **wanted._asdict())
        return forms[wanted]


def _own_scale(numbers: Array, dtype: DType, is_matrix: bool) -> Quantization:
    """Fast kernels want a matrix without a zero point."""
    low, high = float(numbers.min(initial=0)), float(numbers.max(initial=0))
    if is_matrix:
        return Quantization.of((max(-low, high) or 1) / np.iinfo(dtype.numpy).max)
    return covering(low, high, dtype)


def _after(node: Node) -> Node | Graph:
    assert node.graph
    return (
        next(islice(dropwhile(lambda each: each is not node, node.graph), 1, None), None)
        or node.graph
    )
