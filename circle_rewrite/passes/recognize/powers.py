"""Replaces POW, roots, squares and a decomposed sigmoid by cheaper operators."""

from circle_rewrite.analysis.ranges import is_never_negative
from circle_rewrite.ir import Activation, Array, Node, Value
from circle_rewrite.ops.functions import CLAMPS
from circle_rewrite.passes.shared.patterns import negated, squared
from circle_rewrite.passes.shared.rounding import close_users
from circle_rewrite.passes.shared.values import require_float, scalar
from circle_rewrite.rewrite import Builder, Const, Pass, Var, Weights, refuse, require
from circle_rewrite.rewrite import operators as op
from circle_rewrite.rewrite.rules import Keeps

fuse_rsqrt = Pass("fuse_rsqrt", "A constant over SQRT becomes RSQRT.")
transform_sqrt_div_to_rsqrt_mul = Pass(
    "transform_sqrt_div_to_rsqrt_mul", "x / sqrt(y) becomes x * rsqrt(y)."
)
simplify_powers = Pass(
    "simplify_powers", "POW becomes a cheaper operator, and a square undoes a root."
)
fuse_squared_difference = Pass("fuse_squared_difference", "(x - y)² becomes SQUARED_DIFFERENCE.")
fuse_logistic = Pass("fuse_logistic", "1 / (1 + exp(-x)) becomes LOGISTIC.")

_MAKE_INFINITY_FINITE = frozenset({
    *CLAMPS, "DIV", "EQUAL", "EXP", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "LOGISTIC",
    "MAXIMUM", "MINIMUM", "NOT_EQUAL", "TANH",
})  # fmt: skip
_KEEP_INFINITY = ("ABS", "ADD", "MUL", "NEG", "SQUARE", "SUB")

x, y, c, activation = Var("x"), Var("y"), Const("c"), Var("activation")


def _times(b: Builder, factor: Value | None, value: Value, activation: int = 0) -> Value:
    is_one = factor is None or (scalar(factor) == 1 and value.shape == b.result.shape)
    return value if is_one and not activation else b.Mul(factor, value, activation=activation)


def _inverse_root(b: Builder, x: Value) -> Value:
    """XNNPACK's RSQRT of 0 is NaN. That matters where the model makes use of the infinity."""
    terms = x.producer.operands if x.producer and (op.Add | op.Maximum).matches(x.producer) else []
    if not any((scalar(operand) or 0) > 0 for operand in terms):
        users = close_users(b.result, _keeps_infinity)
        require(
            not (b.root.options.get("activation") or any(map(_makes_infinity_finite, users))),
            "the model may rely on an infinite result at 0, where XNNPACK's RSQRT gives NaN",
        )
    return b.Rsqrt(x)


def _keeps_infinity(node: Node) -> bool:
    return node.op.moves_data or node.kind in _KEEP_INFINITY


def _makes_infinity_finite(node: Node) -> bool:
    is_clamped = _keeps_infinity(node) and node.options.get("activation")
    return bool(is_clamped) or node.kind in _MAKE_INFINITY_FINITE


@fuse_rsqrt.rule(op.Div(Weights("x"), op.Sqrt(y), activation=activation))
@transform_sqrt_div_to_rsqrt_mul.rule(op.Div(x, op.Sqrt(y), activation=activation))
def divide_by_root(b: Builder, x: Value, y: Value, activation: Activation) -> Value:
    """x / sqrt(y) → x * rsqrt(y), and 1 / sqrt(y) → rsqrt(y)"""
    inverse = _inverse_root(b, y)
    if scalar(x) == 1:
        b.keeps(Keeps.BITS)
    return _times(b, x, inverse, activation)


@simplify_powers.rule(op.Pow(x, Weights("y")))
def constant_power(b: Builder, x: Value, y: Value) -> Value:
    """x² → x * x, x^½ → sqrt(x), x^-½ → rsqrt(x), x⁻¹ → 1 / x"""
    require_float(x)
    match scalar(y):
        case 2:
            b.keeps(Keeps.NUMBERS)
            return b.Mul(x, x)
        case 0.5:
            return b.Sqrt(x)
        case -0.5:
            return _inverse_root(b, x)
        case -1:
            return b.Div(1, x)
    return refuse("no operator has that exponent")


_root = op.Sqrt(x).kept()


@simplify_powers.rule(
    squared(_root) | squared((op.Transpose | op.Reshape)(_root, ...).node("move"))
)
def square_of_root(b: Builder, x: Value, move: Node | None) -> Value:
    """sqrt(x)² → x, if x is never negative, also across a transpose or a reshape"""
    require(is_never_negative(x), f"{x.name!r} could be negative")
    return b.like(move, x) if move else x


@fuse_squared_difference.rule(squared(x - y) | squared(x + c))
def square_of_difference(b: Builder, x: Value, y: Value | None, c: Array) -> Value:
    """(x - y)² → squared_difference(x, y), and (x + c)² → squared_difference(x, -c)"""
    require_float(x)
    return b.SquaredDifference(x, y or -c)


_exp, _tanh = op.Exp(x), op.Tanh(x * 0.5)


@fuse_logistic.rule(
    y / (1 + op.Exp(negated(x) | x * c)) | _exp / (1 + _exp) | _tanh * 0.5 + 0.5 | (_tanh + 1) * 0.5
)
def decomposed_logistic(b: Builder, x: Value, y: Value | None, c: Array | None) -> Value:
    """y / (1 + exp(-x)) → y * logistic(x); exp(x) / (1 + exp(x)) and (1 + tanh(x/2)) / 2 →
    logistic(x)"""
    require_float(x)
    return _times(b, y, b.Logistic(x if c is None else b.Mul(x, -c)))
