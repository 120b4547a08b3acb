"""What differs between the file formats, beyond their schemas."""

from typing import Any, NamedTuple

from circle_rewrite.errors import ModelError
from circle_rewrite.schema import Schema, schema_of

_OLD_FIELD_LIMIT = 127


class Dialect(NamedTuple):
    name: str
    identifier: bytes
    version: int

    @property
    def schema(self) -> Schema:
        return schema_of(self.name)

    def operator_name(self, fields: dict[str, Any]) -> str:
        """The builtin operator of an OperatorCode table. One too new for a name gets "#code"."""
        code = self._code(fields["deprecated_builtin_code"], fields["builtin_code"])
        return self.schema.names["BuiltinOperator"].get(code) or f"#{code}"

    def operator_code(self, name: str) -> dict[str, int]:
        code = int(name[1:]) if name[0] == "#" else self.schema.codes["BuiltinOperator"].get(name)
        if code is None:
            raise ModelError(f"a .{self.name} file cannot hold the operator {name}")
        old = code if -_OLD_FIELD_LIMIT - 1 <= code < _OLD_FIELD_LIMIT else _OLD_FIELD_LIMIT
        return {"deprecated_builtin_code": old, "builtin_code": code}

    def _code(self, old: int, new: int) -> int:
        return max(old, new)


class _Circle(Dialect):
    def _code(self, old: int, new: int) -> int:
        # Circle's own codes are negative, so the larger field would be the unset one.
        return new if old in (0, _OLD_FIELD_LIMIT) else old


TFLITE = Dialect("tflite", b"TFL3", 3)
CIRCLE = _Circle("circle", b"CIR0", 0)
DIALECTS = {dialect.name: dialect for dialect in (TFLITE, CIRCLE)}
FORMATS = tuple(DIALECTS)
