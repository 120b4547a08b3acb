"""Removes a CAST to the same type, or through a wider type."""

import numpy as np

from circle_rewrite.ir import DType, Value
from circle_rewrite.rewrite import SAME_SCALE, Builder, Pass, Var, require
from circle_rewrite.rewrite.operators import Cast

remove_unnecessary_cast = Pass(
    "remove_unnecessary_cast", "A CAST to the same type, or through a wider one, is removed."
)

x = Var("x")


@remove_unnecessary_cast.rule(Cast(x), quantized=SAME_SCALE)
def cast_to_same_type(b: Builder, x: Value) -> Value:
    """cast(x) → x, if x has that type"""
    require(x.dtype is b.result.dtype, "it changes the type")
    return x


@remove_unnecessary_cast.rule(Cast(Cast(x).kept().named("wide")))
def cast_through_wider_type(b: Builder, x: Value, wide: Value) -> Value:
    """cast(cast(x)) → cast(x), or x, if the first cast loses nothing"""
    result = b.result.dtype
    require(_holds(wide.dtype, x.dtype), f"{wide.dtype} does not hold every {x.dtype}")
    if result is x.dtype:
        return x
    # Out of range, a float saturates or is undefined where an integer wraps around.
    require(wide.dtype.is_float == x.dtype.is_float or _holds(result, x.dtype), "it may overflow")
    require(result in (DType.FLOAT32, DType.INT32, DType.INT64, DType.BOOL), f"it is {result}")
    return b.Cast(x, dtype=result)


def _holds(wide: DType, narrow: DType) -> bool:
    if not all(t.has_numpy and t.bits >= 8 and t.numpy.kind in "biuf" for t in (wide, narrow)):
        return False
    # NumPy calls int64 to float64 safe, although it rounds.
    rounds = wide.is_float and narrow.is_integer and narrow.bits >= wide.bits
    return bool(np.can_cast(narrow.numpy, wide.numpy)) and not rounds
