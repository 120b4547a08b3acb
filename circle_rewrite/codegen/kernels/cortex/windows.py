"""Where a filter's window lies, and the parts of each group of a convolution."""

from typing import NamedTuple

from circle_rewrite.codegen.kernels.cortex.planning import offset_by
from circle_rewrite.codegen.layers import Filter


class Runs(NamedTuple):
    """In each of `height` rows, a window is `runs` runs of `run` elements."""

    height: int
    runs: int
    run: int
    run_step: int

    @staticmethod
    def of(layer: Filter) -> "Runs":
        """The taps of a row are one run if nothing lies between them."""
        _, height, width, depth = layer.weights.shape
        if width == 1 or (layer.dilation == 1 and layer.groups == 1):
            return Runs(height, 1, width * depth, 0)
        return Runs(height, width, depth, layer.dilation * layer.channels)

    @property
    def size(self) -> int:
        return self.height * self.runs * self.run


def in_group(layer: Filter, start: str, size: int) -> str:
    """C for the current group's share of `size` elements, in a loop over `group`."""
    return offset_by(start, size // layer.groups, "group" if layer.groups > 1 else "0")


def group_offset(layer: Filter) -> str:
    """In bytes, within a pixel."""
    return in_group(layer, "0", layer.channels * layer.input.tensor.item_bytes)
