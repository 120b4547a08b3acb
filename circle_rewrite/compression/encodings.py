"""The smaller forms of int8 weights: int4, and the pairs of byte strings that TFLM_DECODE takes."""

from typing import NamedTuple

import numpy as np

from circle_rewrite.analysis.memory.decoding import HEADER_BYTES, MASK, TABLES
from circle_rewrite.analysis.packed_weights import tables_of
from circle_rewrite.ir import Array, Buffer, DType, Value

_VERSION = 1
_MOST_BITS = 7
_ONE_TABLE = 15
"""In the header, in the place of the axis."""


class Encoded(NamedTuple):
    indices: bytes
    """A few bits for each weight, the most significant first."""
    ancillary: bytes
    """A header, and the numbers that the indices stand for."""

    @property
    def size(self) -> int:
        return len(self.indices) + len(self.ancillary)


def as_int4(weights: Value) -> Value | None:
    """Two to a byte, the first in the low bits. None if a number is too large."""
    numbers = weights.array
    if numbers is None or numbers.min() < -8 or numbers.max() > 7:
        return None
    nibbles = np.pad(numbers.ravel().view(np.uint8) & 15, (0, numbers.size % 2))
    packed = Buffer((nibbles[::2] | nibbles[1::2] << 4).tobytes())
    return Value(weights.name, DType.INT4, weights.shape, weights.quantization, packed)


def smallest_encoding(weights: Array, axis: int | None) -> Encoded:
    """`axis` is that of the scales: the first, the last, or None for a single scale."""
    forms = (as_tables(weights, axis), as_mask(weights))
    return min(filter(None, forms), key=lambda form: form.size)


def as_tables(weights: Array, axis: int | None) -> Encoded | None:
    """The kernel takes one table for each scale. None if one would need more than 7 bits."""
    moved = weights.reshape(1, -1) if axis is None else np.moveaxis(weights, axis, 0)
    tables, indices = tables_of(moved.reshape(len(moved), -1))
    entries = tables.shape[1]
    if (bits := max(entries - 1, 1).bit_length()) > _MOST_BITS:
        return None
    indices = np.moveaxis(indices.reshape(moved.shape), 0, axis or 0)
    stream = np.unpackbits(indices.reshape(-1, 1), axis=1)[:, -bits:]
    header = _header(TABLES, (_ONE_TABLE if axis is None else axis) << 4 | bits, entries)
    return Encoded(np.packbits(stream).tobytes(), header + tables.tobytes())


def as_mask(weights: Array) -> Encoded:
    """A bit for each weight, and then those that are not zero."""
    is_stored = weights != 0
    return Encoded(np.packbits(is_stored).tobytes(), _header(MASK) + weights[is_stored].tobytes())


def _header(form: int, *parameters: int) -> bytes:
    return bytes([form, _VERSION, 0, 0, _VERSION, *parameters]).ljust(HEADER_BYTES, b"\0")
