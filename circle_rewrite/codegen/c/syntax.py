"""Numbers, types and names as C text."""

import math
import re
import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np

from circle_rewrite.ir import Array, DType

WIDTH = 100
INDENT = "    "
_BYTES = {byte: f"{byte}," for byte in range(-128, 256)}


def c_type(dtype: DType) -> str:
    """A bool is a byte that holds 0 or 1."""
    return {DType.FLOAT32: "float", DType.BOOL: "uint8_t"}.get(dtype, f"{dtype}_t")


def literal(value: Any) -> str:
    """Text stays as it is, and a sequence becomes an initializer."""
    if isinstance(value, str):
        return value
    if isinstance(value, float | np.floating):
        if not math.isfinite(value):
            return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
        return f"{np.float32(value)!s}f"
    if isinstance(value, Iterable):
        return "{" + ", ".join(map(literal, value)) + "}"
    number = int(value)
    if number >= 2**63:
        return f"{number}u"
    # C has no negative literals, and the magnitude of these does not fit their type.
    return f"({number + 1} - 1)" if number in (-(2**31), -(2**63)) else str(number)


def initializer(items: list[str]) -> str:
    """The lines between an array's braces. Each item ends with its comma."""
    count = max(1, (WIDTH - len(INDENT)) // max(map(len, items)))
    return "\n".join(INDENT + "".join(items[i : i + count]) for i in range(0, len(items), count))


def elements(numbers: Array) -> str:
    if numbers.itemsize == 1:
        return initializer([_BYTES[byte] for byte in numbers.ravel().tolist()])
    if numbers.dtype.kind == "f" and np.isfinite(numbers).all():
        return initializer([f"{number!s}f," for number in numbers.ravel()])
    return initializer([f"{literal(number)}," for number in numbers.ravel().tolist()])


def as_text(name: str, most: int = 80) -> str:
    """A name from a model for a comment: nothing in it can end that, or join two lines."""
    safe = re.sub(r"[^\w /.,:;=+()\[\]<>#@-]", "_", name, flags=re.ASCII)
    return safe if len(safe) <= most else f"...{safe[3 - most :]}"


def block(opening: str, lines: Iterable[str]) -> list[str]:
    return [f"{opening} {{".lstrip(), *(textwrap.indent(line, INDENT) for line in lines), "}"]


def loop(index: str, count: int, lines: Iterable[str]) -> list[str]:
    return block(f"for (int32_t {index} = 0; {index} < {count}; {index}++)", lines)


def sum_of(*terms: tuple[int, str]) -> str:
    """Factors and what they multiply, which is empty for a plain number."""
    text = ""
    for factor, name in terms:
        if factor:
            size = abs(factor)
            term = str(size) if not name else name if size == 1 else f"{name} * {size}"
            text += f" {'-' if factor < 0 else '+'} {term}"
    return text[3:] if text.startswith(" +") else f"-{text[3:]}" if text else "0"
