"""The user's own inputs: a .npz or .npy file, a folder of them, or a folder of images."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from circle_rewrite.errors import UsageError
from circle_rewrite.ir import Array, DType, Graph, Model, Value
from circle_rewrite.runtime import Series, Tensors
from circle_rewrite.verification.inputs import Entry, entries
from circle_rewrite.verification.stored_arrays import (
    ARRAY_SUFFIXES,
    IMAGE_SUFFIXES,
    StoredArray,
    arrays_in,
    read_image,
)

Arrays = dict[str, StoredArray]
_LABELS = ("label", "labels", "y")
"""Data sets come with these, and a model with one input does not take them."""


class _Stack(NamedTuple):
    """Samples for one input."""

    place: Path
    length: int
    read: Callable[[], Iterable[Array]]


@dataclass
class Samples:
    """Those for one signature. They are read one by one, each time that they are iterated."""

    path: Path
    entry: Entry
    graph: Graph
    columns: dict[Any, list[_Stack]]

    def __len__(self) -> int:
        return sum(stack.length for stack in next(iter(self.columns.values())))

    def __iter__(self) -> Iterator[Tensors]:
        for row in zip(*map(self._column, self.columns), strict=True):
            yield dict(zip(self.columns, row, strict=True))

    def _column(self, key: Any) -> Iterator[Array]:
        for place, _, read in self.columns[key]:
            yield from (_converted(place, array, self.entry.inputs[key]) for array in read())


def load_samples(path: Path, model: Model) -> list[Series]:
    return [Series(each.entry.signature, list(each)) for each in find_samples(path, model)]


def find_samples(path: Path, model: Model, pixel_range: Sequence[float] = ()) -> list[Samples]:
    """For each signature that the samples fit. Raises UsageError if they fit none."""
    files = sample_files(path)
    images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
    groups = list(_groups(path, [file for file in files if file not in images]))
    if not groups and not images:
        raise UsageError(f"{path}: there is no .npy or .npz file in it, and no image")
    if not groups and not pixel_range:
        raise UsageError(f"{path}: images need --pixel-range, such as 0,255 or -1,1")
    found, problems = [], []
    for entry in entries(model):
        try:
            columns = _columns(groups, entry) if groups else _pictures(images, entry, pixel_range)
        except UsageError as problem:
            problems.append(problem)
        else:
            graph = next(
                (s.graph for s in model.signatures if s.key == entry.signature), model.main
            )
            found.append(Samples(path, entry, graph, columns))
    if not found:
        raise problems[0]
    return found


def sample_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = (f for f in path.rglob("*") if f.suffix.lower() in ARRAY_SUFFIXES + IMAGE_SUFFIXES)
    return sorted(file for file in files if not file.name.startswith("."))


def _groups(path: Path, files: list[Path]) -> Iterator[tuple[Path, Arrays]]:
    """Arrays that belong together: those of one .npz, or the .npy files of one folder."""
    folders: dict[Path, Arrays] = {}
    for file in files:
        if file.suffix.lower() == ".npz":
            yield file, arrays_in(file)
        else:
            folder = file.parent if path.is_dir() else file
            folders.setdefault(folder, {})[file.stem] = StoredArray(file)
    yield from folders.items()


def _pictures(
    files: list[Path], entry: Entry, pixel_range: Sequence[float]
) -> dict[Any, list[_Stack]]:
    if len(entry.inputs) != 1:
        raise UsageError(f"{files[0].parent}: images only serve a model with one input")
    ((key, value),) = entry.inputs.items()
    read = partial(read_image, value=value, pixel_range=pixel_range)
    return {key: [_Stack(files[0].parent, len(files), partial(map, read, files))]}


def _columns(groups: list[tuple[Path, Arrays]], entry: Entry) -> dict[Any, list[_Stack]]:
    columns: dict[Any, list[_Stack]] = {key: [] for key in entry.inputs}
    for place, arrays in groups:
        for position, (key, value) in enumerate(entry.inputs.items()):
            # `np.savez(file, a, b)` names its arrays by position. A lone input takes any name.
            others = list(arrays) if len(entry.inputs) == 1 else [f"arr_{position}"]
            others = [name for name in others if name not in _LABELS] or others
            names = [name for name in (key, value.name) if name in arrays][:1] or others
            if not names or names[0] not in arrays:
                name = key if isinstance(key, str) else value.name
                raise UsageError(
                    f"{place}: there is no array for the input {name!r}, only {list(arrays)}"
                )
            columns[key] += [_stack(place, arrays[name], value) for name in names]
        if len({sum(stack.length for stack in column) for column in columns.values()}) != 1:
            raise UsageError(f"{place}: the inputs have different numbers of samples")
    return columns


def _stack(place: Path, array: StoredArray, value: Value) -> _Stack:
    """One sample, a stack of them, or either without the batch of 1."""
    shape = array.shape
    _converted(place, np.zeros(0, array.dtype), value)
    layouts = [(1, shape)]
    layouts += [(shape[0], shape[1:]), (shape[0], (1, *shape[1:]))] if shape and shape[0] else []
    if len(shape) > 1:  # A dynamic batch takes the whole stack too, but that is many samples.
        layouts.append(layouts.pop(0))
    for count, each in (*layouts, (1, (1, *shape))):
        if value.shape is not None and _fits(each, value):
            return _Stack(place, count, partial(array.parts, count, each))
    if value.shape is None:
        return _Stack(place, 1, partial(array.parts, 1, shape))
    raise UsageError(
        f"{place}: an array of shape {list(shape)} does not fit "
        f"the input {value.name!r} of shape {list(value.shape or ())}"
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
