"""A run: neighbouring layers whose steps are interleaved, so that rings can replace tensors."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from circle_rewrite.codegen.rows import Access, Control, Flow, Layer, Place, Tensor
from circle_rewrite.ir import Array

NEVER = 1 << 40


class Price(NamedTuple):
    """What a layer's kernel costs."""

    instructions: float
    """Of all its steps."""
    scratch: int
    """Bytes that it needs during a step."""


class Slots(NamedTuple):
    """For each row that a buffer holds at one time: when it is first written and last needed."""

    born: Array
    dies: Array


class Lifetimes:
    """The first and the last layer that need each tensor of the arena.

    Inputs are there before layer 0, and outputs are needed after the last one.
    """

    def __init__(
        self, layers: Sequence[Layer], inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> None:
        self.first = dict.fromkeys(inputs, -1)
        self.last = dict.fromkeys(inputs, -1)
        self.streams = defaultdict[Tensor, bool](lambda: True)
        """Whether every layer could find the tensor's rows in a ring."""
        loops: list[int] = []
        for number, layer in enumerate(layers):
            for access in layer.accesses:
                if (tensor := access.tensor).place is Place.ARENA:
                    self.first.setdefault(tensor, number)
                    self.last[tensor] = number
                    self.streams[tensor] &= access.takes_single_rows and not tensor.is_dense
            if isinstance(layer, Control) and layer.flow is Flow.LOOP:
                loops.append(number)
            elif isinstance(layer, Control) and layer.flow is Flow.REPEAT:
                start = loops.pop()  # The next round needs again what came from outside.
                outer = [t for t, last in self.last.items() if self.first[t] < start < last]
                self.last.update(dict.fromkeys(outer, number))
        self.last.update(dict.fromkeys(outputs, len(layers)))
        changes = np.zeros(len(layers) + 2, int)
        for tensor, first in self.first.items():
            changes[first + 1] += tensor.bytes
            changes[self.last[tensor] + 1] -= tensor.bytes
        self.crossing: list[int] = np.cumsum(changes).tolist()
        """The bytes that are alive before each layer, and after the last."""


@dataclass(eq=False, repr=False)
class Run:
    layers: Sequence[Layer]
    order: Array
    """For each step of the run, the position of the layer that takes its next step."""
    slots: dict[Tensor, Slots]
    """Times count the run's steps: -1 is before them, and NEVER after."""
    scratch: int
    inner_bytes: int
    """Of the tensors that only this run knows."""
    peak: int
    """The most bytes that are alive at one time. No placement needs less."""


def fuse(
    layers: Sequence[Layer], start: int, lifetimes: Lifetimes, prices: Mapping[Layer, Price]
) -> Run:
    """The run of these layers, the first of which has the number `start`."""
    order = _interleave(layers)
    slots: dict[Tensor, Slots] = {}
    for position, layer in enumerate(layers):
        times = np.flatnonzero(order == position)
        # A row that the layer never touches has the step -1, which picks the last entry.
        earliest, latest = np.append(times, NEVER), np.append(times, -1)
        for access in layer.accesses:
            if access.tensor.place is Place.ARENA:
                born, dies = earliest[access.usage.first], latest[access.usage.last]
                if known := slots.get(access.tensor):
                    born, dies = np.minimum(born, known.born), np.maximum(dies, known.dies)
                slots[access.tensor] = Slots(born, dies)

    inner_bytes, untouched = 0, lifetimes.crossing[start]
    changes = np.zeros(len(order) + 3, int)
    for tensor, (born, dies) in slots.items():
        is_older = lifetimes.first[tensor] < start
        is_kept = lifetimes.last[tensor] >= start + len(layers)
        if is_older:
            born, untouched = np.full_like(born, -1), untouched - tensor.bytes
        if is_kept:
            dies = np.full_like(dies, NEVER)
        if not is_older and not is_kept:
            if lifetimes.streams[tensor]:
                born, dies = _as_ring(born, dies)
            inner_bytes += len(born) * tensor.pitch
        slots[tensor] = Slots(born, dies)
        np.add.at(changes, np.minimum(born, len(order)) + 1, tensor.pitch)
        np.add.at(changes, np.minimum(dies, len(order)) + 2, -tensor.pitch)
    scratch = max(prices[layer].scratch for layer in layers)
    peak = untouched + scratch + int(np.cumsum(changes).max())
    return Run(layers, order, slots, scratch, inner_bytes, peak)


def _as_ring(born: Array, dies: Array) -> Slots:
    """The fewest slots such that row r can lie in slot r % slots. Rows are born in order."""
    rows = len(born)
    count = int((np.searchsorted(born, dies, "right") - np.arange(rows)).max())
    last = np.full(-(-rows // count) * count, -1)
    last[:rows] = dies
    return Slots(born[:count], last.reshape(-1, count).max(axis=0))


def _interleave(layers: Sequence[Layer]) -> Array:
    """Every step comes directly before the first step that needs its row.

    That leaves open how the layers without a reader in the run relate to each other. They keep
    pace with their sources, so that a tensor which several of them need can still be a ring.
    """
    if len(layers) == 1:
        return np.zeros(layers[0].steps, int)
    readers: dict[Tensor, list[tuple[int, Access]]] = defaultdict(list)
    for position, layer in enumerate(layers):
        for access in layer.inputs:
            readers[access.tensor].append((position, access))
    sinks = [i for i, layer in enumerate(layers) if layer.output.tensor not in readers]
    order = np.repeat(sinks, [layers[i].steps for i in sinks])
    if len(sinks) > 1:
        progress = _earliest_progress(layers)
        order = order[np.argsort(np.concatenate([progress[i] for i in sinks]), kind="stable")]
    for position in reversed(range(len(layers))):
        if position in sinks:
            continue
        output = layers[position].output
        needed = np.full(output.rows, len(order))
        for reader, access in readers[output.tensor]:
            times = np.append(np.flatnonzero(order == reader), len(order))
            needed = np.minimum(needed, times[access.usage.first])
        deadlines = np.minimum.accumulate(needed[output.index[::-1, 0]])[::-1]
        order = np.insert(order, deadlines, position)
    return order


def _earliest_progress(layers: Sequence[Layer]) -> list[Array]:
    """For each step, the share of the run's sources that has to be read before it."""
    finished: dict[Tensor, Array] = {}
    progress = []
    for layer in layers:
        inner = [access for access in layer.inputs if access.tensor in finished]
        shares = np.zeros(layer.steps + 1) if inner else np.append(_share_read(layer), 0)
        for access in inner:
            np.maximum.at(shares, access.usage.first, finished[access.tensor])
        progress.append(np.maximum.accumulate(shares[:-1]))
        finished[layer.output.tensor] = progress[-1][layer.output.usage.last]
    return progress


def _share_read(layer: Layer) -> Array:
    """Of its largest operand, after each step. Layers on separate parts of that then take turns."""
    largest = max(layer.inputs, key=lambda access: access.tensor.size, default=None)
    if largest and largest.reach is not None:
        return largest.reach[:, 1] / largest.tensor.size
    if not largest or largest.rows == 1:
        return np.arange(1, layer.steps + 1) / layer.steps
    return (largest.index.max(axis=1) + 1) / largest.rows
