"""Decomposes HARD_SWISH and SOFTMAX, for back ends that lack them."""

from circle_rewrite.ir import Activation, Value
from circle_rewrite.passes.shared.values import require_float
from circle_rewrite.rewrite import Builder, Pass, Var
from circle_rewrite.rewrite.operators import HardSwish, Softmax

decompose_hardswish = Pass(
    "decompose_hardswish", "HARD_SWISH becomes ADD and MUL.", excludes=("fuse_hardswish",)
)
decompose_softmax = Pass(
    "decompose_softmax",
    "SOFTMAX becomes REDUCE_MAX, SUB, EXP, SUM and DIV.",
    excludes=("fuse_softmax",),
)

x = Var("x")


@decompose_hardswish.rule(HardSwish(x))
def spell_out_hard_swish(b: Builder, x: Value) -> Value:
    """hard_swish(x) → x * (relu6(x + 3) * (1/6))"""
    require_float(x)
    return b.Mul(x, b.Mul(b.Add(x, 3, activation=Activation.RELU6), 1 / 6))


@decompose_softmax.rule(Softmax(x, beta=Var("beta")))
def spell_out_softmax(b: Builder, x: Value, beta: float) -> Value:
    """softmax(x) → e / sum(e), with e = exp(beta * (x - max(x)))"""
    require_float(x)
    shifted = b.Sub(x, b.ReduceMax(x, [-1], keep_dims=True))
    e = b.Exp(shifted if beta == 1 else b.Mul(shifted, beta))
    return b.Div(e, b.Sum(e, [-1], keep_dims=True))
