"""The configuration file, and how it combines with flags."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import fields
from fnmatch import fnmatch
from pathlib import Path
from types import UnionType
from typing import Any, NamedTuple, Union, get_args, get_origin, get_type_hints

from circle_rewrite.errors import UsageError
from circle_rewrite.options import C_EXTENSIONS, Options, pass_names
from circle_rewrite.passes import select_passes
from circle_rewrite.spelling import unknown
from circle_rewrite.toml import read_toml

Settings = dict[str, Any]

FILE_NAME = "circle-rewrite.toml"
_PYPROJECT = "pyproject.toml"
_RUN_KEYS = {"jobs": int, "scheduler": str, "report": Sequence[str]}
_PASS_KEYS = ("passes", "enable", "disable")
_TYPE_WORDS = {
    bool: "true or false", int: "a whole number", float: "a number", str: "text",
    Sequence: "a list", Mapping: "a table",
}  # fmt: skip


class Config(NamedTuple):
    folder: Path
    """What relative paths and globs start from."""
    settings: Settings
    overrides: Sequence[tuple[Sequence[str], Settings]]
    run: Settings
    """What is said of the whole run and not of a model."""

    def options_for(self, source: Path, relative: Path, flags: Settings) -> Options:
        """The file's settings, then each override that matches, then the flags."""
        from_here = Path(os.path.relpath(source, self.folder))
        names = [source.name, relative.as_posix(), from_here.as_posix()]
        layers = [own for globs, own in self.overrides if _matches(names, globs)]
        merged: Settings = {}
        for layer in (self.settings, *layers, flags):
            merged = _merge(merged, layer)
        return Options(**merged)


NO_CONFIG = Config(Path(), {}, (), {})


def _matches(names: list[str], globs: Sequence[str]) -> bool:
    forms = [form for glob in globs for form in _forms(glob)]
    return any(fnmatch(name.lower(), form) for name in names for form in forms)


def _forms(glob: str) -> list[str]:
    """`**/` may stand for no folder at all, and a folder stands for all that is in it."""
    glob = glob.lower().replace("\\", "/")
    forms = glob, glob.replace("**/", ""), glob.rstrip("/") + "/*"
    return [form.removeprefix("./") for form in forms]


def _merge(base: Settings, layer: Settings) -> Settings:
    """Later settings win. Passes are switched one by one, until `passes` starts afresh."""
    merged = base | layer
    earlier = {} if "passes" in layer else base
    for key, opposite in (("enable", "disable"), ("disable", "enable")):
        undone = pass_names(layer.get(opposite, ()))
        kept = [name for name in earlier.get(key, ()) if name not in undone]
        merged[key] = kept + pass_names(layer.get(key, ()))
    return merged


def find_config(folder: Path) -> Config:
    """circle-rewrite.toml in this folder, or else its pyproject.toml, or else no settings."""
    for name in (FILE_NAME, _PYPROJECT):
        if (folder / name).is_file():
            return load_config(folder / name, required=name == FILE_NAME)
    return NO_CONFIG


def load_config(path: Path, required: bool = True) -> Config:
    table = read_toml(path)
    try:
        if path.name == _PYPROJECT or set(table) & {"tool", "project"}:
            table = _tool_table(table, required, alone=path.name != _PYPROJECT)
        return _config(_normalized(table), path.parent)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from error


def _tool_table(document: Settings, required: bool, alone: bool) -> Settings:
    tools = document.get("tool")
    found = _normalized(tools).get("circle_rewrite") if isinstance(tools, dict) else None
    if found is None and not required:
        return {}
    if not isinstance(found, dict):
        raise UsageError("it has no table [tool.circle-rewrite]")
    if alone and (stray := set(_normalized(document)) & {each.name for each in fields(Options)}):
        raise UsageError(f"{min(stray)} belongs inside [tool.circle-rewrite]")
    return found


def _config(table: Settings, folder: Path) -> Config:
    hints = get_type_hints(Options)
    keys = {each.name: hints[each.name] for each in fields(Options)}
    settings = _checked(table, keys | _RUN_KEYS | {"override": Sequence[Mapping[str, Any]]}, folder)
    overrides = []
    for override in settings.pop("override", ()):
        own = _checked(_normalized(override), keys | {"match": Sequence[str]}, folder)
        if "match" not in own:
            raise UsageError("an [[override]] needs `match`, the glob that it applies to")
        overrides.append((own.pop("match"), own))
    run = {key: settings.pop(key) for key in _RUN_KEYS if key in settings}
    if run.get("jobs", 1) < 1:
        raise UsageError("jobs has to be at least 1")
    return Config(folder, settings, overrides, run)


def _normalized(table: Mapping[str, Any]) -> Settings:
    return {key.replace("-", "_"): value for key, value in table.items()}


def _checked(table: Settings, types: Mapping[str, Any], folder: Path) -> Settings:
    settings = {}
    for key, value in table.items():
        if key not in types:
            raise UsageError(unknown("key", key, types))
        if not _is_a(value, types[key]) and _is_a([value], types[key]):
            value = [value]
        if not _is_a(value, types[key]):
            raise UsageError(f"{key} has to be {_in_words(types[key])}, not {value!r}")
        if key in _PASS_KEYS:
            select_passes(pass_names(value))
        settings[key] = _located(key, value, folder)
    return settings


def _located(key: str, value: Any, folder: Path) -> Any:
    """Paths in the file start from the file's folder."""
    if isinstance(value, list):
        return [_located(key, item, folder) for item in value]
    if key == "c_array" and value not in C_EXTENSIONS:
        return str(folder / value)
    endings = {"report": "", "verify_data": "", "rules": ".py", "target": ".toml"}
    return str(folder / value) if key in endings and value.endswith(endings[key]) else value


def _is_a(value: Any, kind: Any) -> bool:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return any(_is_a(value, argument) for argument in arguments)
    if origin is Sequence:
        return isinstance(value, list) and all(_is_a(item, arguments[0]) for item in value)
    if origin is Mapping:
        return isinstance(value, dict) and all(_is_a(item, arguments[1]) for item in value.values())
    return kind is Any or type(value) is kind or (kind is float and type(value) is int)


def _in_words(kind: Any) -> str:
    alternatives = get_args(kind) if get_origin(kind) in (Union, UnionType) else [kind]
    words = (_TYPE_WORDS.get(get_origin(each) or each) for each in alternatives)
    return " or ".join(filter(None, words))
