"""Helpers for version rules. A file states the oldest kernel version that can run an operator."""

from collections.abc import Callable, Mapping
from typing import Any

from circle_rewrite.ir import DType, Node

F16, I8, U8, I16 = DType.FLOAT16, DType.INT8, DType.UINT8, DType.INT16
I32, I64, U32, BOOL, STRING = DType.INT32, DType.INT64, DType.UINT32, DType.BOOL, DType.STRING

Condition = DType | Callable[[Node], Any]


def first_that_holds(cases: Mapping[Condition, int]) -> Callable[[Node], int]:
    """A version rule from a table. A type in it is that of the first data operand."""

    def version(node: Node) -> int:
        dtype = node.data[0].dtype
        for condition, number in cases.items():
            if condition is dtype if isinstance(condition, DType) else condition(node):
                return number
        return 1

    return version


def rank_above(limit: int) -> Condition:
    return lambda node: (node.data[0].rank or 0) > limit


def is_plain_int16(node: Node) -> bool:
    return node.x.dtype is I16 and not node.x.quantization


ALWAYS: Condition = bool
INT8_THEN_INT16 = {I16: 3, I8: 2}


def needed_version(node: Node) -> int:
    """A node that a rule proposes gets its version only when it joins a graph."""
    return node.version if node.graph else max(node.version, node.op.version(node))
