"""What version rules are written with. A file states the oldest kernel version that will do."""

from collections.abc import Callable, Mapping
from typing import Any

from circle_rewrite.ir import DType, Node

F16, I8, U8, I16 = DType.FLOAT16, DType.INT8, DType.UINT8, DType.INT16
I32, I64, U32, BOOL, STRING = DType.INT32, DType.INT64, DType.UINT32, DType.BOOL, DType.STRING

Condition = DType | Callable[[Node], Any]


def versions(cases: Mapping[Condition, int], otherwise: int = 1) -> Callable[[Node], int]:
    """A version rule: the first case that holds. A type is that of the first data operand."""

    def version(node: Node) -> int:
        dtype = node.data[0].dtype
        for condition, number in cases.items():
            if condition is dtype if isinstance(condition, DType) else condition(node):
                return number
        return otherwise

    return version


def rank_above(limit: int) -> Condition:
    return lambda node: (node.data[0].rank or 0) > limit


def is_plain_int16(node: Node) -> bool:
    return node.x.dtype is I16 and not node.x.quantization


INT8_THEN_INT16 = versions({I16: 3, I8: 2})
INT8_IS_2 = versions({I8: 2})
