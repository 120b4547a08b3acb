"""What all operators share that work element by element, with broadcasting."""

from collections.abc import Callable
from typing import Any

from circle_rewrite.ir import Node, Perm, Permuted, Shape
from circle_rewrite.ops.registry import BYTES, FLOAT, describe
from circle_rewrite.ops.shapes import broadcast, expect, same_as_input, shape_of


def _broadcast_shape(node: Node) -> Shape:
    if node.op.operands == ("x", "y"):
        expect(node.x.dtype is node.y.dtype, "the operands differ in type")
    return broadcast(*map(shape_of, node.operands))


def _follows(node: Node, perm: Perm) -> Permuted | None:
    return None if _may_wrap(node) else Permuted({}, perm)


def _may_wrap(node: Node) -> bool:
    """8-bit ADD narrows to 16 bits in its vectorized part, so results then depend on position."""
    if node.kind != "ADD" or node.output.dtype not in BYTES:
        return False
    x, y, result = (value.quantization for value in (node.x, node.y, node.output))
    if not (x and y and result and x.scales and y.scales and result.scales):
        return False
    return 255 * (x.scales[0] + y.scales[0]) >= (2**15 - 256) * result.scales[0]


def elementwise(
    name: str,
    operands: str,
    function: Callable[..., Any] | None,
    options: str | None = None,
    **traits: Any,
) -> None:
    if function:
        traits["evaluate"] = lambda node, *arrays: function(*arrays)
    traits.setdefault("types", FLOAT)
    shape = same_as_input if operands == "x" else _broadcast_shape
    describe(name, operands, options, shape=shape, elementwise=True, permute=_follows, **traits)
