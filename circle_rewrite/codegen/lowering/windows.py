"""Where a sliding window lies along one axis, and which rows that makes a layer read."""

from typing import NamedTuple

import numpy as np

from circle_rewrite.codegen.lowering.context import sizes
from circle_rewrite.codegen.rows import NO_ROW
from circle_rewrite.ir import Array, Node
from circle_rewrite.ops.axes import reads_of


class Window(NamedTuple):
    size: int
    """Of the input, without padding."""
    places: int
    """How many positions the window takes."""
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0

    @property
    def after(self) -> int:
        last = (self.places - 1) * self.stride + (self.taps - 1) * self.dilation - self.before
        return max(0, last + 1 - self.size)

    @property
    def is_padded(self) -> bool:
        return bool(self.before or self.after)

    @property
    def is_point(self) -> bool:
        """Whether the axis is only one element, which the window takes once."""
        return (self.size, self.places, self.taps, self.before) == (1, 1, 1, 0)

    @property
    def is_pointwise(self) -> bool:
        return self.taps == 1 and self.size == self.places and (self.stride == 1 or self.size == 1)

    def trimmed(self) -> tuple["Window", slice]:
        """Without the taps that only ever meet padding, and which taps those that stay were."""
        places = self.rows(1)
        used = np.flatnonzero((places != NO_ROW).any(axis=0))
        first, last = (int(used[0]), int(used[-1])) if len(used) else (0, 0)
        before = self.before - first * self.dilation
        if before < 0:  # A window cannot start within the input.
            first, before = self.before // self.dilation, self.before % self.dilation
        return self._replace(taps=last + 1 - first, before=before), slice(first, last + 1)

    def rows(self, batch: int) -> Array:
        """For each row of the result, the rows under the window."""
        starts = np.arange(self.places)[:, None] * self.stride - self.before
        rows = starts + np.arange(self.taps) * self.dilation
        images = np.arange(batch)[:, None, None] * self.size
        inside = (rows >= 0) & (rows < self.size)
        return np.where(inside, rows + images, NO_ROW).reshape(-1, self.taps)


def windows_of(node: Node) -> list[Window]:
    """The vertical and the horizontal one of a convolution or a pool."""
    windows = []
    for axis, letter in ((1, "h"), (2, "w")):
        read, dilation = reads_of(node)[0][axis], node.options.get(f"dilation_{letter}_factor", 1)
        assert read.span
        taps = (read.span - 1) // dilation + 1
        size, count = sizes(node.x)[axis], sizes(node.output)[axis]
        windows.append(Window(size, count, taps, read.stride, dilation, -read.offset))
    return windows
