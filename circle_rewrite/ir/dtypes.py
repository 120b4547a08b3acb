"""Element types."""

from __future__ import annotations

from enum import Enum
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]


class DType(Enum):
    """Members carry the schema's name, their width in a file and the NumPy type that holds them."""

    FLOAT32 = "f32", 32, "<f4"
    FLOAT16 = "f16", 16, "<f2"
    FLOAT64 = "f64", 64, "<f8"
    BFLOAT16 = "bf16", 16, None
    FLOAT8_E4M3FN = "f8e4m3", 8, None
    FLOAT8_E5M2 = "f8e5m2", 8, None
    MXFP4 = "mxfp4", 4, None
    MXINT8 = "mxi8", 8, None
    GGML_Q4_0 = "ggml_q4_0", 0, None
    GGML_Q4_1 = "ggml_q4_1", 0, None
    GGML_Q8_0 = "ggml_q8_0", 0, None
    GGML_Q8_1 = "ggml_q8_1", 0, None
    INT8 = "i8", 8, "i1"
    INT16 = "i16", 16, "<i2"
    INT32 = "i32", 32, "<i4"
    INT64 = "i64", 64, "<i8"
    UINT8 = "u8", 8, "u1"
    UINT16 = "u16", 16, "<u2"
    UINT32 = "u32", 32, "<u4"
    UINT64 = "u64", 64, "<u8"
    INT4 = "i4", 4, "i1"
    INT2 = "i2", 2, "i1"
    UINT4 = "u4", 4, "u1"
    BOOL = "bool", 8, "?"
    COMPLEX64 = "c64", 64, "<c8"
    COMPLEX128 = "c128", 128, "<c16"
    STRING = "string", 0, None
    RESOURCE = "resource", 0, None
    VARIANT = "variant", 0, None

    def __init__(self, short_name: str, bits: int, numpy: str | None) -> None:
        self.short_name = short_name
        self.bits = bits
        self.has_numpy = numpy is not None
        self.numpy: np.dtype[Any] = np.dtype(numpy or object)
        self.is_integer = self.numpy.kind in "iu"
        self.is_float = self.numpy.kind == "f"

    __hash__ = object.__hash__  # Enum's own hash is Python code, and types key hot tables.

    def __str__(self) -> str:
        return self.name.lower()

    @property
    def limits(self) -> tuple[int, int]:
        """The lowest and the highest integer of a type that NumPy has."""
        return int(np.iinfo(self.numpy).min), int(np.iinfo(self.numpy).max)

    def bytes_for(self, elements: int) -> int:
        return (elements * self.bits + 7) // 8

    @staticmethod
    def of(array: Array) -> DType:
        return _BY_NUMPY[array.dtype]


_BY_NUMPY = {dtype.numpy: dtype for dtype in DType if dtype.bits == 8 * dtype.numpy.itemsize}
