"""The user's own inputs: a .npz or .npy file, or a folder of them."""

import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from circle_rewrite.errors import UsageError
from circle_rewrite.ir import Array, DType, Model, Value
from circle_rewrite.verification.inputs import Entry, entries
from circle_rewrite.verification.worker import Series

Arrays = dict[str, Array]


def load_samples(path: Path, model: Model) -> list[Series]:
    """A series for each signature that the samples fit. Raises UsageError if they fit none."""
    groups = list(_groups(path))
    if not groups:
        raise UsageError(f"{path}: there is no .npy or .npz file in it")
    found, problems = [], []
    for entry in entries(model):
        try:
            calls = [call for place, arrays in groups for call in _calls(place, arrays, entry)]
        except UsageError as problem:
            problems.append(problem)
        else:
            found.append(Series(entry.signature, calls))
    if not found:
        raise problems[0]
    return found


def sample_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = (file for file in path.rglob("*") if file.suffix.lower() in (".npy", ".npz"))
    return sorted(file for file in files if not file.name.startswith("."))


def _groups(path: Path) -> Iterator[tuple[Path, Arrays]]:
    """Arrays that belong together: those of one .npz, or the .npy files of one folder."""
    folders: dict[Path, Arrays] = {}
    for file in sample_files(path):
        try:
            loaded = np.load(file)
            if isinstance(loaded, np.ndarray):
                folders.setdefault(file.parent if path.is_dir() else file, {})[file.stem] = loaded
                continue
            with loaded:
                # An archive that was packed by hand may hold other files too.
                arrays = {name: a for name, a in loaded.items() if isinstance(a, np.ndarray)}
        except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            cause = getattr(error, "strerror", None) or "it is not a NumPy file of plain arrays"
            raise UsageError(f"{file}: {cause}") from error
        yield file, arrays
    yield from folders.items()


def _calls(place: Path, arrays: Arrays, entry: Entry) -> list[dict[Any, Array]]:
    columns = {}
    for position, (key, value) in enumerate(entry.inputs.items()):
        # `np.savez(file, a, b)` names its arrays by position. A lone input takes any name.
        others = list(arrays) if len(entry.inputs) == 1 else [f"arr_{position}"]
        names = [name for name in (key, value.name) if name in arrays][:1] or others
        if not names or names[0] not in arrays:
            name = key if isinstance(key, str) else value.name
            raise UsageError(
                f"{place}: there is no array for the input {name!r}, only {list(arrays)}"
            )
        columns[key] = [sample for name in names for sample in _samples(place, arrays[name], value)]
    if len({len(column) for column in columns.values()}) != 1:
        raise UsageError(f"{place}: the inputs have different numbers of samples")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _samples(place: Path, array: Array, value: Value) -> list[Array]:
    """One sample, a stack of them, or a stack that leaves out the batch of 1."""
    array = _converted(place, array, value)
    if value.shape is None or _fits(array.shape, value):
        return [array]
    if array.ndim and len(array):
        if _fits(array.shape[1:], value):
            return [np.asarray(sample) for sample in array]
        if _fits((1, *array.shape[1:]), value):
            return [sample[None] for sample in array]
    if _fits((1, *array.shape), value):
        return [array[None]]
    raise UsageError(
        f"{place}: an array of shape {list(array.shape)} does not fit "
        f"the input {value.name!r} of shape {list(value.shape)}"
    )


def _fits(shape: tuple[int, ...], value: Value) -> bool:
    dims = value.shape or ()
    pairs = zip(shape, dims, strict=False)
    return len(shape) == len(dims) and all(
        size == dim or not isinstance(dim, int) for size, dim in pairs
    )


def _converted(place: Path, array: Array, value: Value) -> Array:
    dtype, kind = value.dtype, array.dtype.kind
    if dtype is DType.STRING and kind in "SU":
        return np.char.encode(array) if kind == "U" else array
    if kind == "f" and value.quantization and value.quantization.per_tensor:
        return value.quantization.quantize(array, dtype)
    if dtype.has_numpy and kind in "fiubc":
        converted = array.astype(dtype.numpy, order="C")
        if dtype.numpy.kind in "fc" or np.array_equal(converted, array):
            return converted
    raise UsageError(
        f"{place}: these {array.dtype} values do not fit the {dtype} input {value.name!r}"
    )
