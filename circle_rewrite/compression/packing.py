"""Stores filters packed, with a TFLM_DECODE before each layer that reads one."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from circle_rewrite.analysis.channel_ranges import is_plain_layer
from circle_rewrite.analysis.memory.decoding import DECODE
from circle_rewrite.compression.encodings import Encoded, smallest_encoding
from circle_rewrite.ir import Buffer, DType, Model, Node, Value
from circle_rewrite.ops import custom_op
from circle_rewrite.rewrite import Pass, Phase, Session

_BYTES_PER_DECODE = 200
"""In the file: the operator, its tensors, their alignment and their part of a memory plan."""


@dataclass(frozen=True, eq=False)
class Filter:
    """Weights that only layers of the main graph read. Tiles of one layer share theirs."""

    readers: list[Node]

    @property
    def weights(self) -> Value:
        weights: Value = self.readers[0].filter
        return weights

    @cached_property
    def encoded(self) -> Encoded:
        numbers, scales = self.weights.array, self.weights.quantization
        assert numbers is not None and scales
        return smallest_encoding(numbers, None if scales.per_tensor else scales.axis)

    @property
    def size(self) -> int:
        assert self.weights.buffer
        return self.weights.buffer.size

    @property
    def saved_bytes(self) -> int:
        return self.size - self.encoded.size - _BYTES_PER_DECODE * len(self.readers)

    def decodes(self) -> list[Node]:
        """A new node for each reader."""
        operands = [Value.constant(np.frombuffer(part, np.uint8)) for part in self.encoded]
        nodes = [Node(custom_op(DECODE), operands, {}) for _ in self.readers]
        weights, scales = self.weights, self.weights.quantization
        assert scales
        if scales.per_tensor:  # The kernel refuses a single scale on any other axis.
            scales = replace(scales, axis=0)
        for node in nodes:
            node.add_output(Value("", weights.dtype, weights.shape, scales))
        return nodes


def packable_filters(model: Model) -> list[Filter]:
    """In the order of their first readers, which is the same in a clone of the model."""
    holders: dict[Buffer, list[Value]] = {}
    for value in model.values():
        if value.buffer:
            holders.setdefault(value.buffer, []).append(value)
    readers: dict[Buffer, list[Node]] = {}
    for node in model.main:
        if is_plain_layer(node) and _is_decodable(node.filter):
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


def pack_weights(places: Collection[int]) -> Pass:
    """The pass for the filters at these places of `packable_filters`."""
    packing = Pass("pack_weights", "Filters are stored packed, for TFLM_DECODE.", Phase.PLAN)

    @packing.model_step
    def decode_before_the_layer(session: Session) -> None:
        for each in _chosen(session.model, places):
            with session.transaction(each.readers[0], forced=True) as edit:
                for reader, decode in zip(each.readers, each.decodes(), strict=True):
                    edit.insert([decode], reader)
                    edit.set_operand(reader, reader.inputs.index(reader.filter), decode.output)

    return packing


def _chosen(model: Model, places: Collection[int]) -> Iterator[Filter]:
    return (each for place, each in enumerate(packable_filters(model)) if place in places)
