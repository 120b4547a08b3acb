"""Tensors as rows, and layers as steps that read and write rows: all that a schedule knows."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from circle_rewrite.ir import Array, DType

NO_ROW = -1


class Place(Enum):
    ARENA = "arena"
    STATE = "state"
    FLASH = "flash"


class Turning(NamedTuple):
    """Rows of a ring that lasts from call to call: row r is in slot (head + first + r) % slots."""

    slots: Tensor
    head: Tensor
    first: int


@dataclass(eq=False, repr=False)
class Tensor:
    """Elements in row-major order. All reshapes of a value are one tensor."""

    name: str
    dtype: DType
    size: int
    rows: int = 1
    """The rows in which it is written."""
    place: Place = Place.ARENA
    data: Array | None = None
    """A constant's elements, or those of a state after a reset."""
    is_dense: bool = False
    """It is kept whole and without margins, as the interface and a loop's variables are."""
    margins: tuple[int, int] = (0, 0)
    """Elements before and after each row. Their bytes are `fill`."""
    fill: int = 0
    turning: Turning | None = None
    """Where its rows are, if it is a state without bytes of its own."""

    @property
    def item_bytes(self) -> int:
        return self.dtype.numpy.itemsize

    @property
    def pitch(self) -> int:
        """Bytes from one row to the next."""
        return (self.size // self.rows + sum(self.margins)) * self.item_bytes

    @property
    def bytes(self) -> int:
        return self.rows * self.pitch


class Usage(NamedTuple):
    """For each row of a tensor, the first and last step of a layer that touches it, or -1."""

    first: Array
    last: Array


@dataclass(eq=False, repr=False)
class Access:
    """Which rows of a tensor each step of a layer reads or writes."""

    tensor: Tensor
    rows: int
    """The rows into which this layer cuts the tensor."""
    index: Array
    """[steps, rows of one step]. NO_ROW is padding, or an operand that the step does not need."""
    is_window: bool = False
    """The kernel gets an array of pointers, one for each row. Otherwise it gets one pointer."""
    margins: tuple[int, int] = (0, 0)
    """Elements of `fill` that the kernel reads before and after a row. Its pointers point at the
    first of them."""
    fill: int | None = None
    """With a fill, a row of padding is a constant row of that byte. Without, it is NULL."""
    is_span: bool = False
    """The kernel takes the rows of a step for one long row, so they have to be adjacent."""
    reach: Array | None = None
    """[steps, 2]: where the elements that a step needs of a whole tensor start and stop."""

    @staticmethod
    def by_row(tensor: Tensor, rows: int) -> Access:
        return Access(tensor, rows, np.arange(rows)[:, None])

    @staticmethod
    def whole(tensor: Tensor, steps: int = 1) -> Access:
        return Access(tensor, 1, np.zeros((steps, 1), int))

    @property
    def row_size(self) -> int:
        return self.tensor.size // self.rows

    @property
    def takes_single_rows(self) -> bool:
        """Whether it can do with rows that are not next to each other, as those of a ring."""
        return self.rows == self.tensor.rows and not self.is_span

    @cached_property
    def usage(self) -> Usage:
        """In the tensor's own rows, which need not be those of this access."""
        own, present = self.tensor.rows, self.index != NO_ROW
        starts = np.where(present, self.index, self.rows).min(axis=1) * own // self.rows
        stops = -(-(self.index.max(axis=1) + 1) * own // self.rows)
        if self.reach is not None:
            size = self.tensor.size // own
            starts, stops = self.reach[:, 0] // size, -(-self.reach[:, 1] // size)
        # Steps in a row with one span count as two: the first and the last of them.
        is_new = np.append(True, (starts[1:] != starts[:-1]) | (stops[1:] != stops[:-1]))
        steps = np.flatnonzero(is_new | np.append(is_new[1:], True))
        counts = np.maximum(stops - starts, 0)[steps]
        rows = np.arange(counts.sum()) + np.repeat(stops[steps] - np.cumsum(counts), counts)
        first, last = np.full(own, len(starts)), np.full(own, -1)
        np.minimum.at(first, rows, np.repeat(steps, counts))
        np.maximum.at(last, rows, np.repeat(steps, counts))
        return Usage(np.where(last < 0, -1, first), last)


@dataclass(eq=False, repr=False, kw_only=True)
class Layer:
    """Work that is done in steps, usually one for each row of its result."""

    inputs: list[Access]
    outputs: list[Access]
    kind: str = ""
    name: str = ""
    """The kind and the name of the operator, for people."""
    table: Array | None = None
    """Each int8 result is then replaced by this table's entry for it, counted from -128."""
    at_once: Layer | None = None
    """The same work in one step, which may be faster where the layer is not fused."""
    has_effects: bool = False
    """It writes what others write too, or steers the program, and so is never fused."""
    folded: list[str] = field(default_factory=list)
    """The kinds of other operators whose work it does."""
    rounds: int = 1
    """How often the loops around it run it in one call, as far as that is known."""

    @property
    def accesses(self) -> list[Access]:
        return self.inputs + self.outputs

    @property
    def forms(self) -> list[Layer]:
        return [self, self.at_once] if self.at_once else [self]

    @property
    def steps(self) -> int:
        return len(self.accesses[0].index) if self.accesses else 1

    @property
    def input(self) -> Access:
        return self.inputs[0]

    @property
    def output(self) -> Access:
        return self.outputs[0]


class Flow(Enum):
    LOOP = "loop"
    EXIT_UNLESS = "exit unless"
    REPEAT = "repeat"
    IF = "if"
    ELSE = "else"
    END_IF = "end if"


@dataclass(eq=False, repr=False, kw_only=True)
class Control(Layer):
    """A mark between the layers of a loop or a branch. Its input, if any, is the condition."""

    flow: Flow
    has_effects: bool = True
