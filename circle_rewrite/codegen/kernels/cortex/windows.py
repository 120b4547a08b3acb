"""Where the bytes of a filter's window lie."""

from typing import NamedTuple

from circle_rewrite.codegen.layers import Filter


class Runs(NamedTuple):
    """In each of `height` rows, a window is `runs` runs of `run` bytes."""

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
