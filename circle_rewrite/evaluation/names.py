"""What the names of arrays, folders and columns say in data sets as they are published."""

import re
from collections.abc import Collection
from enum import Enum
from pathlib import Path

_LABEL_WORDS = frozenset({"y", "ys", "label", "labels", "target", "targets", "class", "category"})
_SPLITS = {
    "calib": "calibration", "calibration": "calibration", "train": "train", "training": "train",
    "val": "validation", "valid": "validation", "validation": "validation", "dev": "validation",
    "test": "test", "testing": "test",
}  # fmt: skip


class Purpose(Enum):
    """The splits of a data set that serve it, the best first. None is a name of no split."""

    CALIBRATION = ("calibration", "train", None, "validation", "test")
    EVALUATION = ("test", "validation", None, "train", "calibration")
    VERIFICATION = ("test", None, "validation", "train", "calibration")


def split_key(source: str | Path) -> tuple[Path, str | None]:
    """FILE.npz:KEY picks an array, and FILE.csv:COLUMN the labels."""
    found = re.fullmatch(r"(.+?\.(?:npz|csv|tsv)):(.+)", str(source), re.IGNORECASE)
    return (
        (Path(found[1]), found[2]) if found and not Path(source).exists() else (Path(source), None)
    )


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def is_label_name(name: str) -> bool:
    """y_train, testY and "Class label" are. accel_y and y1 are not."""
    words = set(_words(name)) - _SPLITS.keys()
    is_axis = words == {"y"} and any(map(str.isdigit, name))
    return bool(words & _LABEL_WORDS) and words <= _LABEL_WORDS | {"id", "name"} and not is_axis


def split_of(name: str) -> str | None:
    return next((_SPLITS[word] for word in _words(name) if word in _SPLITS), None)


def is_split_name(name: str) -> bool:
    return name.lower() in _SPLITS


def best_split(names: Collection[str], purpose: Purpose) -> list[str]:
    """Those of the names that are of the split that serves the purpose best."""
    ranks = {name: purpose.value.index(split_of(name)) for name in names}
    best = min(ranks.values(), default=0)
    return [name for name in names if ranks[name] == best]
