"""Measures what each width costs each layer, and orders the steps towards a smaller file."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from circle_rewrite.analysis.memory.sizes import elements
from circle_rewrite.compression.narrowing import Narrowed, StoredWindows, narrow_weights, narrowed
from circle_rewrite.evaluation.running import outputs_of
from circle_rewrite.evaluation.samples import Samples
from circle_rewrite.ir import Array, Model
from circle_rewrite.quantization.calibration import Feed, needing_a_run
from circle_rewrite.rewrite import Session
from circle_rewrite.rewrite.driver import run_passes
from circle_rewrite.runtime import LiteRT

WIDTHS = (6, 5, 4, 3, 2)
_MOST_TRIAL_SAMPLES = 128
_TRIAL_ELEMENTS = 2e7

Widths = tuple[tuple[int, int], ...]
"""The place of each narrowed layer in the main graph, and its bits."""


class Offer(NamedTuple):
    """One layer at one width, once it is packed."""

    saved_bytes: int
    price: float


class Narrower:
    """For one model. It keeps each layer's rounding and measured noise."""

    def __init__(
        self, model: Model, places: Iterable[int], samples: Samples, litert: LiteRT
    ) -> None:
        self._model, self._nodes, self._litert = model, list(model.main), litert
        graph, layers = model.main, {place: self._nodes[place] for place in places}
        feed = Feed(
            model, graph, lambda: samples.for_inputs(graph.inputs), samples.are_independent, litert
        )
        self._seen = feed.observe({p: (n.x, StoredWindows(n)) for p, n in layers.items()})
        size = sum(map(elements, graph.outputs))
        count = int(min(_MOST_TRIAL_SAMPLES, _TRIAL_ELEMENTS // (size + 1) + 1, len(samples)))
        spread = np.linspace(0, len(samples) - 1, count).astype(int).tolist()
        self._samples = samples.subset(spread if samples.are_independent else range(count))
        self._rounded: dict[tuple[int, int], Narrowed] = {}
        self._noise: dict[tuple[int, int], float] = {}

    def rounded(self, place: int, bits: int) -> Narrowed:
        if (place, bits) not in self._rounded:
            self._rounded[place, bits] = narrowed(self._nodes[place], self._seen[place], bits)
        return self._rounded[place, bits]

    def apply(self, model: Model, widths: Widths) -> Session:
        """To a clone of its model."""
        chosen = [(place, self.rounded(place, bits)) for place, bits in widths]
        run_passes(session := Session(model), [narrow_weights(chosen)])
        return session

    def model_with(self, widths: Widths) -> Model:
        self.apply(model := self._model.clone(), widths)
        return model

    def noise(self, place: int, bits: int) -> float:
        """At the outputs, as a share of their variance, if this layer alone is narrowed."""
        if (place, bits) not in self._noise:
            pairs = zip(self._wanted, self._outputs(self.model_with(((place, bits),))), strict=True)
            shares = (np.mean((got - wanted) ** 2) / (wanted.var() or 1) for wanted, got in pairs)
            self._noise[place, bits] = float(np.nan_to_num(sum(shares), nan=np.inf))
        return self._noise[place, bits]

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
    offers: Mapping[tuple[int, int], Offer],
    lossless: Mapping[int, Offer],
    noise: Callable[[int, int], float],
    spare: float,
) -> list[tuple[Widths, int]]:
    """Ever narrower widths, and the bytes that each saves in all.

    Each step narrows the layer that adds the least noise for a byte, and that the spare
    instructions can decode. `lossless` is what a layer saves as it is.
    """
    widths: dict[int, int] = {}
    held, steps = dict(lossless), []

    def gain(key: tuple[int, int]) -> Offer:
        now = held.get(key[0], Offer(0, 0))
        return Offer(offers[key].saved_bytes - now.saved_bytes, offers[key].price - now.price)

    def noise_per_byte(key: tuple[int, int]) -> float:
        before = noise(key[0], widths[key[0]]) if key[0] in widths else 0
        return (noise(*key) - before) / gain(key).saved_bytes

    spare -= sum(each.price for each in held.values())
    while moves := [k for k in offers if gain(k).saved_bytes > 0 and gain(k).price <= spare]:
        place, bits = key = min(moves, key=noise_per_byte)
        spare -= gain(key).price
        widths[place], held[place] = bits, offers[key]
        steps.append((tuple(sorted(widths.items())), sum(e.saved_bytes for e in held.values())))
    return steps
