"""Rounds an int8 filter to few numbers for each scale, so that it can be packed."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from circle_rewrite.ir import Array, Node, Quantization, Value
from circle_rewrite.ops import constant
from circle_rewrite.passes.shared.channels import bias_for
from circle_rewrite.passes.shared.values import numbers_of
from circle_rewrite.quantization.statistics import Windows
from circle_rewrite.quantization.weights import with_feedback
from circle_rewrite.rewrite import Pass, Phase, Session

_TABLE_ROUNDS = 12
_SPACINGS_TRIED = 96
_NUMBERS = np.arange(-128.0, 128)


class Width(NamedTuple):
    bits: int
    has_table: bool
    """Otherwise the numbers are the signed integers of so many bits, under coarser scales."""
    has_one_dense_scale: bool = False

    def __str__(self) -> str:
        return f"{self.bits} bits{' with tables' if self.has_table else ''}"


class Narrowed(NamedTuple):
    weights: Value
    biases: Array
    """As stored numbers."""


class StoredWindows(Windows):
    """Of an int8 tensor, in steps from its zero point."""

    def __init__(self, layer: Node) -> None:
        super().__init__(layer)
        self._zero_point = layer.x.zero_point

    def add(self, numbers: Array) -> None:
        super().add(self.centred(numbers))

    def centred(self, numbers: Array) -> Array:
        return numbers.astype(np.float32) - np.float32(self._zero_point)


class Ideal(NamedTuple):
    """The real-valued layer to come near to, in the steps of the original's weights and bias."""

    weights: Array
    """[groups, filters, weights of one filter]"""
    biases: Array
    seen: Windows


def own_numbers(layer: Node, seen: Windows) -> Ideal:
    groups, length = seen.mean().shape
    filters = np.moveaxis(numbers_of(layer.filter), layer.op.filter_axis, 0)
    biases = np.zeros(len(filters)) + (0 if (own := constant(layer.bias)) is None else own)
    return Ideal(filters.reshape(groups, -1, length).astype(float), biases, seen)


def narrowed(layer: Node, ideal: Ideal, width: Width) -> Narrowed:
    """Later weights make up for the error of earlier ones, and the bias for its mean."""
    (wanted, biases, seen), axis = ideal, layer.op.filter_axis
    assert layer.filter.quantization
    old = scales = np.array(layer.filter.quantization.scales)
    if width.has_one_dense_scale and not layer.op.has_window:
        scales = old.max(keepdims=True)
    wanted = wanted * (old / scales).reshape(len(wanted) if len(old) > 1 else 1, -1, 1)
    importance = np.broadcast_to(seen.variances().clip(0)[:, None], wanted.shape)
    masses = _masses(wanted.reshape(len(scales), -1), importance.reshape(len(scales), -1))
    if width.has_table:
        tables = _tables(masses, 1 << width.bits)
        units = np.ones(len(scales))
    else:
        integers = np.arange(-(half := 1 << width.bits - 1), half).clip(-127)
        units = _spacings(masses, half)
        tables = units[:, None] * integers
    tables = np.broadcast_to(tables, (len(biases), tables.shape[1])).reshape(*wanted.shape[:2], -1)
    nearest, covariance = partial(_nearest, tables), seen.covariance()
    steps = wanted if covariance is None else with_feedback(wanted, covariance, nearest)
    steps = np.stack([nearest(column) for column in np.moveaxis(steps, 2, 0)], 2)
    biases = biases * old / scales - np.einsum("goi,gi->go", steps - wanted, seen.mean()).ravel()
    shape = np.moveaxis(numbers_of(layer.filter), axis, 0).shape
    numbers = np.rint(steps.reshape(len(biases), -1) / units[:, None]).astype(np.int8)
    quantization = Quantization.of(scales * units, axis=axis if len(scales) > 1 else 0)
    weights = Value.constant(np.moveaxis(numbers.reshape(shape), 0, axis), quantization)
    return Narrowed(weights, np.rint(biases / units).clip(1 - 2**31, 2**31 - 1))


def _masses(rows: Array, importance: Array) -> Array:
    """Each row's histogram over `_NUMBERS`. A weight counts as much as its input varies."""
    importance = importance + 0.01 * importance.mean() + 1e-9
    cells = np.arange(len(rows))[:, None] * 256 + np.rint(rows).clip(-128, 127).astype(int) + 128
    return np.bincount(cells.ravel(), importance.ravel(), 256 * len(rows)).reshape(-1, 256)


def _spacings(masses: Array, half: int) -> Array:
    """Of the even grid with the least squared error. A finer one cuts off more of the tails."""
    spacings = np.geomspace(1, 128 / (half - 0.5), _SPACINGS_TRIED)
    rounded = np.rint(_NUMBERS[:, None] / spacings).clip(-half, half - 1) * spacings
    return np.asarray(spacings[(masses @ (rounded - _NUMBERS[:, None]) ** 2).argmin(1)])


def _tables(masses: Array, entries: int) -> Array:
    """Lloyd's algorithm on each histogram."""
    shares, below = (np.arange(entries) + 0.5) / entries, masses.cumsum(1)
    quantiles = (below[:, None] < (below[:, -1:] * shares)[..., None]).sum(2) - 128
    # Evenly spaced entries waste some on the tails, and quantiles neglect those.
    low, high = ((masses > 0)[:, ::side].argmax(1)[:, None] for side in (1, -1))
    tables = (quantiles + low - 128 + (255 - high - low) * shares) / 2
    offsets = np.arange(len(masses))[:, None] * entries
    for _ in range(_TABLE_ROUNDS):
        borders = (tables[:, 1:] + tables[:, :-1]) / 2
        owners = ((_NUMBERS[:, None] > borders[:, None]).sum(2) + offsets).ravel()
        mass, moment = (
            np.bincount(owners, each.ravel(), tables.size).reshape(tables.shape)
            for each in (masses, masses * _NUMBERS)
        )
        tables = np.sort(np.where(mass > 0, moment / np.where(mass > 0, mass, 1), tables))
    return np.asarray(np.rint(tables).clip(-127, 127))


def _nearest(tables: Array, numbers: Array) -> Array:
    places = np.abs(tables - numbers[..., None]).argmin(-1)
    return np.take_along_axis(tables, places[..., None], -1)[..., 0]


def narrow_weights(chosen: Iterable[tuple[int, Narrowed]]) -> Pass:
    """The pass that gives these numbers to the layers at these places of the main graph."""
    narrowing = Pass("narrow_weights", "Filters are rounded to few numbers.", Phase.PLAN)

    @narrowing.model_step
    def round_filters(session: Session) -> None:
        nodes = list(session.model.main)
        for place, (weights, biases) in chosen:
            layer, kernel = nodes[place], weights.copy(weights.buffer)
            with session.transaction(layer, forced=True) as edit:
                edit.set_operand(layer, 1, kernel)
                edit.set_operand(layer, 2, bias_for(layer.x, kernel, biases))

    return narrowing
