"""Seeded inputs for each way into a model."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from circle_rewrite.evaluation.entries import Entry
from circle_rewrite.ir import Array, DType, Model, Value
from circle_rewrite.ops import declare
from circle_rewrite.runtime import Series

CALLS_IN_A_ROW = 3
_WORDS = np.array([b"the quick fox", b"Good, not bad!", b"42 jumps", b"a"])


def main_entry(model: Model) -> Entry:
    """The main graph, whose inputs and outputs go by position."""
    return Entry(None, dict(enumerate(model.main.inputs)), dict(enumerate(model.main.outputs)))


def in_turn(separate: list[Entry]) -> Entry:
    """All signatures on one interpreter, so that what one stores shows in another."""
    named = [entry for entry in separate if entry.signature is not None]
    return Entry(
        tuple(entry.signature for entry in named),
        {(e.signature, name): value for e in named for name, value in e.inputs.items()},
        {(e.signature, name): value for e in named for name, value in e.outputs.items()},
    )


class Style(NamedTuple):
    """How numbers are drawn."""

    spread: float
    """The standard deviation of floats."""
    integers: tuple[int, int]
    """The bounds of plain integers, which are often indices or counts."""
    band: float = 1.0
    """For samples, pixels and quantized numbers: how much of the type's range, from its middle."""
    signed: bool = True
    whole: tuple[int, int] | None = None
    """If set, floats are whole numbers within these bounds."""
    is_smooth: bool = False
    """Patches of one value with a little noise. A classifier answers all pure noise alike."""


SIGNED_STYLES = (Style(1.0, (-8, 8)), Style(8.0, (-100, 100), band=0.25))
"""Always tried. The wide one reaches the bounds of clamps."""
DATA_STYLES = (
    Style(1.0, (0, 255), whole=(0, 255), is_smooth=True),
    Style(1.0, (-8, 8), whole=(-8, 8)),
    Style(1.0, (-32768, 32767), whole=(-32768, 32767)),
    Style(0.5, (0, 1), is_smooth=True),
)
"""Pixels, small whole numbers, audio samples and normalized images. An original that was not made
for such numbers may overflow on them, and then proves nothing there."""
GENTLER_STYLES = (
    Style(1.0, (0, 7)),
    Style(0.1, (0, 1), band=0.05),
    Style(1.0, (1, 2), signed=False),
    Style(1.0, (0, 0), signed=False),
)
"""For models that reject the signed ones, or give nothing but NaN or constants for them."""

SECOND_SIZES = ((3, 4, 5, 6, 7), (2, 32, 64, 96), (3,), (2, 32), (32,), (2,), (3, 0))
"""For dynamic dimensions, by axis: the last entry repeats, and 0 is the stored size. The first
that the model takes is used, and unequal sizes come first since they show swapped axes."""


def draw(
    entry: Entry, style: Style, seed: int, sizes: tuple[int, ...] = (), count: int = CALLS_IN_A_ROW
) -> Series:
    """Calls with random inputs, at the stored sizes unless `sizes` gives others."""
    random = np.random.default_rng([seed, sum(sizes), int(10 * style.spread), style.integers[1]])
    shapes = {key: _sizes(value, sizes) for key, value in entry.inputs.items()}
    calls = [
        {key: _tensor(value, shapes[key], style, random) for key, value in entry.inputs.items()}
        for _ in range(count)
    ]
    return Series(entry.signature, calls)


def resized(entry: Entry, seed: int) -> Iterator[Series]:
    """Calls by an app that resizes static inputs: to a larger batch, and to a larger image."""
    random = np.random.default_rng(seed)
    stored = {key: _sizes(value, ()) for key, value in entry.inputs.items()}
    batches = {key: (sizes[0] + 1, *sizes[1:]) for key, sizes in stored.items() if len(sizes) > 1}
    images = {k: (s[0], s[1] + 1, s[2] + 3, s[3]) for k, s in stored.items() if len(s) == 4}
    for shapes in (stored | larger for larger in (batches, images) if larger):
        inputs = entry.inputs.items()
        call = {key: _tensor(value, shapes[key], SIGNED_STYLES[0], random) for key, value in inputs}
        yield Series(entry.signature, [call])


def with_rows(series: Series, rows: dict[Any, Array]) -> Series:
    """The same calls, in which each of these inputs goes through its rows in order."""
    calls = [dict(call) for call in series.calls]
    for key, order in rows.items():
        first = calls[0][key]
        for call, indices in zip(calls, np.resize(order, (len(calls), *first.shape)), strict=True):
            call[key] = np.asarray(indices, first.dtype)
    return Series(series.signature, calls)


def stored_size(value: Value) -> int:
    return math.prod(_sizes(value, ()))


def _sizes(value: Value, others: tuple[int, ...]) -> tuple[int, ...]:
    stored, signature, _ = value.declared or declare(value)
    marks = signature if signature and len(signature) == len(stored or ()) else stored
    sizes = []
    for axis, (size, mark) in enumerate(zip(stored or (), marks or (), strict=True)):
        if min(size, mark) < 0:
            other = others[min(axis, len(others) - 1)] if others else 0
            size = other + (other == size) if other else max(size, 1)
        sizes.append(size)
    return tuple(sizes)


def _tensor(
    value: Value, shape: tuple[int, ...], style: Style, random: np.random.Generator
) -> Array:
    dtype = value.dtype
    if dtype is DType.STRING:
        return np.asarray(random.choice(_WORDS, shape))
    if dtype.is_integer or (style.whole and dtype.is_float):
        low, high = _integer_bounds(value, style) if dtype.is_integer else style.whole or (0, 0)
        if style.is_smooth and high - low < 1 << 24:
            numbers = np.rint((low + high) / 2 + _patches(shape, random) * (high - low) / 3)
            return np.asarray(numbers.clip(low, high), dtype.numpy)
        kind = dtype.numpy if dtype.is_integer else np.dtype(np.int32)
        return np.asarray(random.integers(low, high, shape, kind, endpoint=True), dtype.numpy)
    numbers = (
        _patches(shape, random) if style.is_smooth else random.standard_normal(shape, np.float32)
    )
    if dtype is DType.BOOL:
        return np.asarray(numbers > 0)
    if not style.signed:
        numbers = np.abs(numbers) + np.float32(0.1)
    if dtype.numpy.kind == "c":
        numbers = numbers + 1j * random.standard_normal(shape, np.float32)
    return np.asarray(numbers * style.spread, dtype.numpy)


def _patches(shape: tuple[int, ...], random: np.random.Generator) -> Array:
    """Of about unit variance: a few levels along each axis, at two scales."""
    total = 0.1 * random.standard_normal(shape, np.float32)
    for most in (3, 9) if 0 not in shape else ():
        counts = [min(size, most) for size in shape]
        places = (
            np.arange(size) * count // size for size, count in zip(shape, counts, strict=True)
        )
        total = total + 0.7 * random.standard_normal(counts, np.float32)[np.ix_(*places)]
    return np.asarray(total)


def _integer_bounds(value: Value, style: Style) -> tuple[int, int]:
    limits = np.iinfo(value.dtype.numpy)
    low, high = style.integers
    if value.quantization or (value.dtype.bits <= 16 and style.signed):
        middle, half = (limits.min + limits.max) // 2, (limits.max - limits.min) // 2 + 1
        low, high = middle - int(half * style.band), middle + int(half * style.band)
    return max(low, limits.min), min(high, limits.max)
