"""What tests are written with."""

from circle_rewrite.ops import GraphBuilder
from tests.support.checks import (
    assert_same_results,
    check_refused,
    check_rule,
    optimized,
    run_command,
)
from tests.support.graphs import copy, custom, half, kinds, quantized, signed
from tests.support.interpreter import compare, run

__all__ = [
    "GraphBuilder", "assert_same_results", "check_refused", "check_rule", "compare", "copy",
    "custom", "half", "kinds", "optimized", "quantized", "run", "run_command", "signed",
]  # fmt: skip
