"""The description of an operator. The `ops` package holds one for each operator it knows."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from circle_rewrite.ir.dims import Dim
from circle_rewrite.ir.dtypes import DType

if TYPE_CHECKING:
    from circle_rewrite.ir.node import Node

Perm: TypeAlias = tuple[int, ...]
Inferred: TypeAlias = tuple[Dim | None, ...] | None
"""A shape as a shape rule gives it: None stands for a size, or a rank, that it cannot tell."""

INDEX_OPERANDS = frozenset({
    "axes", "axis", "begin", "block_shape", "crops", "depth", "end", "indices", "k", "multiples",
    "paddings", "perm", "shape", "size", "sizes", "strides",
})  # fmt: skip
"""Operands of these names say how to handle the data, and are integers whatever the data is."""


class Activation(IntEnum):
    NONE = 0
    RELU = 1
    RELU_N1_TO_1 = 2
    RELU6 = 3
    TANH = 4
    SIGN_BIT = 5


class Padding(IntEnum):
    SAME = 0
    VALID = 1


class Permuted(NamedTuple):
    """How an operator computes the same thing from data operands that were transposed."""

    changes: dict[str, Any]
    """Index operands and options to replace, by name."""
    result: Perm
    """Its results are then the original ones, transposed by this."""


@dataclass(eq=False, repr=False)
class Op:
    """What all nodes of one kind share."""

    name: str
    operands: tuple[str, ...] = ()
    """Operand names. With `variadic`, the last one takes all that remain."""
    required: int = 0
    variadic: bool = False
    custom_code: str | None = None

    options_table: str | None = None
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """What an option is when a file leaves it out."""
    neutral: Mapping[str, Any] = field(default_factory=dict)
    """What an option must be for a pattern that does not mention it. Options that only repeat
    the operands, or only matter to quantized kernels, are not listed."""

    shape: Callable[[Node], Inferred | list[Inferred]] | None = None
    """The shape of the result, or a list for several. An operator without one is opaque."""
    dtype: Callable[[Node], DType | list[DType]] | None = None
    """The type of the result, where it is not that of the first data operand."""
    implied_options: Callable[[Node], dict[str, Any]] | None = None
    """Options that repeat what the operands and results say, for new nodes."""
    evaluate: Callable[..., Any] | None = None
    """`evaluate(node, *arrays)` on unquantized numbers, without the fused activation."""
    version: Callable[[Node], int] = lambda node: 1
    permute: Callable[[Node, Perm], Permuted | None] | None = None
    """How it follows when every data operand, raised to the rank of `perm`, is transposed."""

    pure: bool = False
    commutative: bool = False
    elementwise: bool = False
    moves_data: bool = False
    """It only copies elements, so results have the quantization of the data."""
    tracks_elements: bool = False
    """`evaluate` also works on object arrays of symbolic sizes."""
    types: frozenset[DType] | None = None
    """The data types that LiteRT's kernel takes, where rules may create the operator."""
    max_rank: int | None = None

    def __repr__(self) -> str:
        return self.name

    @property
    def is_custom(self) -> bool:
        return self.custom_code is not None

    @property
    def is_opaque(self) -> bool:
        return self.shape is None

    @cached_property
    def positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.operands)}

    @cached_property
    def index_positions(self) -> frozenset[int]:
        return frozenset(self.positions[name] for name in INDEX_OPERANDS & self.positions.keys())
