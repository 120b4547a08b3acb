"""The configuration file, and how it combines with flags."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, get_type_hints

from circle_rewrite.errors import UsageError
from circle_rewrite.passes import expanded
from circle_rewrite.pipeline.options import C_EXTENSIONS, SAMPLE_OPTIONS, Options, pass_names
from circle_rewrite.support.toml import blaming, read_toml, validated

Settings = dict[str, Any]

FILE_NAME = "circle-rewrite.toml"
_PYPROJECT = "pyproject.toml"
_RUN_KEYS = {"jobs": int, "scheduler": str, "report": Sequence[str]}
_PASS_KEYS = ("passes", "enable", "disable")


@dataclass(eq=False, repr=False)
class Config:
    """What a configuration file says."""

    folder: Path
    """What relative paths and globs start from."""
    settings: Settings
    overrides: Sequence[tuple[Sequence[str], Settings]]
    run: Settings
    """What is said of the whole run and not of a model."""
    kind: type[Options] = Options
    _matched: set[int] = field(default_factory=set)

    def unused_overrides(self) -> list[str]:
        """A warning for each that no model has matched so far."""
        unused = (globs for n, (globs, _) in enumerate(self.overrides) if n not in self._matched)
        return [f"the [[override]] for {', '.join(globs)} matches no model" for globs in unused]

    def options_for(self, source: Path, relative: Path, flags: Settings) -> Options:
        """The file's settings, then each override that matches, then the flags."""
        from_here = Path(os.path.relpath(source, self.folder))
        names = [source.name, relative.as_posix(), from_here.as_posix()]
        matching = [n for n, (globs, _) in enumerate(self.overrides) if _matches(names, globs)]
        self._matched.update(matching)
        layers = [self.overrides[number][1] for number in matching]
        merged: Settings = {}
        for layer in (self.settings, *layers, flags):
            merged = _merge(merged, layer)
        return self.kind(**merged)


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


def config_at(path: Path | None) -> Config:
    """That file, or else circle-rewrite.toml or pyproject.toml here, or else no settings."""
    if path:
        return load_config(path)
    for name in (FILE_NAME, _PYPROJECT):
        if Path(name).is_file():
            return load_config(Path(name), required=name == FILE_NAME)
    return NO_CONFIG


def load_config(path: Path, required: bool = True) -> Config:
    with blaming(path):
        table = read_toml(path)
        if path.name == _PYPROJECT or set(table) & {"tool", "project"}:
            table = _tool_table(table, required, alone=path.name != _PYPROJECT)
        return _config(table, path.parent)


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
    keys = {each.name: hints[each.name] for each in fields(Options) if each.name != "metric"}
    settings = _checked(table, keys | _RUN_KEYS | {"override": Sequence[Mapping[str, Any]]}, folder)
    overrides = []
    for override in settings.pop("override", ()):
        own = _checked(override, keys | {"match": Sequence[str]}, folder)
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
    settings = validated(_normalized(table), types)
    for key in _PASS_KEYS:
        expanded(pass_names(settings.get(key, ())))
    return {key: _located(key, value, folder) for key, value in settings.items()}


def _located(key: str, value: Any, folder: Path) -> Any:
    """Paths in the file start from the file's folder."""
    if isinstance(value, list):
        return [_located(key, item, folder) for item in value]
    if key == "c_array" and value not in C_EXTENSIONS:
        return str(folder / value)
    endings = dict.fromkeys(("report", *SAMPLE_OPTIONS), "") | {"rules": ".py", "target": ".toml"}
    return str(folder / value) if key in endings and value.endswith(endings[key]) else value
