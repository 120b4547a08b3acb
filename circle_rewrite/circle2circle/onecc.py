"""The [one-optimize] section of a onecc configuration."""

import configparser
from dataclasses import dataclass, field
from pathlib import Path

from circle_rewrite.circle2circle.switches import FLAGS, PASS_SWITCHES, SPARSIFY
from circle_rewrite.errors import UsageError
from circle_rewrite.support.spelling import known
from circle_rewrite.support.toml import blaming

SECTION = "one-optimize"
_TEXTS = ("input_path", "output_path", "change_outputs")
_SWITCHES = (*PASS_SWITCHES, *FLAGS, *SPARSIFY)
_OFF = ("", "false", "0", "n")
_PLAINLY_ON = ("true", "1", "y", "yes", "on")


@dataclass
class Onecc:
    switches: list[str] = field(default_factory=list)
    turned_off: list[str] = field(default_factory=list)
    texts: dict[str, str] = field(default_factory=dict)
    """The paths and change_outputs, where they are given."""
    notes: list[str] = field(default_factory=list)


def read_onecc(path: Path, section: str = SECTION) -> Onecc:
    """Read it as ONE does: keys are case-sensitive, and all but a few values mean "on"."""
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"))
    parser.optionxform = str  # type: ignore[assignment, method-assign]
    with blaming(path):
        try:
            parser.read_string(path.read_text(encoding="utf-8-sig"), path.name)
        except configparser.Error as error:
            raise UsageError(" ".join(str(error).split())) from error
        if not parser.has_section(section):
            raise UsageError(f"there is no [{section}] section")
        found = Onecc(parser.get("onecc", "include", fallback="").split())
        if others := [group for group in found.switches if group != "O1"]:
            raise UsageError(f"include={others[0]} is not implemented; the only group is O1")
        for key, value in parser[section].items():
            if key == "include":
                raise UsageError("include belongs in the [onecc] section")
            if known("key", key, (*_TEXTS, *_SWITCHES)) in _TEXTS:
                found.texts |= {key: value} if value else {}
            elif value.lower() in _OFF:
                found.turned_off.append(key)
            else:
                found.switches.append(key)
                if value.lower() not in _PLAINLY_ON:
                    found.notes.append(f"{path}: {key}={value} means on, as in onecc; False is off")
    return found
