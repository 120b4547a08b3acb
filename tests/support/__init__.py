"""What tests are written with."""

from circle_rewrite.ops import GraphBuilder
from tests.support.checks import (
    assert_same_results,
    check_default,
    check_example,
    check_refused,
    check_rule,
    each_example,
    each_refusal,
    optimized,
    run_command,
)
from tests.support.graphs import (
    copy,
    custom,
    cut,
    every_integer,
    half,
    kinds,
    model_of,
    quantized,
    signed,
    sparse,
)
from tests.support.interpreter import compare, run

__all__ = [
    "GraphBuilder", "assert_same_results", "check_default", "check_example", "check_refused",
    "check_rule", "compare", "copy", "custom", "cut", "each_example", "each_refusal",
    "every_integer", "half", "kinds", "model_of", "optimized", "quantized", "run", "run_command",
    "signed", "sparse",
]  # fmt: skip
