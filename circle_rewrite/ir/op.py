"""The description of an operator. The `ops` package holds one for each operator it knows."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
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


class Read(NamedTuple):
    """What an operator reads along one axis of an operand.

    Position i along the result's `axis` needs `span` positions from i // repeat * stride + offset.
    Those outside of the operand are padding.
    """

    axis: int | None = None
    """None if the result has no such axis."""
    span: int | None = None
    """None if any position may need all of the axis."""
    stride: int = 1
    """0 where the operand is broadcast."""
    offset: int = 0
    repeat: int = 1
    is_parallel: bool = False
    """The operator does the same at each position, however many there are."""

    def needed(self, part: range, size: int) -> range:
        """The positions, padding included, that a part of the result needs of `size` positions."""
        if self.span is None:
            return range(size)
        first, last = (i // self.repeat * self.stride + self.offset for i in (part[0], part[-1]))
        return range(first, last + self.span)


Reads: TypeAlias = dict[int, list[Read]]
"""By operand position, one for each axis. An operand that is left out is needed whole."""
Sources: TypeAlias = Sequence[int | None]
"""For each axis of a rearranged operand, the axis that it was. None is some parallel axis."""
Bounds: TypeAlias = tuple[float, float]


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
    macs: Callable[[Node], Dim] | None = None
    """Multiply-accumulates for one call, those on padding included, if it multiplies matrices."""
    version: Callable[[Node], int] = lambda node: 1
    known_versions: frozenset[int] = frozenset()
    """Those above 1 whose cause `version` can tell."""
    reads: Callable[[Node], Reads] | None = None
    """Which region of each operand a region of the result needs. See `ops/axes.py`."""
    rearrange: Callable[[Node, Sources], dict[str, Any] | None] | None = None
    """The index operands and options to change, by name, when the data's axes are rearranged."""
    bounds: Callable[..., Bounds] | None = None
    """`bounds(node, *bounds of the data)` for real numbers, without the fused activation."""

    pure: bool = False
    commutative: bool = False
    elementwise: bool = False
    moves_data: bool = False
    """It only copies elements, so results have the quantization of the data."""
    shares_scale: bool = False
    """Its quantized kernel needs one scale for the data and the results, as a move does."""
    fixed_scales: Mapping[DType, tuple[float, int]] = field(default_factory=dict)
    """The scale and zero point that the specification prescribes for a quantized result."""
    finest_result: Mapping[DType, float] = field(default_factory=dict)
    """Its quantized kernel needs a result whose scale is above this share of its operands'."""
    pole: int | None = None
    """The position of the operand at whose zero the slope has no bound."""
    rescales: bool = False
    """Its quantized kernel computes on the real numbers. Others, such as NEG's, ignore scales."""
    converts: bool = False
    """It gives the same real numbers in another type or at another scale."""
    picks: bool = False
    """Each result is one of the data's elements, which their numbers choose."""
    exact: bool = False
    """Every kernel and NumPy agree on each bit of a float result, wherever the element lies.
    Sums depend on the order of their terms, and most functions on the element's vector lane."""
    jumps: bool = False
    """It rounds or ranks floats, so a change in their last bit can be a whole step."""
    vector_width: int = 0
    """LiteRT's 8-bit kernel rounds whole vectors of so many channels differently from the rest."""
    activates: bool = False
    """Its kernels apply a fused activation, as the last thing that they do."""
    nhwc_only: bool = False
    """It takes and gives images in no other layout."""
    filter_axis: int = 0
    """The axis of a layer's filter that counts the results."""
    depthwise: bool = False
    """A layer in which each result reads one channel."""
    recurrent: bool = False
    """A layer that keeps its state in variable tensors, which pins its nodes."""
    control_flow: bool = False
    """It hands its `values` to the subgraphs of a loop or a branch."""
    homogeneous: bool = False
    """A positive factor on all of its data comes out as that factor on the result."""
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

    @property
    def is_layer(self) -> bool:
        """Whether it is a convolution or a dense layer: `x`, a `filter` and perhaps a `bias`."""
        return "filter" in self.positions

    @property
    def is_convolution(self) -> bool:
        """Whether it is a plain or a depthwise one of images, and not a transposed one."""
        return self.has_window and self.positions.get("x") == 0 and self.is_layer

    @property
    def is_pool(self) -> bool:
        return "filter_height" in self.defaults

    @property
    def has_window(self) -> bool:
        """Whether it is a convolution or a pool of images."""
        return "stride_h" in self.defaults and "stride_d" not in self.defaults

    @cached_property
    def positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.operands)}

    @cached_property
    def index_positions(self) -> frozenset[int]:
        return frozenset(self.positions[name] for name in INDEX_OPERANDS & self.positions.keys())
