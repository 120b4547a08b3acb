"""Table layouts and enums of the file formats, as `schema/derive.py` wrote them."""

import json
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple


class Field(NamedTuple):
    slot: int
    name: str
    type: str
    """A `struct` code, "string", a table's name, "[element]" or "|Union"."""
    default: Any


class Schema:
    def __init__(self, description: dict[str, Any]) -> None:
        self.tables = {name: list(map(Field._make, t)) for name, t in description["tables"].items()}
        self.codes: dict[str, dict[str, int]] = description["enums"]
        self.names = {enum: {v: k for k, v in codes.items()} for enum, codes in self.codes.items()}

    def defaults(self, table: str) -> dict[str, Any]:
        return {field.name: field.default for field in self.tables[table]}


@cache
def schema_of(format_name: str) -> Schema:
    return Schema(json.loads(Path(__file__).with_name(f"{format_name}.json").read_bytes()))
