"""Values: the tensors of a graph."""

from __future__ import annotations

import math
from collections.abc import Mapping
from copy import copy
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from circle_rewrite.ir.buffer import Buffer
from circle_rewrite.ir.dims import Shape, is_static
from circle_rewrite.ir.dtypes import Array, DType
from circle_rewrite.ir.quantization import Quantization, same_quantization

if TYPE_CHECKING:
    from circle_rewrite.ir.node import Node

NO_EXTRAS: Mapping[str, Any] = MappingProxyType({})


class Declared(NamedTuple):
    """What a file says of a tensor's shape."""

    sizes: tuple[int, ...] | None
    signature: tuple[int, ...] | None
    has_rank: bool


class Value:
    """A tensor: a graph input, a constant, a variable, or the result of one node."""

    __slots__ = (
        "_buffer", "declared", "dtype", "elements", "extras", "is_input", "is_output",
        "is_variable", "name", "position", "producer", "quantization", "shape", "sparsity", "uses",
    )  # fmt: skip

    def __init__(
        self,
        name: str,
        dtype: DType,
        shape: Shape | None,
        quantization: Quantization | None = None,
        buffer: Buffer | None = None,
    ) -> None:
        self.name = name
        self.dtype = dtype
        self.shape = shape
        """What inference has proved. None if even the rank is unknown."""
        self.quantization = quantization
        self.buffer = buffer
        self.producer: Node | None = None
        self.uses: dict[tuple[Node, int], None] = {}
        """An ordered set of (user, operand position), kept by the graph."""
        self.is_input = False
        self.is_output = False
        self.is_variable = False
        self.elements: Array | None = None
        """For small computed integer tensors: an object array of numbers, symbols and Nones."""
        self.sparsity: Mapping[str, Any] | None = None
        self.declared: Declared | None = None
        self.position: int | None = None
        """The tensor's index in the file that it was read from."""
        self.extras = NO_EXTRAS
        """Fields of the file that only need to be written back."""

    @staticmethod
    def constant(array: Array, quantization: Quantization | None = None, name: str = "") -> Value:
        return Value(name, DType.of(array), array.shape, quantization, Buffer(array.tobytes()))

    def copy(self, buffer: Buffer | None = None) -> Value:
        """The same tensor, in no graph yet, and with these bytes if it is to be a constant."""
        twin = copy(self)
        twin.buffer, twin.uses = buffer, {}
        twin.producer = twin.position = None
        twin.is_input = twin.is_output = False
        return twin

    def __repr__(self) -> str:
        return f"<Value {self.name!r} {self.dtype} {self.shape}>"

    @property
    def buffer(self) -> Buffer | None:
        return self._buffer

    @buffer.setter
    def buffer(self, buffer: Buffer | None) -> None:
        self._buffer = buffer
        if buffer:
            buffer.holders.append(self)

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def zero_point(self) -> int:
        """The stored number that stands for 0."""
        return self.quantization.zero_point if self.quantization else 0

    @property
    def has_several_scales(self) -> bool:
        return bool(self.quantization and not self.quantization.per_tensor)

    @property
    def users(self) -> list[Node]:
        return list(dict.fromkeys(node for node, _ in self.uses))

    @property
    def is_constant(self) -> bool:
        return self._buffer is not None and not self.is_input and not self.is_variable

    @property
    def array(self) -> Array | None:
        """A dense constant's stored numbers, read-only and not loaded until they are read."""
        buffer, dtype, shape = self._buffer, self.dtype, self.shape
        if not (buffer and self.is_constant and dtype.has_numpy and is_static(shape)):
            return None
        count = math.prod(shape)
        if self.sparsity or buffer.size < dtype.bytes_for(count):
            return None
        if dtype.bits < 8:
            return _unpack(buffer, dtype)[:count].reshape(shape)
        return np.frombuffer(buffer.view, dtype.numpy, count).reshape(shape)


def _unpack(buffer: Buffer, dtype: DType) -> Array:
    """Widen 2- and 4-bit integers to bytes. The first element is in the lowest bits."""
    packed = np.frombuffer(buffer.view, np.uint8)[:, None]
    to_top = np.arange(8 - dtype.bits, -1, -dtype.bits, dtype=np.uint8)
    unpacked: Array = (packed << to_top).view(dtype.numpy) >> (8 - dtype.bits)
    return unpacked.ravel()


def quantized_alike(first: Value, *others: Value) -> bool:
    return all(same_quantization(first.quantization, other.quantization) for other in others)


def stored_alike(a: Value, b: Value) -> bool:
    """Whether the same bytes mean the same numbers."""
    return a.dtype is b.dtype and quantized_alike(a, b)
