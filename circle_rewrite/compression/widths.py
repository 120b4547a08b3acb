"""Measures what each width costs each layer, and orders the steps towards a smaller file."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from itertools import groupby
from typing import NamedTuple, TypeVar

import numpy as np

from circle_rewrite.analysis.memory.sizes import elements
from circle_rewrite.compression.narrowing import (
    Narrowed,
    StoredWindows,
    Width,
    narrow_weights,
    narrowed,
    own_numbers,
)
from circle_rewrite.compression.refitting import Refit
from circle_rewrite.evaluation.running import outputs_of
from circle_rewrite.evaluation.samples import Samples
from circle_rewrite.ir import Array, Model
from circle_rewrite.ops import mac_count
from circle_rewrite.quantization.calibration import Feed, needing_a_run
from circle_rewrite.rewrite import Session
from circle_rewrite.rewrite.driver import run_passes
from circle_rewrite.runtime import LiteRT

_MOST_TRIAL_SAMPLES = 128
_TRIAL_ELEMENTS = 2e7
_REFIT_ROUNDS, _REFIT_MACS = (3, 16), 4e10
"""One round for each layer is best, but each runs the model on all samples."""
_BATCH = 8

Form = TypeVar("Form")
Widths = tuple[tuple[int, Width], ...]
"""The place of each narrowed layer in the main graph, and its width."""


class Offer(NamedTuple):
    """One layer at one width, once it is packed."""

    saved_bytes: int
    price: float


class Narrower:
    """For one model. It keeps each layer's rounding and measured noise."""

    def __init__(self, model: Model, places: list[int], samples: Samples, litert: LiteRT) -> None:
        self._model, self._nodes, self._litert = model, list(model.main), litert
        self._all_samples = samples
        layers = {place: self._nodes[place] for place in places}
        seen = self._feed(model).observe({p: (n.x, StoredWindows(n)) for p, n in layers.items()})
        self._own = {place: own_numbers(layer, seen[place]) for place, layer in layers.items()}
        rounds = _REFIT_MACS // (len(samples) * sum(map(mac_count, self._nodes)) + 1)
        self._rounds = np.array_split(places, int(np.clip(rounds, *_REFIT_ROUNDS)))
        size = sum(map(elements, model.main.outputs))
        count = int(min(_MOST_TRIAL_SAMPLES, _TRIAL_ELEMENTS // (size + 1) + 1, len(samples)))
        spread = np.linspace(0, len(samples) - 1, count).astype(int).tolist()
        self._samples = samples.subset(spread if samples.are_independent else range(count))
        self._rounded: dict[tuple[Widths, int, Width], Narrowed] = {}
        """By the widths of the earlier layers that it makes up for, its place and its width."""
        self._noise: dict[tuple[int, Width], float] = {}

    def rounded(self, place: int, width: Width) -> Narrowed:
        """As the only layer to change."""
        if (key := ((), place, width)) not in self._rounded:
            self._rounded[key] = narrowed(self._nodes[place], self._own[place], width)
        return self._rounded[key]

    def apply(self, model: Model, widths: Widths) -> Session:
        """To a clone of its model. In each round, some layers are fitted to what the earlier
        rounds have made of their inputs."""
        session = Session(model)
        earlier: Widths = ()
        for places in self._rounds:
            if group := tuple(each for each in widths if each[0] in places):
                run_passes(session, [narrow_weights(self._refitted(model, earlier, group))])
                earlier += group
        return session

    def _refitted(self, model: Model, earlier: Widths, group: Widths) -> list[tuple[int, Narrowed]]:
        if not earlier:
            return [(place, self.rounded(place, width)) for place, width in group]
        if new := [each for each in group if (earlier, *each) not in self._rounded]:
            refits = [Refit(self._nodes[place], self._own[place]) for place, _ in new]
            inputs = (self._inputs(each, [p for p, _ in new]) for each in (model, self._model))
            for changed, original in zip(*inputs, strict=True):
                for refit, *pair in zip(refits, changed, original, strict=True):
                    refit.add_pair(*pair)
            for (place, width), refit in zip(new, refits, strict=True):
                found = narrowed(self._nodes[place], refit.ideal(), width)
                self._rounded[earlier, place, width] = found
        return [(place, self._rounded[earlier, place, width]) for place, width in group]

    def _inputs(self, model: Model, places: list[int]) -> Iterator[list[Array]]:
        """Of these layers, for a few samples at a time."""
        nodes = list(model.main)
        tensors = list(dict.fromkeys(nodes[place].x for place in places))
        found = enumerate(self._feed(model).outputs(tensors))
        for _, batch in groupby(found, lambda e: (e[0] // _BATCH, [a.shape for a in e[1]])):
            joined = list(map(np.concatenate, zip(*(arrays for _, arrays in batch), strict=True)))
            yield [joined[tensors.index(nodes[place].x)] for place in places]

    def _feed(self, model: Model) -> Feed:
        samples, graph = self._all_samples, model.main
        calls = partial(samples.for_inputs, graph.inputs)
        return Feed(model, graph, calls, samples.are_independent, self._litert)

    def model_with(self, widths: Widths) -> Model:
        self.apply(model := self._model.clone(), widths)
        return model

    def noise(self, place: int, width: Width) -> float:
        """At the outputs, as a share of their variance, if this layer alone is narrowed."""
        if (place, width) not in self._noise:
            outputs = self._outputs(self.model_with(((place, width),)))
            pairs = zip(self._wanted, outputs, strict=True)
            shares = (np.mean((got - wanted) ** 2) / (wanted.var() or 1) for wanted, got in pairs)
            self._noise[place, width] = float(np.nan_to_num(sum(shares), nan=np.inf))
        return self._noise[place, width]

    @cached_property
    def _wanted(self) -> list[Array]:
        return self._outputs(self._model)

    def _outputs(self, model: Model) -> list[Array]:
        with needing_a_run():
            columns = zip(*outputs_of(model, self._samples, self._litert), strict=True)
        return [
            np.concatenate([each.ravel() for each in column], dtype=float) for column in columns
        ]


def steps_down(
    offers: Mapping[tuple[int, Form], Offer],
    lossless: Mapping[int, Offer],
    noise: Callable[[int, Form], float],
    spare: float,
) -> list[tuple[tuple[tuple[int, Form], ...], int]]:
    """Ever narrower widths, and the bytes that each saves in all.

    Each step narrows the layer that adds the least noise for a byte, and that the spare
    instructions can decode. `lossless` is what a layer saves as it is.
    """
    widths: dict[int, Form] = {}
    held, steps = dict(lossless), []

    def gain(key: tuple[int, Form]) -> Offer:
        now = held.get(key[0], Offer(0, 0))
        return Offer(offers[key].saved_bytes - now.saved_bytes, offers[key].price - now.price)

    def noise_per_byte(key: tuple[int, Form]) -> float:
        before = noise(key[0], widths[key[0]]) if key[0] in widths else 0
        return (noise(*key) - before) / gain(key).saved_bytes

    spare -= sum(each.price for each in held.values())
    while moves := [k for k in offers if gain(k).saved_bytes > 0 and gain(k).price <= spare]:
        place, width = key = min(moves, key=noise_per_byte)
        spare -= gain(key).price
        widths[place], held[place] = width, offers[key]
        steps.append((tuple(sorted(widths.items())), sum(e.saved_bytes for e in held.values())))
    return steps
