"""TensorFlow's RealDiv and Identity, which otherwise need the Flex delegate."""

from circle_rewrite.ir import DType, Value
from circle_rewrite.passes.custom.attributes import require_understood, tensorflow
from circle_rewrite.rewrite import (
    SAME_SCALE,
    Builder,
    Custom,
    Pass,
    Phase,
    Var,
    known_shape,
    require,
)

canonicalize_div = Pass(
    "canonicalize_div",
    "TensorFlow's RealDiv becomes DIV, and its Identity goes.",
    Phase.RESOLVE,
    notes_refusals=True,
)

x, y = Var("x"), Var("y")


@canonicalize_div.rule(tensorflow("RealDiv")(x, y))
def real_div(b: Builder, x: Value, y: Value) -> Value:
    """RealDiv(x, y) → x / y, if the shapes are equal or provably broadcast"""
    require_understood(b)
    require(x.dtype is y.dtype is DType.FLOAT32, f"it divides {x.dtype} by {y.dtype}, not float32")
    for left, right in zip(known_shape(x)[::-1], known_shape(y)[::-1], strict=False):
        require(left == right or 1 in (left, right), "its shapes do not provably broadcast")
    return b.Div(x, y)


@canonicalize_div.rule(Custom("FlexIdentity")(x), quantized=SAME_SCALE)
def identity(b: Builder, x: Value) -> Value:
    """Identity(x) → x"""
    require_understood(b)
    return x
