"""Brings operands into the shapes that Circle's kernels require."""

from collections.abc import Callable

from circle_rewrite.ir import Shape, Value, product
from circle_rewrite.passes.shared.values import at_rank
from circle_rewrite.rewrite import Builder, known_shape, require, static_shape


def on_rows(b: Builder, x: Value, ranks: tuple[int, ...], apply: Callable[[Value], Value]) -> Value:
    """Apply an operator that works along the last axis, and only takes these ranks."""
    shape = known_shape(x)
    if len(shape) in ranks:
        return apply(x)
    rows = (*(1,) * (ranks[0] - 2), product(shape[:-1]), shape[-1])
    return b.reshape(apply(b.reshape(x, rows)), shape)


def require_along(operand: Value, shape: Shape, axis: int, otherwise: str) -> None:
    """Refuse unless `operand` broadcasts to `shape` and varies along no other axis."""
    padded = at_rank(static_shape(operand), len(shape))
    fits = len(padded) == len(shape) and all(
        size == 1 or (position == axis % len(shape) and size == shape[position])
        for position, size in enumerate(padded)
    )
    require(fits, f"{operand.name!r} {otherwise}")
