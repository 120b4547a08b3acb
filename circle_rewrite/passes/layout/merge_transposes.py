"""Merges two TRANSPOSE operators in a row."""

from circle_rewrite.ir import Array, Value
from circle_rewrite.rewrite import SAME_SCALE, Builder, Const, Pass, Var, is_identity, permutation
from circle_rewrite.rewrite.operators import Transpose

remove_redundant_transpose = Pass("remove_redundant_transpose", "Two transposes cancel or merge.")

x, first, second = Var("x"), Const("first"), Const("second")


@remove_redundant_transpose.rule(
    Transpose(Transpose(x, first).kept(), second), quantized=SAME_SCALE
)
def merge_transposes(b: Builder, x: Value, first: Array, second: Array) -> Value:
    """transpose(transpose(x, first), second) → transpose(x, first[second]), or x"""
    perm = permutation(first[second])
    return x if is_identity(perm) else b.Transpose(x, perm)
