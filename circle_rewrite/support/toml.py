"""Reads the user's settings files, and validates their tables."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import UnionType
from typing import Any, Union, get_args, get_origin

from circle_rewrite.errors import UsageError
from circle_rewrite.support.spelling import known

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Table = dict[str, Any]

_TYPE_WORDS = {
    bool: "true or false", int: "a whole number", float: "a number", str: "text",
    Sequence: "a list", Mapping: "a table",
}  # fmt: skip


@contextmanager
def blaming(path: object) -> Iterator[None]:
    """Turn what is wrong with a settings file into a UsageError that names it."""
    try:
        yield
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path}: it has to be saved as UTF-8") from error
    except (UsageError, tomllib.TOMLDecodeError) as error:
        raise UsageError(f"{path}: {error}") from error


def read_toml(path: Path) -> Table:
    return tomllib.loads(path.read_text(encoding="utf-8-sig"))


def validated(table: Any, types: Mapping[str, Any], place: str = "") -> Table:
    """The table, if `types` has each key and its type hint fits. One item may stand for a list."""
    if not isinstance(table, dict):
        raise UsageError(f"{place} has to be a table")
    valid = {}
    for key, value in table.items():
        hint = types[known("key", key, types)]
        if not (forms := [form for form in (value, [value]) if _is_a(form, hint)]):
            name = f"{place}.{key}" if place else key
            raise UsageError(f"{name} has to be {_in_words(hint)}, not {value!r}")
        valid[key] = forms[0]
    return valid


def _is_a(value: Any, hint: Any) -> bool:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return any(_is_a(value, argument) for argument in arguments)
    if origin is Sequence:
        return isinstance(value, list) and all(_is_a(item, arguments[0]) for item in value)
    if origin is Mapping:
        return isinstance(value, dict) and all(_is_a(item, arguments[1]) for item in value.values())
    return hint is Any or type(value) is hint or (hint is float and type(value) is int)


def _in_words(hint: Any) -> str:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return " or ".join(filter(None, map(_in_words, arguments)))
    items = _in_words(arguments[-1]) if arguments else ""
    return _TYPE_WORDS.get(origin or hint, "") + (f" with {items} in each place" if items else "")
