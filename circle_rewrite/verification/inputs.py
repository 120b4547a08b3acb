"""Seeded inputs for each way into a model."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from circle_rewrite.ir import Array, DType, Model, Value
from circle_rewrite.ops import declare
from circle_rewrite.verification.worker import Series

CALLS_IN_A_ROW = 3
_WORDS = np.array([b"the quick fox", b"Good, not bad!", b"42 jumps", b"a"])


class Entry(NamedTuple):
    """A signature, or the main graph of a model whose signatures do not cover it."""

    signature: str | None
    inputs: dict[Any, Value]
    outputs: dict[Any, Value]

    @property
    def title(self) -> str:
        return "the main graph" if self.signature is None else f"signature {self.signature!r}"

    @property
    def is_dynamic(self) -> bool:
        return any(_sizes(value, 2) != _sizes(value, None) for value in self.inputs.values())


def entries(model: Model) -> list[Entry]:
    found = [Entry(s.key, dict(s.inputs), dict(s.outputs)) for s in model.signatures]
    main = model.main
    interface = {*main.inputs, *main.outputs}
    if not any(interface <= {*e.inputs.values(), *e.outputs.values()} for e in found):
        found.append(Entry(None, dict(enumerate(main.inputs)), dict(enumerate(main.outputs))))
    return found


class Style(NamedTuple):
    """How numbers are drawn."""

    spread: float
    integers: tuple[int, int]
    """The bounds of plain integers, which are often indices or counts."""
    signed: bool = True


SIGNED_STYLES = (Style(1.0, (-8, 8)), Style(8.0, (-100, 100)))
"""Always tried. The wide one reaches the bounds of clamps."""
GENTLER_STYLES = (
    Style(1.0, (0, 7)),
    Style(0.1, (0, 1)),
    Style(1.0, (1, 2), False),
    Style(1.0, (0, 0), False),
)
"""For models that reject the signed ones, or give nothing but NaN or constants for them."""

SECOND_SIZES = (3, 32, 2)


def draw(
    entry: Entry, style: Style, seed: int, size: int | None = None, batch_only: bool = False
) -> Series:
    """Calls with random inputs. `size` is for dynamic dimensions, in place of the stored one."""
    random = np.random.default_rng([seed, size or 0, int(10 * style.spread), style.integers[1]])
    shapes = {key: _sizes(value, size, batch_only) for key, value in entry.inputs.items()}
    calls = [
        {
            key: np.asarray(_tensor(value, shapes[key], style, random))
            for key, value in entry.inputs.items()
        }
        for _ in range(CALLS_IN_A_ROW)
    ]
    return Series(entry.signature, calls)


def _sizes(value: Value, size: int | None, batch_only: bool = False) -> tuple[int, ...]:
    stored, signature, _ = value.declared or declare(value)
    marks = signature if signature and len(signature) == len(stored or ()) else stored
    sizes = []
    for axis, (own, mark) in enumerate(zip(stored or (), marks or (), strict=True)):
        is_dynamic = min(own, mark) < 0
        own = max(own, 1) if is_dynamic else own
        changes = is_dynamic and size and not (batch_only and axis)
        sizes.append((size + (size == own)) if changes and size else own)
    return tuple(sizes)


def _tensor(
    value: Value, shape: tuple[int, ...], style: Style, random: np.random.Generator
) -> Array:
    dtype = value.dtype
    normal: Callable[[], Array] = lambda: np.asarray(random.standard_normal(shape, np.float32))  # noqa: E731
    if dtype is DType.STRING:
        return np.asarray(random.choice(_WORDS, shape))
    if dtype is DType.BOOL:
        return normal() > 0
    if dtype.is_integer:
        limits = np.iinfo(dtype.numpy)
        low, high = style.integers
        if value.quantization or dtype.bits <= 16:
            # Samples, pixels and quantized numbers: all of the range, or a band in its middle.
            middle, reach = (limits.min + limits.max) // 2, (limits.max - limits.min) // 2 + 1
            reach = max(
                1, int(reach * (1 if style.spread == 1 else 0.25 if style.spread > 1 else 0.05))
            )
            low, high = (
                (middle - reach, middle + reach)
                if value.quantization or style.signed
                else (low, high)
            )
        return np.asarray(
            random.integers(
                max(low, limits.min), min(high, limits.max), shape, dtype.numpy, endpoint=True
            )
        )
    numbers = normal() if style.signed else np.abs(normal()) + np.float32(0.1)
    if dtype.numpy.kind == "c":
        numbers = numbers + 1j * normal()
    return np.asarray(numbers * style.spread, dtype.numpy)
