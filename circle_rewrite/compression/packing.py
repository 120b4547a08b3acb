"""Stores filters packed: as int4, or with a TFLM_DECODE before each layer that reads one."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np

from circle_rewrite.analysis.channel_ranges import is_plain_layer
from circle_rewrite.analysis.memory.decoding import DECODE
from circle_rewrite.analysis.memory.sizes import elements, sizes, stored_bytes
from circle_rewrite.compression.encodings import Encoded, as_int4, smallest_encoding
from circle_rewrite.ir import Buffer, DType, Model, Node, Value
from circle_rewrite.ops import constant, custom_op
from circle_rewrite.passes.shared.channels import bias_for
from circle_rewrite.passes.shared.values import numbers_of
from circle_rewrite.rewrite import ANY_SCALE, Pass, Phase, Session
from circle_rewrite.rewrite.transaction import Transaction

_BYTES_PER_DECODE = 200
"""In the file: the operator, its tensors, their alignment and their part of a memory plan."""
_BYTES_PER_INT4 = 32
"""Its alignment, and a further version of its operator."""
_BYTES_PER_PART = 300
_MOST_JOINED = 10
"""TFLite Micro's CONCATENATION takes no more operands."""


class _Piece(NamedTuple):
    rows: slice
    weights: Value
    """As the layer reads them."""
    encoded: Encoded | None
    """None if they are a constant."""

    @property
    def size(self) -> int:
        return self.encoded.size if self.encoded else stored_bytes(self.weights)

    def operands(self, count: int) -> list[Value]:
        """For so many layers: the constant, or the result of a new TFLM_DECODE for each."""
        if not self.encoded:
            return [self.weights] * count
        packed = [Value.constant(np.frombuffer(each, np.uint8)) for each in self.encoded]
        results = [self.weights.copy() for _ in range(count)]
        for result in results:
            Node(custom_op(DECODE), packed, {}).add_output(result)
        return results


@dataclass(frozen=True, eq=False)
class Filter:
    """Weights that only layers of the main graph read. Tiles of one layer share theirs."""

    readers: list[Node]
    is_int4: bool = False
    """Otherwise they are for TFLM_DECODE."""
    parts: int = 1
    """With several, the layer is split by its results, so that less is unpacked at a time."""
    plain_rows: int = 0
    """The filters of so many last results stay as they are, as one more part."""
    stand_in: Value | None = None
    """In the place of its own weights, to see what they would save."""

    @property
    def weights(self) -> Value:
        weights: Value = self.stand_in or self.readers[0].filter
        return weights

    @property
    def most_parts(self) -> int:
        layer, *others = self.readers
        most = min(self.packed_rows // self.fewest_rows, _MOST_JOINED - bool(self.plain_rows))
        return 1 if others or layer.op.depthwise else most

    @property
    def fewest_rows(self) -> int:
        """Of a part. A dense layer that is left with a single scale would round differently."""
        return 2 if self.weights.has_several_scales and not self.readers[0].op.has_window else 1

    @property
    def packed_rows(self) -> int:
        return sizes(self.weights)[0] - self.plain_rows

    @property
    def further_parts(self) -> int:
        return self.parts + bool(self.plain_rows) - 1

    @property
    def size(self) -> int:
        return elements(self.weights)

    @property
    def part_size(self) -> int:
        return -(-self.packed_rows // self.parts) * (self.size // sizes(self.weights)[0])

    @cached_property
    def saved_bytes(self) -> int:
        overhead = _BYTES_PER_PART * (self.further_parts + 1) if self.further_parts else 0
        each = _BYTES_PER_INT4 if self.is_int4 else _BYTES_PER_DECODE * len(self.readers)
        overhead += each * self.parts
        return self.size - sum(piece.size for piece in self._pieces) - overhead

    @cached_property
    def _pieces(self) -> list[_Piece]:
        numbers, whole, pieces = numbers_of(self.weights), self.weights.quantization, []
        assert whole
        bounds = np.linspace(0, self.packed_rows, self.parts + 1).round().astype(int)
        for rows in starmap(slice, pairwise(np.union1d(bounds, len(numbers)))):
            scales = whole.of_channels(rows) if self.further_parts else whole
            axis = None if scales.per_tensor else scales.axis
            # The decoder refuses a single scale on any other axis than the first.
            part = Value.constant(numbers[rows], replace(scales, axis=axis or 0))
            if rows.start == self.packed_rows:
                pieces.append(_Piece(rows, part, None))
            elif self.is_int4:
                pieces.append(_Piece(rows, as_int4(part) or part, None))
            else:
                pieces.append(_Piece(rows, part, smallest_encoding(numbers[rows], axis)))
        return pieces

    def nodes(self) -> list[Node]:
        """What would run in the place of its readers, outside any graph. Joins are left out."""
        nodes: list[Node] = []
        for piece in self._pieces:
            for reader, weights in zip(
                self.readers, piece.operands(len(self.readers)), strict=True
            ):
                layer, result = reader.copy([reader.x, weights, reader.bias]), reader.output.copy()
                result.shape = (*sizes(result)[:-1], sizes(weights)[reader.op.filter_axis])
                layer.add_output(result)
                nodes += filter(None, (weights.producer, layer))
        return nodes

    def pack(self, edit: Transaction) -> None:
        if not self.further_parts:
            operands = self._pieces[0].operands(len(self.readers))
            for reader, weights in zip(self.readers, operands, strict=True):
                if weights.producer:
                    edit.insert([weights.producer], reader)
                edit.set_operand(reader, 1, weights)
            return
        (layer,), results = self.readers, []
        b, biases = edit.builder(layer, quantized=ANY_SCALE), constant(layer.bias)
        for piece in self._pieces:
            (weights,) = piece.operands(1)
            if weights.producer:
                b.nodes.append(weights.producer)
            bias = None if biases is None else bias_for(layer.x, weights, biases[piece.rows])
            results.append(b.like(layer, layer.x, weights, bias))
        edit.replace(layer.output, b.Concatenation(*results, axis=results[0].rank - 1))


def packable_filters(model: Model) -> list[Filter]:
    """In the order of their first readers, which is the same in a clone of the model."""
    holders: dict[Buffer, list[Value]] = {}
    for value in model.values():
        if value.buffer:
            holders.setdefault(value.buffer, []).append(value)
    readers: dict[Buffer, list[Node]] = {}
    for node in model.main:
        if is_plain_layer(node) and node.filter.buffer and _is_decodable(node.filter):
            readers.setdefault(node.filter.buffer, []).append(node)

    def has_no_other_use(buffer: Buffer) -> bool:
        values, layers = holders[buffer], readers[buffer]
        forms = {(value.dtype, value.shape, value.quantization) for value in values}
        return len(forms) == 1 and sum(len(v.uses) + v.is_output for v in values) == len(layers)

    return [Filter(layers) for buffer, layers in readers.items() if has_no_other_use(buffer)]


def _is_decodable(weights: Value) -> bool:
    """Without its zero points, the runtime would not see that there are several scales."""
    scales = weights.quantization
    is_whole = bool(scales and len(scales.zero_points) == len(scales.scales))
    return weights.is_constant and weights.dtype is DType.INT8 and is_whole


class Packing(NamedTuple):
    place: int
    """Among the `packable_filters`."""
    is_int4: bool
    parts: int
    plain_rows: int

    def among(self, filters: list[Filter]) -> Filter:
        return Filter(filters[self.place].readers, self.is_int4, self.parts, self.plain_rows)


def pack_weights(chosen: Iterable[Packing]) -> Pass:
    made = Pass("pack_weights", "Filters are stored as int4, or for TFLM_DECODE.", Phase.PLAN)

    @made.model_step
    def pack_filters(session: Session) -> None:
        filters = packable_filters(session.model)
        for each in (packing.among(filters) for packing in chosen):
            with session.transaction(each.readers[0], forced=True) as edit:
                each.pack(edit)

    return made
