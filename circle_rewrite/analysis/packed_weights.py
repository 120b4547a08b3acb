"""Weights as indices into tables, and the numbers that a TFLM_DECODE stands for."""

import math

import numpy as np

from circle_rewrite.analysis.memory.decoding import HEADER_BYTES, MASK, TABLES
from circle_rewrite.ir import Array, Value
from circle_rewrite.ir.dims import is_static


def tables_of(rows: Array) -> tuple[Array, Array]:
    """For rows of int8: the numbers that each holds, [rows, entries], and its indices into them."""
    own, numbers = np.arange(len(rows))[:, None], rows.view(np.uint8)
    occurs = np.zeros((len(rows), 256), bool)
    occurs[own, numbers] = True
    tables = np.argsort(~occurs, axis=1, kind="stable")[:, : occurs.sum(1).max()]
    return tables.astype(np.int8), (occurs.cumsum(1) - 1).astype(np.uint8)[own, numbers]


def decoded(packed: Value, ancillary: Value, result: Value) -> Array | None:
    """None for another form than tables or a mask, and for operands that do not fit the result."""
    if packed.array is None or ancillary.array is None or not is_static(result.shape):
        return None
    stream = np.unpackbits(np.frombuffer(packed.array.tobytes(), np.uint8))
    content, dtype, scales = ancillary.array.tobytes(), result.dtype.numpy, result.quantization
    if len(content) < HEADER_BYTES or (content[1], content[4]) != (1, 1) or result.dtype.bits < 8:
        return None
    size, count = math.prod(result.shape), len(scales.scales) if scales else 1
    form, bits, entries = content[0], content[5] & 7, content[6]
    stored = (len(content) - HEADER_BYTES) // dtype.itemsize
    numbers = np.frombuffer(content, dtype, stored, HEADER_BYTES)
    is_last = scales and scales.axis == len(result.shape) - 1
    channels = np.arange(size) % count if is_last else np.arange(size) * count // max(size, 1)
    if form == TABLES and 0 < size * bits <= len(stream):
        digits = stream[: size * bits].reshape(size, bits)
        places = channels * entries + (np.packbits(digits, axis=1)[:, 0] >> 8 - bits)
        return numbers[places].reshape(result.shape) if places.max() < stored else None
    if form == MASK and size <= len(stream) and (kept := stream[:size] > 0).sum() <= stored:
        zeros = np.resize(scales.zero_points if scales else 0, count)[channels].astype(dtype)
        zeros[kept] = numbers[: kept.sum()]
        return np.asarray(zeros.reshape(result.shape))
    return None
