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
    texts: dict[str, str] = field(default_factory=dict)
    """The paths and change_outputs, where they are given."""
    notes: list[str] = field(default_factory=list)


def read_onecc(path: Path, section: str = SECTION) -> Onecc:
    """Read it as ONE does: keys are case-sensitive, and all but a few values mean "on"."""
    found = Onecc()
    for key, value in _entries(path, section).items():
        if key in _TEXTS:
            found.texts |= {key: value} if value else {}
        elif key == "include":
            found.switches += _groups(path, value)
        elif key not in _SWITCHES:
            raise UsageError(f"{path}: {unknown('key', key, (*_TEXTS, *_SWITCHES))}")
        elif value.lower() not in _OFF:
            found.switches.append(key)
            if value.lower() not in _PLAINLY_ON:
                found.notes.append(f"{path}: {key}={value} means on, as in onecc; False is off")
    return found


def _entries(path: Path, section: str) -> dict[str, str]:
    parser = configparser.ConfigParser(interpolation=None)
    parser.optionxform = str  # type: ignore[assignment, method-assign]
    try:
        parser.read_string(path.read_text(encoding="utf-8-sig"), path.name)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path}: a onecc file has to be saved as UTF-8") from error
    except configparser.Error as error:
        raise UsageError(f"{path}: {' '.join(str(error).split())}") from error
    if not parser.has_section(section):
        raise UsageError(f"{path}: there is no [{section}] section")
    entries = dict(parser[section])
    if parser.has_option("onecc", "include"):
        entries["include"] = f"{entries.get('include', '')} {parser['onecc']['include']}"
    return entries


def _groups(path: Path, names: str) -> list[str]:
    for name in names.split():
        if name != "O1":
            raise UsageError(f"{path}: include={name} is not implemented; the only group is O1")
    return names.split()
