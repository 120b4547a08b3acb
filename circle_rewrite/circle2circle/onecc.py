"""The [one-optimize] section of a onecc configuration."""

import configparser
from dataclasses import dataclass, field
from pathlib import Path

from circle_rewrite.circle2circle.switches import FLAGS, PASS_SWITCHES, SPARSIFY
from circle_rewrite.errors import UsageError
from circle_rewrite.spelling import unknown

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
    found = Onecc()
    parser = _parsed(path)
    if not parser.has_section(section):
        raise UsageError(f"{path}: there is no [{section}] section")
    for group in parser.get("onecc", "include", fallback="").split():
        if group != "O1":
            raise UsageError(f"{path}: include={group} is not implemented; the only group is O1")
        found.switches.append(group)
    for key, value in parser[section].items():
        if key in _TEXTS:
            found.texts |= {key: value} if value else {}
        elif key == "include":
            raise UsageError(f"{path}: include belongs in the [onecc] section")
        elif key not in _SWITCHES:
            raise UsageError(f"{path}: {unknown('key', key, (*_TEXTS, *_SWITCHES))}")
        elif value.lower() in _OFF:
            found.turned_off.append(key)
        else:
            found.switches.append(key)
            if value.lower() not in _PLAINLY_ON:
                found.notes.append(f"{path}: {key}={value} means on, as in onecc; False is off")
    return found


def _parsed(path: Path) -> configparser.ConfigParser:
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"))
    parser.optionxform = str  # type: ignore[assignment, method-assign]
    try:
        parser.read_string(path.read_text(encoding="utf-8-sig"), path.name)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path}: a onecc file has to be saved as UTF-8") from error
    except configparser.Error as error:
        raise UsageError(f"{path}: {' '.join(str(error).split())}") from error
    return parser
