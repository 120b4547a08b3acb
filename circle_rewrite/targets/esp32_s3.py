"""The scratch buffers that ESP-NN 1.2.3 asks for on the ESP32-S3.

Its kernels copy their input, with the padding or widened to 16 bits, and most copy their filter.
"""

from dataclasses import dataclass
from typing import NamedTuple

from circle_rewrite.analysis.memory.model import MemoryModel
from circle_rewrite.analysis.memory.sizes import aligned, sizes
from circle_rewrite.ir import DType, Node
from circle_rewrite.targets.costs.loops import is_countable
from circle_rewrite.targets.costs.windows import Axis, Window

VECTOR = 16
MOST_PADDED_BYTES = 40 * 1024
"""A 3x3 depthwise kernel gets room for only three rows of a larger input."""
MOST_WIDENED_BYTES = 48 * 1024
"""Likewise for other filters, whose input and weights are widened."""


@dataclass(frozen=True)
class Esp32S3(MemoryModel):
    """The reference kernels in a 32-bit build, but for ESP-NN's int8 ones."""

    def scratch_bytes(self, node: Node) -> list[int]:
        own = super().scratch_bytes(node)
        if not is_accelerated(node):
            return own
        if node.kind == "SOFTMAX":
            return [softmax_scratch(node)]
        scratch = _convolution_scratch if node.kind == "CONV_2D" else _depthwise_scratch
        return [*own, scratch(Window.of(node))]


def is_accelerated(node: Node) -> bool:
    """Whether ESP-NN has a kernel with a scratch buffer for it."""
    return (
        node.kind in ("CONV_2D", "DEPTHWISE_CONV_2D", "SOFTMAX")
        and is_countable(node)
        and node.x.dtype is node.output.dtype is DType.INT8
    )


def softmax_scratch(node: Node) -> int:
    """A word for each position of the second axis, whatever the rank."""
    return 4 * sizes(node.x)[:2][-1]


def end_margin(axis: Axis) -> int:
    """What ESP-NN appends to an axis: enough for one stride more than the windows take."""
    return max(axis.positions * axis.stride + axis.taps - 1 - axis.size, 0)


def gathers_windows(window: Window) -> bool:
    """Whether a convolution's rows are so short that it copies each window, and pads as it goes."""
    return window.columns.taps * window.depth < VECTOR <= window.taps * window.depth


class Margins(NamedTuple):
    rows: int
    columns: int

    def pixels(self, window: Window) -> int:
        return (window.rows.size + self.rows) * (window.columns.size + self.columns)


def both_sides(window: Window) -> Margins:
    return Margins(2 * window.rows.padding, 2 * window.columns.padding)


def at_the_end(window: Window) -> Margins:
    return Margins(end_margin(window.rows), end_margin(window.columns))


def _convolution_scratch(window: Window) -> int:
    rows, columns, depth, channels = window.rows, window.columns, window.depth, window.channels
    margin, pixels = 64, rows.size * columns.size
    if window.taps == rows.stride == columns.stride == 1:
        lanes = -(-depth // 8) * 8
        copied = pixels * lanes if depth % 8 else 0
        transposed = 16 * lanes if pixels >= 8 else 0
        return margin + copied + transposed + lanes * channels
    sums = 4 * channels
    if gathers_windows(window):
        return margin + sums + 2 * VECTOR + (channels + 1) * aligned(window.taps * depth)
    # It asks for both ways to align the filter, and both ways to pad the input.
    filters = channels * (window.taps * aligned(depth) + rows.taps * aligned(columns.taps * depth))
    padded = [each.pixels(window) for each in (both_sides(window), at_the_end(window)) if any(each)]
    return margin + sums + filters + depth * sum(padded)


def _depthwise_scratch(window: Window) -> int:
    depth, weights = window.depth, window.taps * window.channels
    pixels = window.rows.size * window.columns.size
    widened = 2 * (weights + pixels * depth)
    results = window.rows.positions * window.columns.positions
    if window.channels != depth or depth < 4:
        return 32 + (widened if window.channels % (4 * depth) == 0 else 0)
    if depth % 8:
        lanes = -(-depth // 8) * 8
        parts = 2 * window.taps * lanes, 2 * pixels * lanes, results * lanes
        return 16 + sum(map(aligned, parts)) + 3 * 4 * lanes
    if not window.rows.taps == window.columns.taps == 3:
        strip = 2 * (weights + window.rows.taps * window.columns.size * depth)
        return 32 + (widened if widened <= MOST_WIDENED_BYTES else strip)
    if depth == 8:
        return 32 + widened
    sides, end = both_sides(window), at_the_end(window)
    if depth % VECTOR:
        padded = Margins(sides.rows + end.rows, sides.columns + end.columns).pixels(window)
        return 64 + aligned(depth) * (9 + padded + results)
    margins = sides if any(sides) else end
    copied = margins.pixels(window) * depth if any(margins) else 0
    if copied > MOST_PADDED_BYTES:
        copied = 3 * (window.columns.size + margins.columns) * depth
    return 16 + weights + copied
