"""Stores filters packed, with a TFLM_DECODE before each layer that reads one."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np

from circle_rewrite.analysis.channel_ranges import is_plain_layer
from circle_rewrite.analysis.memory.decoding import DECODE
from circle_rewrite.analysis.memory.sizes import elements, sizes, stored_bytes
from circle_rewrite.compression.encodings import Encoded, smallest_encoding
from circle_rewrite.ir import Array, Buffer, DType, Model, Node, Quantization, Value
from circle_rewrite.ops import constant, custom_op
from circle_rewrite.passes.shared.channels import bias_for
from circle_rewrite.rewrite import ANY_SCALE, Pass, Phase, Session
from circle_rewrite.rewrite.transaction import Transaction

_BYTES_PER_DECODE = 200
"""In the file: the operator, its tensors, their alignment and their part of a memory plan."""
_BYTES_PER_PART = 300
_MOST_JOINED = 10
"""TFLite Micro's CONCATENATION takes no more operands."""


class _Piece(NamedTuple):
    rows: slice
    shape: tuple[int, ...]
    scales: Quantization
    encoded: Encoded


@dataclass(frozen=True, eq=False)
class Filter:
    """Weights that only layers of the main graph read. Tiles of one layer share theirs."""

    readers: list[Node]
    parts: int = 1
    """With several, the layer is split by its results, so that less is decoded at a time."""
    numbers: Array | None = None
    """In the place of its own, to see what they would save."""

    @property
    def weights(self) -> Value:
        weights: Value = self.readers[0].filter
        return weights

    @property
    def most_parts(self) -> int:
        layer, *others = self.readers
        return 1 if others or layer.op.depthwise else min(sizes(self.weights)[0], _MOST_JOINED)

    @property
    def size(self) -> int:
        return elements(self.weights)

    @property
    def decoded_bytes(self) -> int:
        """What it adds to the live tensors, with the results of parts that wait to be joined."""
        rows = sizes(self.weights)[0]
        waiting = stored_bytes(self.readers[0].output) if self.parts > 1 else 0
        return -(-rows // self.parts) * (self.size // rows) + waiting

    @cached_property
    def saved_bytes(self) -> int:
        overhead = _BYTES_PER_PART * self.parts if self.parts > 1 else 0
        overhead += _BYTES_PER_DECODE * self.parts * len(self.readers)
        return self.size - sum(piece.encoded.size for piece in self._pieces) - overhead

    @cached_property
    def _pieces(self) -> list[_Piece]:
        numbers = self.weights.array if self.numbers is None else self.numbers
        whole, pieces = self.weights.quantization, []
        assert numbers is not None and whole
        bounds = np.linspace(0, len(numbers), self.parts + 1).round().astype(int)
        for rows in starmap(slice, pairwise(bounds)):
            scales = whole.of_channels(rows) if self.parts > 1 else whole
            axis = None if scales.per_tensor else scales.axis
            # The kernel refuses a single scale on any other axis than the first.
            scales, part = replace(scales, axis=axis or 0), numbers[rows]
            pieces.append(_Piece(rows, part.shape, scales, smallest_encoding(part, axis)))
        return pieces

    def decodes(self) -> list[Node]:
        """A new node for each reader, or for each part."""
        nodes = []
        for piece in self._pieces:
            operands = [Value.constant(np.frombuffer(each, np.uint8)) for each in piece.encoded]
            for _ in self.readers:
                nodes.append(node := Node(custom_op(DECODE), operands, {}))
                node.add_output(Value("", DType.INT8, piece.shape, piece.scales))
        return nodes

    def pack(self, edit: Transaction) -> None:
        if self.parts == 1:
            for reader, decode in zip(self.readers, self.decodes(), strict=True):
                edit.insert([decode], reader)
                edit.set_operand(reader, reader.inputs.index(reader.filter), decode.output)
            return
        (layer,), results = self.readers, []
        b, biases = edit.builder(layer, quantized=ANY_SCALE), constant(layer.bias)
        for piece, decode in zip(self._pieces, self.decodes(), strict=True):
            b.nodes.append(decode)
            bias = None if biases is None else bias_for(layer.x, decode.output, biases[piece.rows])
            results.append(b.like(layer, layer.x, decode.output, bias))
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


def pack_weights(chosen: Iterable[tuple[int, int]]) -> Pass:
    """The pass for the filters at these places of `packable_filters`, each in so many parts."""
    packing = Pass("pack_weights", "Filters are stored packed, for TFLM_DECODE.", Phase.PLAN)

    @packing.model_step
    def decode_before_the_layer(session: Session) -> None:
        filters = packable_filters(session.model)
        for each in (replace(filters[place], parts=parts) for place, parts in chosen):
            with session.transaction(each.readers[0], forced=True) as edit:
                each.pack(edit)

    return packing
