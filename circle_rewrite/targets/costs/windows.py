"""The sizes that the loops of a convolution or pool run over."""

from typing import NamedTuple

from circle_rewrite.analysis.memory.sizes import sizes
from circle_rewrite.ir import Node, Padding
from circle_rewrite.ops.spatial import same_padding, spans


class Axis(NamedTuple):
    size: int
    positions: int
    taps: int
    stride: int
    dilation: int
    padding: int
    """Before the first element."""

    @property
    def overhang(self) -> int:
        """How far the last window reaches beyond the last element."""
        span = (self.taps - 1) * self.dilation + 1
        return (self.positions - 1) * self.stride + span - self.size - self.padding

    @property
    def taps_inside(self) -> int:
        """Over all positions, the taps that meet the input and not its padding."""
        outside = 0.0
        for reach in (self.padding, self.overhang):
            count = max(-(-reach // self.stride), 0)  # The windows that reach over this edge.
            outside += count * (reach - self.stride * (count - 1) / 2) / self.dilation
        return max(round(self.positions * self.taps - outside), self.positions)


class Window(NamedTuple):
    batch: int
    rows: Axis
    columns: Axis
    depth: int
    """The channels of the input."""
    channels: int
    """The channels of the result."""

    @staticmethod
    def of(node: Node) -> "Window":
        x, result, options = sizes(node.x), sizes(node.output), node.options
        taps = spans(node) if node.op.is_pool else sizes(node.filter)[1:3]
        axes = []
        for letter, size, positions, count in zip("hw", x[1:3], result[1:3], taps, strict=True):
            stride = max(options[f"stride_{letter}"], 1)
            dilation = max(options.get(f"dilation_{letter}_factor", 1), 1)
            padding, _ = same_padding(size, (count - 1) * dilation + 1, stride)
            padding *= node.padding == Padding.SAME
            axes.append(Axis(size, positions, count, stride, dilation, padding))
        return Window(x[0], axes[0], axes[1], x[3], result[3])

    @property
    def pixels(self) -> int:
        return self.batch * self.rows.positions * self.columns.positions

    @property
    def outputs(self) -> int:
        return self.pixels * self.channels

    @property
    def taps(self) -> int:
        """Of one window."""
        return self.rows.taps * self.columns.taps

    @property
    def taps_inside(self) -> int:
        """Of all windows, for one channel."""
        return self.batch * self.rows.taps_inside * self.columns.taps_inside

    @property
    def rows_inside(self) -> int:
        return self.batch * self.rows.taps_inside * self.columns.positions

    @property
    def is_dilated(self) -> bool:
        return self.rows.dilation > 1 or self.columns.dilation > 1
