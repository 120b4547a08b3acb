"""What each kind of layer computes in one step. Nothing here depends on a core or on C."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from circle_rewrite.codegen.rows import Layer
from circle_rewrite.ir import Array, Buffer, Node, Value


class Requantization(NamedTuple):
    """A sum becomes sum * multiplier * 2 ** (shift - 31) + zero_point."""

    multipliers: Array
    shifts: Array
    """One for each channel, or a single number. Negative is to the right."""
    zero_point: int
    is_wide: bool = False
    """Sums have 64 bits and are rounded once, with 16 bits of the multiplier. Otherwise they have
    32 bits and are rounded twice, as `ops.fixed_point.multiply` does."""


Limits = tuple[float, float]
"""The least and the greatest stored result: the type's range, or a fused activation's."""


@dataclass(eq=False, repr=False, kw_only=True)
class Filter(Layer):
    """One row of results from a window of rows, whose margins hold the padding."""

    weights: Array
    """[results, height, width, depth]"""
    source: Buffer | None = None
    """The filter's bytes in the model. The gates of an LSTM have none of their own."""
    bias: Array
    input_zero: int
    requantization: Requantization | None
    """None for floats."""
    limits: Limits
    channels: int
    """Of the input."""
    pixels: int
    """Of one row of results."""
    stride: int = 1
    dilation: int = 1
    """Both along the row. Those between rows are in the access."""

    @property
    def folded_bias(self) -> Array:
        """The bias for sums of stored inputs, from which the zero point is not subtracted."""
        if not self.requantization:
            return self.bias
        totals = self.weights.sum(axis=(1, 2, 3), dtype=np.int64)
        bias = self.bias.astype(np.int64) - self.input_zero * totals
        return bias if self.requantization.is_wide else bias.astype(np.int32)

    @property
    def groups(self) -> int:
        return self.channels // int(self.weights.shape[3])


class Runs(NamedTuple):
    """In each of `height` rows, a window is `runs` runs of `run` elements."""

    height: int
    runs: int
    run: int
    run_step: int

    @staticmethod
    def of(layer: Filter) -> Runs:
        """The taps of a row are one run if nothing lies between them."""
        _, height, width, depth = layer.weights.shape
        if width == 1 or (layer.dilation == 1 and layer.groups == 1):
            return Runs(height, 1, width * depth, 0)
        return Runs(height, width, depth, layer.dilation * layer.channels)

    @property
    def size(self) -> int:
        return self.height * self.runs * self.run


class Convolution(Filter):
    """Also a dense layer, a transposed convolution and a depthwise one with a multiplier."""


class Depthwise(Filter):
    """One filter of depth 1 for each channel."""


@dataclass(eq=False, repr=False, kw_only=True)
class Fold(Layer):
    """Many elements of one channel become one."""

    operation: str
    """sum, mean, root_mean_square, max or min. A mean of integers rounds halves away from 0."""
    limits: Limits
    channels: int


@dataclass(eq=False, repr=False, kw_only=True)
class Pool(Fold):
    """Padding does not count, so rows have no margins and may be NULL."""

    width: int
    window_width: int
    stride: int
    padding: int
    pixels: int


@dataclass(eq=False, repr=False, kw_only=True)
class Reduction(Fold):
    """A step folds the middle axis of [groups, count, channels].

    If `parts` steps make one result, the second output holds what they have so far.
    """

    groups: int
    count: int
    parts: int
    offset: int = 0
    requantization: Requantization | None = None
    """Applied to the sum plus the offset."""


@dataclass(eq=False, repr=False, kw_only=True)
class Elementwise(Layer):
    """One loop over a row, which computes `nodes` in order. The last one gives the result."""

    nodes: tuple[Node, ...]
    operands: tuple[Value, ...]
    """What each input is to the nodes. Their other operands are constants of one element."""
    shape: tuple[int, ...]
    strides: tuple[tuple[int, ...], ...]
    """For each input along `shape`, in elements. 0 is a broadcast."""


@dataclass(eq=False, repr=False, kw_only=True)
class Lookup(Layer):
    """Each int8 element becomes its entry, counted from -128."""

    entries: Array


class Pattern(NamedTuple):
    """Runs of elements to copy: from each start, nested loops around one run."""

    run: int
    loops: tuple[tuple[int, int, int], ...]
    """Count, stride in the result and stride in the source. The innermost is first."""
    starts: Array
    """[n, 2]: in the result and in the source."""


class Piece(NamedTuple):
    """What a move takes from one of its inputs, in the steps where that has a row."""

    pattern: Pattern
    offsets: Array
    """For each step, where the pattern's source begins within the row."""


@dataclass(eq=False, repr=False, kw_only=True)
class Move(Layer):
    """Any chain of operators that only copy elements from places that are known ahead."""

    pieces: list[Piece]


@dataclass(eq=False, repr=False, kw_only=True)
class Indexed(Layer):
    """Its second input holds coordinates. Those out of range are moved to the nearest in range."""

    greatest: tuple[int, ...]
    strides: tuple[int, ...]


@dataclass(eq=False, repr=False, kw_only=True)
class Gather(Indexed):
    """In each of `groups` equal parts of the input, `count` runs from the given coordinates."""

    groups: int
    count: int
    run: int


@dataclass(eq=False, repr=False, kw_only=True)
class Block(Indexed):
    """The block at the given coordinates, or with a third input: the input with that put there."""

    pattern: Pattern


@dataclass(eq=False, repr=False, kw_only=True)
class MatrixProduct(Layer):
    """A row times a matrix that need not be constant, plus the third input if there is one."""

    is_transposed: bool
    """The matrix is [results, depth]."""
    zero_points: tuple[int, int]
    requantization: Requantization | None
    limits: Limits


@dataclass(eq=False, repr=False, kw_only=True)
class AlongAxis(Layer):
    """An operator that needs all of the middle axis of [groups, count, channels] at once."""

    node: Node
    groups: int
    count: int
    channels: int


@dataclass(eq=False, repr=False, kw_only=True)
class Bilinear(Layer):
    """Blends a window of two rows. Integer weights count in 1/1024."""

    channels: int
    columns: Array
    """[pixels, 2]: the left and the right neighbour."""
    column_weights: Array
    row_weights: Array
    """Of the right and the lower neighbour."""


@dataclass(eq=False, repr=False, kw_only=True)
class Lstm(Layer):
    """One time step. The outputs are the result, the hidden state and the cell state."""

    from_input: Convolution
    from_hidden: Convolution
    """Dense layers for the input, forget, cell and output gates, one after the other."""
    cell_limit: float
    cell_exponent: int = 0
    """The scale of an integer cell state is 2 to this power."""
    products: Requantization | None = None
    """Of forget gate * cell, input gate * cell gate, and output gate * tanh(cell)."""


@dataclass(eq=False, repr=False, kw_only=True)
class Svdf(Layer):
    """One entry of the batch. The second output is the state, [filters, memory]."""

    features: Convolution
    """Gives the newest column of the state, without its zero point."""
    times: Array
    bias: Array
    state_zero: int
    requantization: Requantization | None
    limits: Limits


@dataclass(eq=False, repr=False, kw_only=True)
class Turn(Layer):
    """Advances the head of a ring in the state, the first output. The second is its slots."""

    rows: int
    has_effects: bool = True


@dataclass(eq=False, repr=False, kw_only=True)
class Custom(Layer):
    """A call of a function that the firmware supplies."""

    node: Node
    instance: int
    """How many calls of the same function come before it."""
    has_effects: bool = True
