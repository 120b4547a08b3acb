"""Takes functions, structs and macros out of the kernels' C files, with all that they need.

A definition is what stands between two empty lines at the top level of a file. Its upper-case
words may be parameters, as if each were a macro. Every distinct set of values gives one copy.
"""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from circle_rewrite.codegen.c.syntax import literal

_COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)
_WORD_OR_SKIPPED = re.compile(r"/\*.*?\*/|\"(?:\\.|[^\"\\])*\"|(?:->|\.)\w+|\b\w+", re.DOTALL)
_BOUNDARY = re.compile(r"\n\n+(?=\S)")
_NAME = re.compile(r"#define (\w+)|struct (\w+) \{|\b(\w+)[(\[]")
_NO_NAME = re.compile(r"/\*.*?\*/|#if[^\n]*|__attribute__\(\(.*?\)\)|ALIGNED\(\d+\)", re.DOTALL)


@cache
def definitions(path: Path) -> dict[str, str]:
    """By name. The file's heading and its includes have none, and are left out."""
    found = {}
    for text in _BOUNDARY.split(path.read_text().strip()):
        if named := _NAME.search(_NO_NAME.sub("", text)):
            found[named[named.lastindex or 0]] = text
    return found


class Library:
    def __init__(self, files: Sequence[Path]) -> None:
        self._known = {name: text for path in files for name, text in definitions(path).items()}
        self._names: dict[str, str] = {}
        self._copies: dict[str, int] = {}
        self.used: dict[str, str] = {}
        """The text of each copy, after those that it needs."""

    def use(self, name: str, parameters: Mapping[str, Any]) -> str:
        """The name of the copy for these parameters."""
        return self.add(name, self.resolve(self._known[name], parameters, name))

    def add(self, name: str, text: str) -> str:
        """The name of the copy of a finished definition."""
        if text not in self._names:
            count = self._copies[name] = self._copies.get(name, 0) + 1
            own = self._names[text] = name if count == 1 else f"{name}_{count}"
            self.used[own] = _WORD_OR_SKIPPED.sub(lambda m: own if m[0] == name else m[0], text)
        return self._names[text]

    def resolve(self, text: str, parameters: Mapping[str, Any], own: str = "") -> str:
        """The text with its parameters filled in. Every definition that it names is used."""

        def replacement(match: re.Match[str]) -> str:
            if (word := match[0]) in parameters:
                return self.resolve(literal(parameters[word]), parameters)
            return self.use(word, parameters) if word in self._known and word != own else word

        return _WORD_OR_SKIPPED.sub(replacement, text)

    def fields(self, struct: str) -> list[str]:
        body = _COMMENT.sub("", self._known[struct]).partition("{")[2]
        return re.findall(r"(\w+)(?:\[\w+\])*\s*[,;]", body)
