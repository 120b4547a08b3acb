"""Geometry for the report's charts. The template turns it into SVG."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from circle_rewrite.support.sizes import format_count, format_size

WIDTH, HEIGHT = 440, 160
_MOST_POINTS = 400
_MOST_TICKS = 5


class Axis(NamedTuple):
    """Maps numbers from `low` to `high` onto `length` pixels."""

    low: float
    high: float
    step: float
    length: int
    is_bytes: bool

    def at(self, number: float) -> float:
        return round(self.length * (number - self.low) / (self.high - self.low), 1)

    def ticks(self) -> Iterator[tuple[float, str]]:
        for n in range(math.ceil(self.low / self.step), math.floor(self.high / self.step) + 1):
            label = (format_size if self.is_bytes else format_count)(n * self.step)
            yield self.at(n * self.step), label


def axis(high: float, length: int, *, is_bytes: bool = False, low: float = 0) -> Axis:
    """It ends on round numbers. Those of bytes are round in KB or MB."""
    span = max(high - low, high / 20, 1)
    unit = 1024 ** int(math.log(span, 1024)) if is_bytes else 1
    power = unit * 10.0 ** math.floor(math.log10(span / unit / _MOST_TICKS))
    step = max(next(n * power for n in (1, 2, 5, 10) if n * power * _MOST_TICKS >= span), 1)
    first = math.floor(low / step)
    return Axis(first * step, max(math.ceil(high / step), first + 1) * step, step, length, is_bytes)


def operator_axis(count: int) -> Axis:
    return axis(count, WIDTH)._replace(high=max(count, 1))


def curve(values: Sequence[int], x: Axis, y: Axis) -> str:
    """The outline of a step curve. Long runs keep their peaks."""
    stride = -(-len(values) // _MOST_POINTS) or 1
    points = [(0.0, 0.0)]
    for start in range(0, len(values), stride):
        end, peak = min(start + stride, len(values)), y.at(max(values[start : start + stride]))
        points += [(x.at(start), peak), (x.at(end), peak)]
    points.append((x.at(len(values)), 0))
    return " ".join(f"{left},{HEIGHT - up:.1f}" for left, up in points)


def bytes_in_use(blocks: Sequence[Sequence[int]]) -> list[int]:
    """At each step but 0, which is before the first operator. Shared bytes count once."""
    steps = 1 + max((last for *_, last in blocks), default=0)
    used, reach = [0] * steps, [0] * steps
    for offset, size, first, last in sorted(map(tuple, blocks)):
        for step in range(first, last + 1):
            used[step] += max(offset + size - max(offset, reach[step]), 0)
            reach[step] = max(reach[step], offset + size)
    return used[1:]
