"""What all operators share that work element by element, with broadcasting."""

from collections.abc import Callable
from typing import Any

from circle_rewrite.ir import Node, Reads, Shape, Sources
from circle_rewrite.ops.axes import broadcast_reads, is_reordering
from circle_rewrite.ops.bounds import at_corners
from circle_rewrite.ops.registry import BYTES, FLOAT, describe
from circle_rewrite.ops.shapes import broadcast, expect, same_as_input, shape_of

_MONOTONIC_ON_EACH_SIDE = frozenset({
    "ABS", "ADD", "CEIL", "ELU", "EXP", "FLOOR", "LEAKY_RELU", "LOGISTIC", "MAXIMUM", "MINIMUM",
    "MUL", "NEG", "PRELU", "RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "ROUND", "SIGN",
    "SQUARE", "SUB", "TANH",
})  # fmt: skip


def _broadcast_shape(node: Node) -> Shape:
    if node.op.operands == ("x", "y"):
        expect(node.x.dtype is node.y.dtype, "the operands differ in type")
    return broadcast(*map(shape_of, node.operands))


def elementwise_reads(node: Node) -> Reads:
    return {i: broadcast_reads(value, node.output) for i, value in enumerate(node.operands)}


def _rearrange(node: Node, sources: Sources) -> dict[str, Any] | None:
    return None if is_reordering(sources) and may_wrap(node) else {}


def may_wrap(node: Node) -> bool:
    """8-bit ADD narrows to 16 bits in its vectorized part, so results then depend on position."""
    if node.kind != "ADD" or node.output.dtype not in BYTES:
        return False
    x, y, result = (value.quantization for value in (node.x, node.y, node.output))
    if not (x and y and result and x.scales and y.scales and result.scales):
        return False
    return 255 * (x.scales[0] + y.scales[0]) >= (2**15 - 256) * result.scales[0]


def elementwise(
    name: str, operands: str, function: Callable[..., Any] | None = None, **traits: Any
) -> None:
    if function:
        traits["evaluate"] = lambda node, *arrays: function(*arrays)
    traits.setdefault("types", FLOAT)
    traits.update(reads=elementwise_reads, rearrange=_rearrange)
    if name in _MONOTONIC_ON_EACH_SIDE:
        traits["bounds"] = at_corners
    shape = same_as_input if operands == "x" else _broadcast_shape
    describe(name, operands, shape=shape, elementwise=True, **traits)
