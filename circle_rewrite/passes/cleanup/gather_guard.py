"""Removes the arithmetic that exporters put before a GATHER to allow negative indices."""

from circle_rewrite.ir import Array, Node, Value
from circle_rewrite.ops.shapes import normalize_axis
from circle_rewrite.passes.shared.patterns import AnySelect
from circle_rewrite.rewrite import ANY, ANY_SCALE, Builder, Const, Pass, Var, known_shape, require
from circle_rewrite.rewrite.operators import FloorMod, Gather, Less

remove_gather_guard = Pass(
    "remove_gather_guard",
    "GATHER takes its indices as they are. Negative or too large ones then fail at run time.",
    changes_interface=True,
)

i, size = Var("i"), Const("size")
_wrapped = FloorMod(i + size, Const("modulus")) | AnySelect(Less(i, 0), i + size, i)


@remove_gather_guard.rule(
    Gather(Var("x"), _wrapped, options=ANY).node("gather"), quantized=ANY_SCALE
)
def unguarded_gather(
    b: Builder, gather: Node, x: Value, i: Value, size: Array, modulus: Array | None
) -> Value:
    """gather(x, (i + n) mod n) or gather(x, select(i < 0, i + n, i)) → gather(x, i)"""
    length = known_shape(x)[normalize_axis(gather.axis, len(known_shape(x)))]
    sizes = [size] if modulus is None else [size, modulus]
    require(all((each == length).all() for each in sizes), "it wraps around another size")
    return b.like(gather, x, i)
