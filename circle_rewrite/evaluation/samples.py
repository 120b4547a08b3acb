"""The user's own inputs and their labels. Every command reads them through here."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from circle_rewrite.errors import UsageError
from circle_rewrite.evaluation.entries import Entry, entries
from circle_rewrite.evaluation.fitting import has_scale, real_numbers, shaped_for, stored_for
from circle_rewrite.evaluation.frames import camera_stacks
from circle_rewrite.evaluation.images import as_taken
from circle_rewrite.evaluation.names import Purpose
from circle_rewrite.evaluation.scaling import PixelScaling
from circle_rewrite.evaluation.sources import Source, Stack
from circle_rewrite.evaluation.state import is_streaming
from circle_rewrite.ir import Array, Graph, Model, Value
from circle_rewrite.runtime import Series, Tensors

_UNSCALED = PixelScaling()


@dataclass(frozen=True)
class Samples:
    """Those for one signature. They are read one by one, each time that they are iterated."""

    path: Path
    entry: Entry
    graph: Graph
    stacks: list[Stack]
    numbers: Sequence[int]
    """Which of the stacks' samples these are, in rising order."""
    are_independent: bool
    """Whether a model with state starts each of them afresh. Otherwise they are one stream."""
    scaling: PixelScaling = _UNSCALED

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[Tensors]:
        """As the signature takes them."""
        inputs = self.entry.inputs
        for place, sample in self._read():
            arrays = map(self._stored, [place] * len(inputs), sample, inputs.values())
            yield dict(zip(inputs, arrays, strict=True))

    def for_inputs(self, inputs: Sequence[Value]) -> Iterator[list[Array]]:
        """For what another model has in the place of the graph's inputs, perhaps of other types."""
        own = list(self.entry.inputs.values())
        order = [own.index(value) for value in self.graph.inputs]
        for place, sample in self._read():
            call = []
            for position, other in zip(order, inputs, strict=True):
                array, value = sample[position], own[position]
                if array.dtype.kind in "iu" and (has_scale(value) or value.dtype.is_float):
                    array = real_numbers(stored_for(place, array, value), value)
                call.append(self._stored(place, shaped_for(place, array, other), other))
            yield call

    def _stored(self, place: Path, array: Array, value: Value) -> Array:
        is_image = value.rank == 4 or len(self.entry.inputs) == 1
        if is_image and not self.scaling.camera:
            array = as_taken(array, value, self.scaling)
        return stored_for(place, array, value)

    def _read(self) -> Iterator[tuple[Path, Sequence[Array]]]:
        wanted, start = set(self.numbers), 0
        for stack in self.stacks:
            numbers, start = range(start, start + stack.length), start + stack.length
            if not wanted.isdisjoint(numbers):
                for number, sample in zip(numbers, stack.read(), strict=True):
                    if number in wanted:
                        yield stack.place, sample

    def subset(self, positions: Iterable[int]) -> Samples:
        return replace(self, numbers=sorted(self.numbers[position] for position in positions))

    def without_labels(self) -> Samples:
        return replace(self, stacks=[stack._replace(labels=None) for stack in self.stacks])

    @cached_property
    def all_labels(self) -> Array | None:
        """Of the whole data set, which says what classes there are."""
        given = [stack.labels for stack in self.stacks if stack.labels is not None]
        if len({(labels.shape[1:], labels.dtype.kind in "SU") for labels in given}) > 1:
            return None
        return np.concatenate(given) if len(given) == len(self.stacks) else None

    @property
    def labels(self) -> Array | None:
        return None if self.all_labels is None else self.all_labels[list(self.numbers)]

    @property
    def names(self) -> list[str]:
        every = [name for stack in self.stacks for name in stack.names]
        return [every[number] for number in self.numbers]

    def fingerprints(self) -> list[bytes]:
        """Equal for equal samples. Raises UsageError for samples that can show nothing."""
        found, inputs = [], self.entry.inputs.values()
        for number, (place, sample) in zip(self.numbers, self._read(), strict=True):
            if not all(a.dtype.kind != "f" or np.isfinite(a).all() for a in sample):
                raise UsageError(f"{self.path}: sample {number} holds NaN or infinity")
            arrays = map(self._stored, [place] * len(inputs), sample, inputs)
            found.append(hashlib.sha1(b"".join(array.tobytes() for array in arrays)).digest())
        if len(found) > 1 and len(set(found)) == 1:
            raise UsageError(
                f"{self.path}: as the model takes them, its {len(found)} samples are all alike: "
                "give real data, in the model's units"
            )
        return found


def find_samples(
    source: str | Path, model: Model, purpose: Purpose, scaling: PixelScaling = _UNSCALED
) -> list[Samples]:
    """For each signature that the samples fit. Raises UsageError if they fit none."""
    opened, found, problems = Source(source, purpose, scaling), [], []
    for entry in entries(model):
        try:
            if not entry.inputs:
                raise UsageError(f"{opened.path}: {entry.title} has no input to take samples")
            read = camera_stacks if scaling.camera else Source.stacks
            stacks = read(opened, entry.inputs)
        except UsageError as problem:
            problems.append(problem)
        else:
            numbers = range(sum(stack.length for stack in stacks))
            is_labelled = all(stack.labels is not None for stack in stacks)
            are_independent = is_labelled or not is_streaming(model)
            graph = entry.graph_in(model)
            found.append(
                Samples(opened.path, entry, graph, stacks, numbers, are_independent, scaling)
            )
    if not found:
        raise problems[0]
    return found


def load_samples(
    source: str | Path, model: Model, scaling: PixelScaling = _UNSCALED
) -> list[Series]:
    """For verification."""
    found = find_samples(source, model, Purpose.VERIFICATION, scaling)
    return [Series(each.entry.signature, list(each)) for each in found]
