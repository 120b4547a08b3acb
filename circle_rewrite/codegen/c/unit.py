"""The definitions and constants that a source file has gathered so far."""

import textwrap
from collections.abc import Mapping, Sequence
from hashlib import blake2b
from pathlib import Path
from typing import Any

import numpy as np

from circle_rewrite.codegen.c.library import Library
from circle_rewrite.codegen.c.syntax import INDENT, WIDTH, c_type, elements, initializer, literal
from circle_rewrite.ir import Array, DType

_WORD = 4


class Unit:
    def __init__(self, prefix: str, files: Sequence[Path]) -> None:
        self.prefix = prefix
        """Of every name that other files see."""
        self.library = Library(files)
        self.constants: list[str] = []
        self.function_sizes: dict[str, int] = {}
        self._constant_bytes = 0
        self._names: dict[object, str] = {}
        self._taken: set[str] = set()

    def array(self, name: str, numbers: Array, alignment: int = 1) -> str:
        """Equal arrays are stored once, under the name that came first."""
        numbers = np.ascontiguousarray(numbers)
        key = numbers.dtype, alignment, blake2b(numbers.tobytes()).digest()
        if key not in self._names:
            aligned = f"{self.library.use('ALIGNED', {})}({alignment}) " * (
                alignment > numbers.itemsize
            )
            start = f"{aligned}static const {c_type(DType.of(numbers))} {self._claim(key, name)}"
            self._add(f"{start}[{numbers.size}]", elements(numbers), numbers.nbytes)
        return self._names[key]

    def function(self, name: str, text: str, size: int) -> str:
        """Equal ones are kept once, and their size is counted once."""
        own = self.library.add(name, text)
        self.function_sizes.setdefault(own, size)
        return own

    @property
    def bytes(self) -> int:
        return self._constant_bytes + sum(self.function_sizes.values())

    def record(self, name: str, struct: str, copy: str, values: Mapping[str, Any]) -> str:
        """One struct. C++ before 20 has no designated initializers, so comments name the fields."""
        lines = [INDENT]
        for field in self._fields(struct, values):
            item = f"/* {field} */ {literal(values[field])}, "
            if len(lines[-1]) + len(item) > WIDTH:
                lines.append(INDENT)
            lines[-1] += textwrap.fill(item, WIDTH - 8, subsequent_indent=INDENT * 2) + " "
        body = "\n".join(line.rstrip() for line in lines)
        if (key := (copy, body)) not in self._names:
            size = sum(
                v.nbytes if isinstance(v, np.ndarray) else _WORD * np.size(v)
                for v in values.values()
            )
            self._add(f"static const struct {copy} {self._claim(key, name)}", body, size)
        return self._names[key]

    def records(self, name: str, struct: str, copy: str, columns: Mapping[str, Array]) -> str:
        """An array of structs, from one array for each field."""
        ordered = [columns[field] for field in self._fields(struct, columns)]
        rows = zip(*(column.tolist() for column in ordered), strict=True)
        body = initializer([f"{literal(row)}," for row in rows])
        if (key := (copy, body)) not in self._names:
            start = f"static const struct {copy} {self._claim(key, name)}[{len(ordered[0])}]"
            self._add(start, body, sum(column.nbytes for column in ordered))
        return self._names[key]

    def _fields(self, struct: str, given: Mapping[str, Any]) -> list[str]:
        fields = self.library.fields(struct)
        assert set(fields) == set(given), f"struct {struct} has the fields {fields}"
        return fields

    def _claim(self, key: object, name: str) -> str:
        own, count = name, 1
        while own in self._taken:
            count += 1
            own = f"{name}_{count}"
        self._taken.add(own)
        self._names[key] = own
        return own

    def _add(self, declaration: str, body: str, size: int) -> None:
        self.constants.append(f"{declaration} = {{\n{body}\n}};")
        self._constant_bytes += -(-size // _WORD) * _WORD
