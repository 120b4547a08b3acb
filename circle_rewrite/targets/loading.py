"""Reads a target's TOML file."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from circle_rewrite.analysis.cost import CostModel
from circle_rewrite.analysis.memory.kernels import EVERY_OVERLAP, XTENSA_KEEPS_APART
from circle_rewrite.analysis.memory.model import REFERENCE
from circle_rewrite.errors import UsageError
from circle_rewrite.formats import StrPath
from circle_rewrite.ir import DType
from circle_rewrite.ops import builtin_op
from circle_rewrite.schema import schema_of
from circle_rewrite.support.spelling import known, unknown
from circle_rewrite.support.toml import Table, blaming, read_toml, validated
from circle_rewrite.targets.checks import NodeCheck, all_checks
from circle_rewrite.targets.costs import COST_NAMES, cost_model
from circle_rewrite.targets.kernel import Kernel, TypeRule, Types
from circle_rewrite.targets.target import (
    GENERATED_KERNELS,
    GPU_RUNTIME,
    LIBRARIES,
    MICRO_RUNTIME,
    PORTABLE_KERNELS,
    XTENSA,
    Target,
)

_DATA = Path(__file__).parent / "data"
_TYPES = {name: dtype for dtype in DType for name in (dtype.short_name, str(dtype))}
_RUNTIMES = (MICRO_RUNTIME, GPU_RUNTIME)
_NAMES, _TABLE = Sequence[str], Mapping[str, Any]
_FILE_KEYS = {
    "name": str, "summary": str, "extends": str, "runtime": str, "falls_back": bool,
    "cost": str, "memory": str, "in_place": bool, "compiler": str, "generated_kernels": str,
    "libraries": _NAMES, "aliases": _NAMES,
    "passes": _NAMES, "model_checks": _NAMES, "only": _NAMES, "without": _NAMES, "custom": _NAMES,
    "every_operator": _TABLE, "operators": _TABLE,
}  # fmt: skip
_KERNEL_KEYS = {
    "types": _NAMES, "index_types": _NAMES, "constant": _NAMES, "checks": _NAMES,
    "min_rank": int, "max_rank": int, "max_broadcast_rank": int, "max_version": int,
    "options": Mapping[str, Sequence[float | bool]],
}  # fmt: skip


def builtin_targets() -> list[str]:
    return sorted(path.stem for path in _DATA.glob("*.toml"))


def load_target(name_or_path: StrPath) -> Target:
    """A built-in target by its name, or the user's own by the path of its file."""
    given, names = os.fspath(name_or_path), builtin_targets()
    if not given.endswith(".toml") and (name := _builtin_name(given)):
        return _builtin_target(name)
    if not (given.endswith(".toml") or os.path.isfile(given)):
        problem = unknown("target", given, [*names, *_aliases()])
        raise UsageError(
            f"{problem} (give {', '.join(names)} or a .toml file; tflm suits any microcontroller)"
        )
    with blaming(given):
        return _target({"name": Path(given).stem} | _extended(read_toml(Path(given))))


@cache
def kernels_of(name: str) -> Target:
    """A built-in target without its costs, for questions of what runs there."""
    table = {key: value for key, value in _builtin_table(name).items() if key != "cost"}
    return _target({"name": name} | table)


def _builtin_name(given: str) -> str | None:
    name = given.lower()
    return name if name in builtin_targets() else _aliases().get(name)


@cache
def _aliases() -> dict[str, str]:
    """The other cores that each built-in target covers."""
    tables = {name: read_toml(_DATA / f"{name}.toml") for name in builtin_targets()}
    return {alias: name for name, table in tables.items() for alias in table.get("aliases", ())}


@cache
def _builtin_target(name: str) -> Target:
    return _target({"name": name} | _builtin_table(name))


@cache
def _builtin_table(name: str) -> Table:
    return _extended(read_toml(_DATA / f"{name}.toml"))


def _extended(table: Table) -> Table:
    """A file's table, merged into that of the target that it extends."""
    if isinstance(table.get("operators"), list):
        raise UsageError("'operators' has to be a table: the key for a list of names is 'only'")
    own = validated(table, _FILE_KEYS)
    base: Table = {}
    if "extends" in own:
        name = _builtin_name(own["extends"]) or own["extends"]
        base = _builtin_table(known("target", name, builtin_targets()))
    common = validated(own.get("every_operator", {}), _KERNEL_KEYS, "every_operator")
    custom = [*base.get("custom", ()), *own.get("custom", ())]
    merged = {
        "custom": custom,
        "operators": _operators(own, base, custom),
        "every_operator": base.get("every_operator", common),
        "further_limits": [*base["further_limits"], common] if base else [],
        "passes": [*base.get("passes", ()), *own.get("passes", ())],
    }
    return base | own | merged


def _operators(own: Table, base: Table, custom: list[str]) -> Table:
    entries, without = own.get("operators", {}), own.get("without", ())
    names = {*schema_of("circle").codes["BuiltinOperator"], *custom}
    for kind in (*entries, *own.get("only", ()), *without):
        if kind not in names:
            offer = kind.upper() if kind.upper() in names else None
            problem = f"write {kind!r} as {offer!r}" if offer else unknown("operator", kind, names)
            raise UsageError(f"{problem} (custom operators are declared in 'custom')")
    operators: Table = {kind: {} for kind in custom}
    operators |= base["operators"] if base else {kind: {} for kind in own.get("only", ())}
    for kind, entry in entries.items():
        operators[kind] = operators.get(kind, {}) | validated(entry, _KERNEL_KEYS, kind)
    kept = {*own.get("only", operators), *own.get("custom", ())} - set(without)
    if not kept:
        raise UsageError("the target has no operators")
    if lacking := min(kept - operators.keys(), default=None):
        advice = f"if the firmware has one, add `{lacking} = {{}}` under [operators]"
        raise UsageError(f"{own['extends']} has no kernel for {lacking}: {advice}")
    return {kind: entry for kind, entry in operators.items() if kind in kept}


def _target(table: Table) -> Target:
    further = [_kernel({}, each).unsupported_reason for each in table["further_limits"] if each]
    libraries = [known("library", name, LIBRARIES) for name in table.get("libraries", LIBRARIES)]
    kernels = {}
    for kind, entry in table["operators"].items():
        _check_names(kind, entry)
        kernels[kind] = _kernel(entry, table["every_operator"], further)
    generated = table.get("generated_kernels", PORTABLE_KERNELS)
    target = Target(
        name=table["name"],
        summary=table.get("summary", ""),
        kernels=kernels,
        custom=frozenset(table["custom"]),
        passes=table["passes"],
        runtime=known("runtime", table["runtime"], _RUNTIMES) if "runtime" in table else None,
        cost=_cost(table, libraries),
        libraries=libraries,
        compiler=known("compiler", table["compiler"], ["vela"]) if "compiler" in table else None,
        falls_back=table.get("falls_back", False),
        generated_kernels=known("generated_kernels", generated, GENERATED_KERNELS),
    )
    checks = all_checks().of_models | {
        name: partial(check, target.unsupported_reason)
        for name, check in all_checks().with_targets.items()
    }
    names = table.get("model_checks", ())
    return replace(target, model_checks=[checks[known("check", name, checks)] for name in names])


def _cost(table: Table, libraries: Sequence[str]) -> CostModel:
    cost = cost_model(known("cost", table["cost"], COST_NAMES)) if "cost" in table else CostModel()
    memory = cost.memory
    if "memory" in table:
        from circle_rewrite.targets.esp32_s3 import Esp32S3

        known("memory", table["memory"], ["esp32-s3"])
        memory = Esp32S3()
    in_place = EVERY_OVERLAP - XTENSA_KEEPS_APART if XTENSA in libraries else EVERY_OVERLAP
    if not table.get("in_place", True):
        memory, in_place = memory or REFERENCE, frozenset()
    return replace(cost, memory=memory and replace(memory, in_place=in_place))


def _check_names(kind: str, entry: Table) -> None:
    op = builtin_op(kind)
    for name in entry.get("constant", ()):
        known(f"{kind} operand", name, op.operands)
    for name in entry.get("options", ()) if op.defaults else ():
        known(f"{kind} option", name, op.defaults)


def _kernel(own: Table, common: Table, further: Sequence[NodeCheck] = ()) -> Kernel:
    """Checks and the limits on options add up. Any other key replaces the common one."""
    entry, checks = common | own, all_checks().of_nodes
    entry["options"] = common.get("options", {}) | own.get("options", {})
    names = *common.get("checks", ()), *own.get("checks", ())
    entry["checks"] = [*(checks[known("check", name, checks)] for name in names), *further]
    if "types" in entry:
        entry["types"] = [_type_rule(text) for text in entry["types"]]
    if "index_types" in entry:
        entry["index_types"] = frozenset().union(*map(_choice, entry["index_types"]))
    return Kernel(**entry)


@cache
def _type_rule(text: str) -> TypeRule:
    operands, arrow, results = text.partition("->")
    return TypeRule(_types(operands), _types(results if arrow else operands))


def _types(text: str) -> Types:
    return tuple(map(_choice, text.split() or ["*"]))


def _choice(word: str) -> frozenset[DType]:
    if word == "*":
        return frozenset(DType)
    return frozenset(_TYPES[known("type", name, _TYPES)] for name in word.split("|"))
