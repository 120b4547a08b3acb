"""Rounds an int8 filter to a table of few numbers for each scale, so that it can be packed."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from circle_rewrite.ir import Array, Node, Value
from circle_rewrite.ops import constant
from circle_rewrite.passes.shared.channels import bias_for
from circle_rewrite.passes.shared.values import numbers_of
from circle_rewrite.quantization.statistics import Windows
from circle_rewrite.quantization.weights import with_feedback
from circle_rewrite.rewrite import Pass, Phase, Session

_TABLE_ROUNDS = 12


class Narrowed(NamedTuple):
    """Stored numbers, for the scales that the layer has."""

    weights: Array
    biases: Array


class StoredWindows(Windows):
    """Of an int8 tensor, in steps from its zero point."""

    def __init__(self, layer: Node) -> None:
        super().__init__(layer)
        self._zero_point = layer.x.zero_point

    def add(self, numbers: Array) -> None:
        super().add(numbers.astype(np.float32) - np.float32(self._zero_point))


def narrowed(layer: Node, seen: Windows, bits: int) -> Narrowed:
    """Later weights make up for the error of earlier ones, and the bias for its mean."""
    axis, means, covariance = layer.op.filter_axis, seen.mean(), seen.covariance()
    assert layer.filter.quantization
    filters = np.moveaxis(numbers_of(layer.filter), axis, 0)
    wanted = filters.reshape(len(means), -1, means.shape[1]).astype(float)
    importance = np.broadcast_to(seen.variances().clip(0)[:, None], wanted.shape)
    count = len(layer.filter.quantization.scales)
    tables = _tables(wanted.reshape(count, -1), importance.reshape(count, -1), 1 << bits)
    tables = np.broadcast_to(tables, (len(filters), 1 << bits)).reshape(*wanted.shape[:2], -1)
    nearest = partial(_nearest, tables)
    steps = wanted if covariance is None else with_feedback(wanted, covariance, nearest)
    steps = np.stack([nearest(column) for column in np.moveaxis(steps, 2, 0)], 2)
    biases = -np.einsum("goi,gi->go", steps - wanted, means).ravel()
    biases += 0 if layer.bias is None else constant(layer.bias)
    weights = np.moveaxis(steps.reshape(filters.shape), 0, axis).astype(np.int8)
    return Narrowed(np.ascontiguousarray(weights), np.rint(biases).clip(1 - 2**31, 2**31 - 1))


def _tables(rows: Array, importance: Array, entries: int) -> Array:
    """Lloyd's algorithm on each row's histogram. A weight counts as much as its input varies."""
    importance = importance + 0.01 * importance.mean() + 1e-9
    cells = np.arange(len(rows))[:, None] * 256 + rows.astype(int) + 128
    masses = np.bincount(cells.ravel(), importance.ravel(), 256 * len(rows)).reshape(-1, 256)
    numbers, shares = np.arange(-128.0, 128), (np.arange(entries) + 0.5) / entries
    # Evenly spaced entries waste some on the tails, and quantiles neglect those.
    low, high = rows.min(1, keepdims=True), rows.max(1, keepdims=True)
    tables = (np.quantile(rows, shares, axis=1).T + low + (high - low) * shares) / 2
    offsets = np.arange(len(rows))[:, None] * entries
    for _ in range(_TABLE_ROUNDS):
        borders = (tables[:, 1:] + tables[:, :-1]) / 2
        owners = ((numbers[:, None] > borders[:, None]).sum(2) + offsets).ravel()
        mass, moment = (
            np.bincount(owners, each.ravel(), tables.size).reshape(tables.shape)
            for each in (masses, masses * numbers)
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
    def round_to_tables(session: Session) -> None:
        nodes = list(session.model.main)
        for place, (weights, biases) in chosen:
            layer = nodes[place]
            kernel = Value.constant(weights, layer.filter.quantization)
            with session.transaction(layer, forced=True) as edit:
                edit.set_operand(layer, 1, kernel)
                if layer.bias:
                    edit.set_operand(layer, 2, bias_for(layer.x, kernel, biases))

    return narrowing
