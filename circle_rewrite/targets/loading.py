"""Reading a target's TOML file."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from circle_rewrite.errors import UsageError
from circle_rewrite.formats import StrPath
from circle_rewrite.ir import DType
from circle_rewrite.ops import builtin_op
from circle_rewrite.passes import all_passes
from circle_rewrite.schema import schema_of
from circle_rewrite.spelling import unknown
from circle_rewrite.targets.checks import all_checks
from circle_rewrite.targets.kernel import Kernel, TypeRule, Types
from circle_rewrite.targets.target import Target
from circle_rewrite.toml import read_toml

Table = dict[str, Any]

_DATA = Path(__file__).parent / "data"
_TYPES = {dtype.short_name: dtype for dtype in DType}
_FILE_KEYS: Mapping[str, type] = {
    "name": str, "summary": str, "extends": str, "runtime": str, "falls_back": bool,
    "passes": list, "model_checks": list, "only": list, "without": list, "custom": list,
    "every_operator": dict, "operators": dict,
}  # fmt: skip
_KERNEL_KEYS: Mapping[str, type] = {
    "types": list, "index_types": list, "constant": list, "checks": list, "options": dict,
    "min_rank": int, "max_rank": int, "max_broadcast_rank": int, "max_version": int,
}  # fmt: skip
_TOML_NAMES = {
    str: "a string", bool: "true or false", int: "an integer", list: "a list of strings",
    dict: "a table",
}  # fmt: skip


def builtin_targets() -> list[str]:
    return sorted(path.stem for path in _DATA.glob("*.toml"))


def load_target(name_or_path: StrPath) -> Target:
    """A built-in target by its name, or the user's own by the path of its file."""
    given = os.fspath(name_or_path)
    if given not in builtin_targets() and not (given.endswith(".toml") or os.path.isfile(given)):
        problem = unknown("target", given, builtin_targets())
        raise UsageError(f"{problem} (give {', '.join(builtin_targets())} or a .toml file)")
    path = _DATA / f"{given}.toml" if given in builtin_targets() else Path(given)
    table = read_toml(path)
    try:
        return _target({"name": path.stem} | _extended(table))
    except UsageError as error:
        raise UsageError(f"{given}: {error}") from error


def _extended(table: Table) -> Table:
    """A file's table, laid over that of the target that it extends."""
    own = _checked(table, _FILE_KEYS, "the file")
    base: Table = {}
    if "extends" in own:
        name = _known("target", own["extends"], builtin_targets())
        base = _extended(read_toml(_DATA / f"{name}.toml"))
    custom = own.get("custom", ())
    operators: Table = {kind: {} for kind in custom} | base.get("operators", {})
    for kind, entry in own.get("operators", {}).items():
        if kind.isupper() and kind not in operators:
            _known("operator", kind, schema_of("circle").codes["BuiltinOperator"])
        operators[kind] = operators.get(kind, {}) | _checked(entry, _KERNEL_KEYS, kind)
    for kind in (*own.get("only", ()), *own.get("without", ())):
        _known("operator", kind, operators)
    kept = {*own.get("only", operators), *custom} - set(own.get("without", ()))
    if not kept:
        raise UsageError("the target has no operators")
    common = _checked(own.get("every_operator", {}), _KERNEL_KEYS, "every_operator")
    merged = {
        "operators": {kind: entry for kind, entry in operators.items() if kind in kept},
        "every_operator": _overlaid(base.get("every_operator", {}), common),
        "passes": [*base.get("passes", ()), *own.get("passes", ())],
    }
    return base | own | merged


def _overlaid(common: Table, own: Table) -> Table:
    """Checks and the limits on options add up. Any other key replaces the common one."""
    checks = [*common.get("checks", ()), *own.get("checks", ())]
    options = common.get("options", {}) | own.get("options", {})
    return common | own | {"checks": checks, "options": options}


def _target(table: Table) -> Target:
    checks = all_checks()[1]
    return Target(
        name=table["name"],
        summary=table.get("summary", ""),
        kernels={
            kind: _kernel(kind, entry, table["every_operator"])
            for kind, entry in table["operators"].items()
        },
        model_checks=[checks[_known("check", n, checks)] for n in table.get("model_checks", ())],
        passes=[_known("pass", name, all_passes()) for name in table["passes"]],
        runtime=table.get("runtime"),
        falls_back=table.get("falls_back", False),
    )


def _kernel(kind: str, own: Table, common: Table) -> Kernel:
    op, checks = builtin_op(kind), all_checks()[0]
    for name in own.get("constant", ()):
        _known(f"{kind} operand", name, op.operands)
    for name in own.get("options", ()) if op.defaults else ():
        _known(f"{kind} option", name, op.defaults)
    entry = _overlaid(common, own)
    if not all(isinstance(allowed, list) for allowed in entry["options"].values()):
        raise UsageError(f"each option of {kind} needs a list of the values that it may have")
    entry["checks"] = [checks[_known("check", name, checks)] for name in entry["checks"]]
    if "types" in entry:
        entry["types"] = [_type_rule(text) for text in entry["types"]]
    if "index_types" in entry:
        entry["index_types"] = frozenset().union(*map(_choice, entry["index_types"]))
    return Kernel(**entry)


def _type_rule(text: str) -> TypeRule:
    operands, arrow, results = text.partition("->")
    return TypeRule(_types(operands), _types(results if arrow else operands))


def _types(text: str) -> Types:
    return tuple(map(_choice, text.split() or ["*"]))


def _choice(word: str) -> frozenset[DType]:
    if word == "*":
        return frozenset(DType)
    return frozenset(_TYPES[_known("type", name, _TYPES)] for name in word.split("|"))


def _known(kind: str, name: str, names: Iterable[str]) -> str:
    if name not in names:
        raise UsageError(unknown(kind, name, names))
    return name


def _checked(table: Any, keys: Mapping[str, type], place: str) -> Table:
    if not isinstance(table, dict):
        raise UsageError(f"{place} has to be a table")
    for key, value in table.items():
        wanted = keys[_known("key", key, keys)]
        items = value if isinstance(value, list) else []
        if type(value) is not wanted or not all(isinstance(item, str) for item in items):
            raise UsageError(f"{key!r} of {place} has to be {_TOML_NAMES[wanted]}")
    return table
