"""Table layouts and enums of the file formats, as `schema/derive.py` wrote them."""

import json
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple


class Field(NamedTuple):
    slot: int
    name: str
    type: str
    """A `struct` code, "string", a table's name, "[element]" or "|Union"."""
    default: Any


class Schema:
    """Its views are made on first use, since most runs need little of the other format."""

    def __init__(self, description: dict[str, Any]) -> None:
        self._layouts: dict[str, list[list[Any]]] = description["tables"]
        self.codes: dict[str, dict[str, int]] = description["enums"]

    @cached_property
    def tables(self) -> dict[str, list[Field]]:
        return {name: list(map(Field._make, fields)) for name, fields in self._layouts.items()}

    @cached_property
    def names(self) -> dict[str, dict[int, str]]:
        return {
            enum: {code: name for name, code in members.items()}
            for enum, members in self.codes.items()
        }

    def defaults(self, table: str) -> dict[str, Any]:
        return {name: default for _, name, _, default in self._layouts[table]}


@cache
def schema_of(format_name: str) -> Schema:
    return Schema(json.loads(Path(__file__).with_name(f"{format_name}.json").read_bytes()))
