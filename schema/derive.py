"""Derive the table layouts and enums of both formats from their published Python bindings.

Run `python schema/derive.py` after upgrading ai-edge-litert or circle-schema.
"""

import importlib
import inspect
import json
import pkgutil
import re
from pathlib import Path
from types import ModuleType
from typing import Any

DESTINATION = Path(__file__).parent.parent / "circle_rewrite" / "schema"
CIRCLE_RELEASES = [f"v0_{minor}" for minor in range(4, 11)]

STRUCT_CODES = {
    "Bool": "?", "Int8": "b", "Uint8": "B", "Int16": "h", "Uint16": "H", "Int32": "i",
    "Uint32": "I", "Int64": "q", "Uint64": "Q", "Float32": "f", "Float64": "d",
}  # fmt: skip


def field_name(camel_case: str) -> str:
    name = re.sub(r"(?<=.)([A-Z])", r"_\1", camel_case).lower()
    # Rules spell the first often, and the graph holds subgraphs, not their indices.
    name = name.replace("fused_activation_function", "activation")
    # Circle has its own words for BATCH_MATMUL's options, and the graph needs one set.
    name = name.replace("adjoint_lhs", "adj_x").replace("adjoint_rhs", "adj_y")
    return name.replace("subgraph_index", "subgraph").replace("subgraph_indices", "subgraphs")


def referenced_type(module: ModuleType, table: str, field: str) -> str:
    """The type of a field that is stored as an offset, read from the code of its accessor."""
    reader = getattr(module, table)
    accessor = inspect.getsource(getattr(reader, field))
    if "_tab.Union(" in accessor:
        unpack = inspect.getsource(getattr(module, table + "T")._UnPack)
        return "|" + re.findall(rf"(\w+)Creator\([^\n]*\.{field}\(\)", unpack)[0]
    if "_tab.String(" in accessor:
        element = "string"
    elif tables := re.findall(r"obj = (\w+)\(\)", accessor):
        element = tables[0]
    else:
        element = STRUCT_CODES[re.findall(r"Get\(flatbuffers.number_types.(\w+)Flags", accessor)[0]]
    return f"[{element}]" if hasattr(reader, field + "Length") else element


def table_layout(module: ModuleType, table: str) -> list[list[Any]]:
    """One [slot, name, type, default] for each field."""
    fields = []
    for name, adder in vars(module).items():
        if not name.startswith(table + "Add") or not inspect.isfunction(adder):
            continue
        field = name.removeprefix(table + "Add")
        call = r"Prepend(\w+)Slot\((\d+), .*, ([-\w.]+)\)"
        kind, slot, default = re.findall(call, inspect.getsource(adder))[0]
        if kind == "UOffsetTRelative":
            layout = [referenced_type(module, table, field), None]
        else:
            value = json.loads(default)
            layout = [STRUCT_CODES[kind], bool(value) if kind == "Bool" else value]
        fields.append([int(slot), field_name(field), *layout])
    return sorted(fields)


def derive(modules: list[ModuleType]) -> dict[str, dict[str, Any]]:
    """Later modules override earlier ones, but a field that they have dropped is kept."""
    tables: dict[str, list[list[Any]]] = {}
    enums = {}
    for module in modules:
        for name, cls in vars(module).items():
            if not inspect.isclass(cls) or cls.__module__ != module.__name__:
                continue
            if hasattr(cls, "Init"):
                fields = [*tables.get(name, []), *table_layout(module, name)]
                tables[name] = sorted({field[0]: field for field in fields}.values())
            elif not hasattr(cls, "Pack"):
                enums[name] = {k: v for k, v in vars(cls).items() if not k.startswith("_")}
    return {"tables": tables, "enums": enums}


def bindings() -> dict[str, list[ModuleType]]:
    releases = [importlib.import_module(f"circle_schema.{v}.circle") for v in CIRCLE_RELEASES]
    circle_modules = [
        found
        for each in releases
        for found in pkgutil.iter_modules(each.__path__, each.__name__ + ".")
    ]
    return {
        "tflite": [importlib.import_module("ai_edge_litert.schema_py_generated")],
        "circle": [importlib.import_module(found.name) for found in circle_modules],
    }


def render(schema: dict[str, dict[str, Any]]) -> str:
    """JSON with one table or enum a line, so that a schema upgrade is a readable diff."""
    sections = []
    for section, entries in schema.items():
        lines = ",\n".join(f'  "{name}": {json.dumps(entries[name])}' for name in sorted(entries))
        sections.append(f' "{section}": {{\n{lines}\n }}')
    return "{\n" + ",\n".join(sections) + "\n}\n"


if __name__ == "__main__":
    for format_name, format_modules in bindings().items():
        (DESTINATION / f"{format_name}.json").write_text(render(derive(format_modules)))
