"""What the lowering of every operator works with: tensors for values, and the list of layers."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple, NoReturn

import numpy as np

from circle_rewrite.codegen.rows import Layer, Place, Tensor
from circle_rewrite.errors import Error
from circle_rewrite.ir import Array, DType, Graph, Model, Node, Value
from circle_rewrite.ir.dims import is_static
from circle_rewrite.ops import NotInferable, ShapeError, constant

STORED_TYPES = frozenset(
    {DType.FLOAT32, DType.BOOL, *(each for each in DType if each.is_integer and each.bits >= 8)}
)
_SHORTEST_ROW = 16
_SHORTEST_PART, _MOST_PARTS = 1024, 63
_MOST_BYTES = 1 << 30


class NotCompilable(Error):
    """A model has something that there is no C for."""


class Refusal(Exception):
    """Why the node at hand has no C."""


@contextmanager
def blaming(culprit: Node | Layer) -> Iterator[None]:
    try:
        yield
    except (Refusal, NotInferable, ShapeError) as refusal:
        raise NotCompilable(f"cannot compile {culprit.kind} {culprit.name!r}: {refusal}") from None


def refuse(reason: str) -> NoReturn:
    raise Refusal(reason)


def require(condition: object, reason: str) -> None:
    if not condition:
        refuse(reason)


def sizes(value: Value) -> tuple[int, ...]:
    if not is_static(value.shape):
        refuse(f"the shape of {value.name!r} is only known at run time")
    return value.shape


def known(value: Value | None, role: str) -> Array:
    if (numbers := constant(value)) is None:
        refuse(f"its {role} has to be a constant")
    return numbers


def natural_rows(shape: tuple[int, ...]) -> int:
    """The lines of an image or the steps of a signal, or if those are tiny, some equal parts."""
    size = math.prod(shape)
    for axes in range(min(2, len(shape) - 1), len(shape)):
        if (rows := math.prod(shape[:axes])) > 1:
            if size >= rows * _SHORTEST_ROW:
                return rows
            break
    return max(n for n in range(1, min(size // _SHORTEST_PART, _MOST_PARTS) + 2) if size % n == 0)


class Deferred(NamedTuple):
    """A value that is only a choice of elements, and so far has no tensor."""

    sources: tuple[Tensor, ...]
    positions: Array
    """In the value's shape. They count through the sources, one after the other."""


class Lowering:
    def __init__(
        self,
        model: Model,
        lower_graph: Callable[[Lowering, Graph], None],
        settle: Callable[[Lowering, Value], None],
    ) -> None:
        self.model = model
        self.layers: list[Layer] = []
        self.tensors: dict[Value, Tensor] = {}
        self.deferred: dict[Value, Deferred] = {}
        self.padded: dict[Value, tuple[Value, Array]] = {}
        """For a PAD that its readers do themselves: the operand and the amounts."""
        self.writers: dict[Value, Layer] = {}
        self.variables: dict[object, Tensor] = {}
        self.handles: dict[Value, object] = {}
        self.done: set[Node] = set()
        self.entered: list[Graph] = []
        self.lasting: set[Tensor] = set()
        """States that nothing changes for the rest of the call."""
        self.lower_graph = partial(lower_graph, self)
        self._settle = partial(settle, self)

    def tensor(self, value: Value) -> Tensor:
        self._settle(value)
        if value not in self.tensors:
            if value.is_variable:
                self.tensors[value] = self.state(value)
            elif (numbers := constant(value)) is not None:
                _check_storable(value, DType.of(numbers))
                self.tensors[value] = constant_tensor(numbers, value.name)
            else:
                refuse(f"{value.name!r} has no data that the generated code could read")
        return self.tensors[value]

    def new(self, value: Value, rows: int = 1, is_dense: bool = False) -> Tensor:
        """A tensor for a value that a layer is about to write."""
        self.tensors[value] = self.like(value, rows, is_dense)
        return self.tensors[value]

    def like(self, value: Value, rows: int = 1, is_dense: bool = False) -> Tensor:
        _check_storable(value, value.dtype)
        return Tensor(value.name, value.dtype, math.prod(sizes(value)), rows, is_dense=is_dense)

    def state(self, value: Value) -> Tensor:
        """It starts at 0, which for int8 is the zero point."""
        tensor = self.like(value, is_dense=True)
        is_shifted = value.dtype is DType.INT8 and value.quantization
        zero = value.quantization.zero_points[:1] if is_shifted and value.quantization else ()
        tensor.place, tensor.data = Place.STATE, np.full(tensor.size, sum(zero), value.dtype.numpy)
        return tensor

    def rows_for(self, value: Value, count: int) -> int:
        """Into how many rows to cut `count` independent parts of an operand: as it is written."""
        rows = self.tensor(value).rows
        return rows if count % rows == 0 else math.gcd(natural_rows(sizes(value)), count)

    def add(self, layer: Layer, node: Node | None = None, at_once: Layer | None = None) -> None:
        if at_once and layer.steps > 1:
            layer.at_once = at_once
        for each in layer.forms:
            each.kind = layer.kind or (node.kind if node else "")
            each.name = layer.name or (node.name if node else "")
        if node and node.outputs and layer.output.tensor is self.tensors.get(node.output):
            self.writers[node.output] = layer
        self.layers.append(layer)


def constant_tensor(numbers: Array, name: str) -> Tensor:
    dtype = DType.of(numbers)
    return Tensor(name, dtype, numbers.size, place=Place.FLASH, data=numbers.ravel(), is_dense=True)


def _check_storable(value: Value, dtype: DType) -> None:
    require(dtype in STORED_TYPES, f"{value.name!r} is of the type {dtype}")
    count = math.prod(sizes(value))
    require(count, f"{value.name!r} is empty")
    require(dtype.bytes_for(count) <= _MOST_BYTES, f"{value.name!r} takes more than 1 GB")
