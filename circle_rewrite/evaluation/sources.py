"""Finds the samples and labels in a file or folder, whatever its kind."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from circle_rewrite.errors import UsageError
from circle_rewrite.evaluation.audio import AUDIO_SUFFIXES, read_windows, window_counts
from circle_rewrite.evaluation.fitting import Layout, arranged, layout_of, misfit, stored_for
from circle_rewrite.evaluation.images import IMAGE_SUFFIXES, read_image, scaled, white_of
from circle_rewrite.evaluation.names import (
    Purpose,
    best_split,
    is_label_name,
    is_split_name,
    split_key,
    split_of,
)
from circle_rewrite.evaluation.scaling import PixelScaling
from circle_rewrite.evaluation.stored_arrays import ARRAY_SUFFIXES, StoredArray, arrays_in
from circle_rewrite.evaluation.tables import TABLE_SUFFIXES, read_table
from circle_rewrite.ir import Array, DType, Value, hint

_KINDS = (ARRAY_SUFFIXES, IMAGE_SUFFIXES, AUDIO_SUFFIXES, TABLE_SUFFIXES)
"""A folder is read as the first of these that it holds."""
_MOST_SPLITS = 4
"""More arrays than this are loose samples, all of which have to fit."""
_UNLIKE_PEAKS = 16
_GLANCE = 16
"""So many samples of each stack show whether it is like the others."""

Arrays = dict[str, StoredArray]
Inputs = Mapping[Any, Value]


class Stack(NamedTuple):
    """Samples that are read together."""

    place: Path
    length: int
    read: Callable[[], Iterable[Sequence[Array]]]
    """Each sample has an array for each input."""
    labels: Array | None = None
    names: Sequence[str] = ()
    """For reports, where a sample has more of a name than its number."""


def sample_files(source: str | Path) -> list[Path]:
    path, _ = split_key(source)
    if not path.is_dir():
        return [path]
    files = (file for file in path.rglob("*") if file.suffix.lower() in chain(*_KINDS))
    return sorted(
        file
        for file in files
        if not any(part.startswith((".", "__MACOSX")) for part in file.relative_to(path).parts)
    )


def _root_of(folder: Path, purpose: Purpose) -> Path:
    """Past the folders of splits, and those that only wrap the rest, as unpacking leaves them."""
    files = sample_files(folder)
    kinds = ([file for file in files if file.suffix.lower() in each] for each in _KINDS)
    places = [file.relative_to(folder).parts[:-1] for file in next(filter(None, kinds), [])]
    names = sorted({place[0] for place in places if place})
    if names and all(map(is_split_name, names)):
        return _root_of(folder / best_split(names, purpose)[0], purpose)
    is_wrapped = len(names) == 1 and not names[0].isdecimal() and min(map(len, places)) > 1
    return _root_of(folder / names[0], purpose) if is_wrapped else folder


@dataclass
class Source:
    """A file or a folder, and perhaps the key that picks an array or a column in it."""

    given: str | Path
    purpose: Purpose
    scaling: PixelScaling

    def __post_init__(self) -> None:
        self.path, self._key = split_key(self.given)
        if not self.path.exists():
            raise UsageError(f"{self.path}: there is no such file or folder of samples")
        self._root = _root_of(self.path, self.purpose) if self.path.is_dir() else self.path

    def stacks(self, inputs: Inputs) -> list[Stack]:
        files = sample_files(self._root)
        readers = (self._arrays, self._images, self._clips, self._tables)
        for suffixes, read in zip(_KINDS, readers, strict=True):
            if own := [file for file in files if file.suffix.lower() in suffixes]:
                if suffixes is not ARRAY_SUFFIXES and len(inputs) != 1:
                    raise UsageError(f"{self.path}: a model with several inputs needs arrays")
                return list(read(own, inputs))
        raise UsageError(f"{self.path}: there is no .npy, .npz, .csv or .wav file, and no image")

    def _class_of(self, file: Path, count: int) -> Array | None:
        """The name of the folder that it lies in, just below the root."""
        folders = file.relative_to(self._root).parts[:-1]
        return np.full(count, folders[0]) if folders else None

    def _of_file(self, file: Path, count: int, read: Callable[[], Iterable[Array]]) -> Stack:
        name = str(file.relative_to(self._root if self._root.is_dir() else file.parent))
        names = [name] if count == 1 else [f"{name}[{n}]" for n in range(count)]
        return Stack(file, count, lambda: zip(read()), self._class_of(file, count), names)

    def _images(self, files: list[Path], inputs: Inputs) -> Iterator[Stack]:
        (value,) = inputs.values()
        if not self.scaling and value.dtype is not DType.UINT8:
            raise UsageError(f"{self.path}: images need --pixel-range, such as 0,255 or -1,1")
        read = partial(read_image, value=value, scaling=self.scaling)
        return (self._of_file(file, 1, partial(map, read, [file])) for file in files)

    def _clips(self, files: list[Path], inputs: Inputs) -> Iterator[Stack]:
        (value,) = inputs.values()
        for file, count in zip(files, window_counts(files, value), strict=True):
            yield self._of_file(file, count, partial(read_windows, file, value, count))

    def _tables(self, files: list[Path], inputs: Inputs) -> Iterator[Stack]:
        (value,) = inputs.values()
        shape = tuple(map(hint, value.shape or ()))
        chosen = set(best_split([file.stem for file in files], self.purpose))
        for file in (file for file in files if file.stem in chosen):
            features, labels, lines = read_table(file, math.prod(shape), self._key)
            rows = features.reshape(-1, *shape)
            stack = self._of_file(file, len(rows), partial(iter, rows))
            names = [f"{file.name}, line {line}" for line in lines]
            labels = stack.labels if labels is None else labels
            yield from self._as_pixels([stack._replace(labels=labels, names=names)], inputs)

    def _arrays(self, files: list[Path], inputs: Inputs) -> list[Stack]:
        """Arrays belong together if they are in one .npz, or are the .npy files of one folder."""
        groups: dict[Path, Arrays] = defaultdict(dict)
        for file in files:
            if file.suffix.lower() == ".npz":
                groups[file] = arrays_in(file)
            else:
                groups[file.parent if self.path.is_dir() else file][file.stem] = StoredArray(file)
        archives = [place.stem for place in groups if place.parent == self._root]
        passed_over = set(archives) - set(best_split(archives, self.purpose))
        stacks = [
            stack
            for place, arrays in groups.items()
            if place.stem not in passed_over or place.is_dir()
            for stack in self._in_group(place, arrays, inputs)
        ]
        if len(inputs) == 1 and self.purpose is not Purpose.VERIFICATION:
            self._require_alike(stacks)
        return self._as_pixels(stacks, inputs)

    def _in_group(self, place: Path, arrays: Arrays, inputs: Inputs) -> Iterator[Stack]:
        if self._key and self._key not in arrays:
            raise UsageError(f"{place}: there is no array {self._key!r}, only {_listed(arrays)}")
        if len(inputs) == 1:
            chosen = [[name] for name in self._for_lone_input(place, arrays, inputs)]
        else:
            chosen = [_for_each_input(place, arrays, inputs)]
        taken = set(chain(*chosen))
        spare = {name: array for name, array in arrays.items() if name not in taken}
        stacks = [
            _stack_of(place, [arrays[name] for name in names], inputs, names[0]) for names in chosen
        ]
        total, start = sum(stack.length for stack in stacks), 0
        labels = _labels_for(chosen[0][0], total, spare)
        for names, stack in zip(chosen, stacks, strict=True):
            own = self._class_of(arrays[names[0]].file, stack.length)
            if labels is not None:
                own, start = labels[start : start + stack.length], start + stack.length
            yield stack._replace(labels=own)

    def _for_lone_input(self, place: Path, arrays: Arrays, inputs: Inputs) -> list[str]:
        """It takes arrays of any name, but only those of one split."""
        ((key, value),) = inputs.items()
        if named := [name for name in (self._key, key, value.name) if name in arrays]:
            return named[:1]
        if not arrays:
            raise UsageError(f"{place}: there is no array in it")
        names = [name for name in arrays if not is_label_name(name)] or list(arrays)
        fitting = [name for name in names if layout_of(arrays[name].shape, value)]
        # Beside stacks of samples there may be labels, or statistics in the shape of a sample.
        if len(fitting) < len(names) and (not fitting or len(fitting) > _MOST_SPLITS):
            raise misfit(place, arrays[next(n for n in names if n not in fitting)].shape, value)
        if self.purpose is Purpose.EVALUATION:
            labelled = {split_of(name) for name in arrays if is_label_name(name)}
            fitting = [name for name in fitting if split_of(name) in labelled] or fitting
        return best_split(fitting, self.purpose)

    def _require_alike(self, stacks: list[Stack]) -> None:
        """Pooling raw pixels with scaled ones, say, would spoil every range."""
        kinds, peaks = {}, {}
        for stack in stacks if len(stacks) > 1 else ():
            glance = [array for (array,) in islice(stack.read(), _GLANCE)]
            kinds[glance[0].dtype.kind] = stack
            if stack.length > 1 and glance[0].dtype.kind in "fiu":
                peaks[max(float(np.abs(each).max(initial=0)) for each in glance)] = stack
        unlike = list(kinds.values())
        if len(unlike) < 2 and peaks and max(peaks) > _UNLIKE_PEAKS * min(peaks):
            extremes = [peaks[max(peaks)], peaks[min(peaks)]]
            unlike = extremes if extremes[0].place == extremes[1].place else []
        if len(unlike) > 1:
            first, second = (stack.names[0].partition("[")[0] for stack in unlike[:2])
            one = f"{self.path.name}:{first}" if self.path.is_file() else "a single file"
            raise UsageError(
                f"{self.path}: the arrays {first!r} and {second!r} are unlike in type or range, "
                f"so they are not pooled: pick one, as in {one}"
            )

    def _as_pixels(self, stacks: list[Stack], inputs: Inputs) -> list[Stack]:
        """Of several inputs, only images are scaled."""
        for position, value in enumerate(inputs.values() if self.scaling else ()):
            takes_reals = value.dtype.is_float or value.quantization
            if takes_reals and (len(inputs) == 1 or value.rank == 4):
                arrays = (sample[position] for stack in stacks for sample in stack.read())
                if white := white_of(self.path, arrays, self.scaling):
                    convert = partial(scaled, scaling=self.scaling, white=white)
                    stacks = [
                        stack._replace(read=partial(mapped, stack.read, position, convert))
                        for stack in stacks
                    ]
        return stacks


def mapped(
    read: Callable[[], Iterable[Sequence[Array]]], position: int, convert: Callable[[Array], Array]
) -> Iterator[list[Array]]:
    for sample in read():
        yield [*sample[:position], convert(sample[position]), *sample[position + 1 :]]


def _for_each_input(place: Path, arrays: Arrays, inputs: Inputs) -> list[str]:
    names = []
    for position, (key, value) in enumerate(inputs.items()):
        # `np.savez(file, a, b)` names its arrays by position.
        found = [name for name in (key, value.name, f"arr_{position}") if name in arrays]
        if not found:
            name = key if isinstance(key, str) else value.name
            raise UsageError(
                f"{place}: there is no array for the input {name!r}, only {_listed(arrays)}"
            )
        names.append(found[0])
    return names


def _stack_of(place: Path, arrays: list[StoredArray], inputs: Inputs, name: str) -> Stack:
    layouts: list[Layout] = []
    for array, value in zip(arrays, inputs.values(), strict=True):
        stored_for(place, np.zeros(0, array.dtype), value)
        if not (layout := layout_of(array.shape, value)):
            raise misfit(place, array.shape, value)
        layouts.append(layout)
    length, *others = {layout.length for layout in layouts}
    if others:
        raise UsageError(f"{place}: the inputs have different numbers of samples")

    def read() -> Iterator[Sequence[Array]]:
        return zip(*map(_samples_in, arrays, layouts), strict=True)

    names = [name] if length == 1 else [f"{name}[{n}]" for n in range(length)]
    return Stack(place, length, read, None, names)


def _samples_in(array: StoredArray, layout: Layout) -> Iterator[Array]:
    return (arranged(part, layout) for part in array.parts(layout.length, layout.shape))


def _labels_for(name: str, count: int, spare: Arrays) -> Array | None:
    """Those of the same split. In `np.savez(file, x, y)` they have no name."""
    names = [each for each in spare if is_label_name(each) and split_of(each) == split_of(name)]
    if name == "arr_0" and list(spare) == ["arr_1"]:
        names = ["arr_1"]
    for array in (spare[each] for each in names):
        if array.shape[:1] == (count,) or (count == 1 and not array.shape):
            return np.atleast_1d(array.whole())
    return None


def _listed(arrays: Arrays) -> str:
    return str(list(islice(arrays, 12)))
