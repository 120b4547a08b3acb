"""The rule engine: everything that a rule is written with. Operators are in `operators`."""

from circle_rewrite.rewrite.builder import Builder
from circle_rewrite.rewrite.conditions import (
    broadcasts_to,
    is_identity,
    known_shape,
    permutation,
    static_shape,
    without_leading_ones,
)
from circle_rewrite.rewrite.patterns import (
    ANY,
    Const,
    Custom,
    Number,
    Operator,
    Pattern,
    Var,
    Weights,
)
from circle_rewrite.rewrite.refusal import refuse, require
from circle_rewrite.rewrite.rewriter import Rewriter, Session
from circle_rewrite.rewrite.rules import (
    ANY_SCALE,
    SAME_SCALE,
    WEIGHTS,
    Keeps,
    Pass,
    Phase,
    Rule,
    rule,
)

__all__ = [
    "ANY", "ANY_SCALE", "SAME_SCALE", "WEIGHTS", "Builder", "Const", "Custom", "Keeps", "Number",
    "Operator", "Pass", "Pattern", "Phase", "Rewriter", "Rule", "Session", "Var", "Weights",
    "broadcasts_to", "is_identity", "known_shape", "permutation", "refuse", "require", "rule",
    "static_shape", "without_leading_ones",
]  # fmt: skip
