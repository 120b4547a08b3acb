import numpy as np

from circle_rewrite.ir import DType, Quantization
from circle_rewrite.ops.slicing import strided_slice_arguments
from circle_rewrite.passes import all_passes
from tests.support import GraphBuilder, assert_same_results, check_rule, kinds, optimized

I8 = DType.INT8, Quantization.of(0.05, -3)


def model_of(compute, *inputs):
    """The model of `compute(g, *inputs)`. An input is a shape, or a shape and a type."""
    g = GraphBuilder()
    values = [g.input(*each) if isinstance(each, tuple) else g.input(each) for each in inputs]
    results = compute(g, *values)
    return g.model(*(results if isinstance(results, list | tuple) else [results]))


def inner(compute):
    """Adds a last operator, so that the result of `compute` is no output of the graph."""

    def with_user(g, *values):
        result = compute(g, *values)
        return g.Pack(result, result)

    return with_user


def cut(g, x, *items):
    """x[items], as a STRIDED_SLICE."""
    items = [*items, *[np.s_[:]] * (x.rank - len(items))]
    return g.StridedSlice(x, **strided_slice_arguments(items))


def cleanup_passes():
    """The default passes that these two packages define."""

    def is_ours(each):
        functions = [*(r.replacement for r in each.rules), *each.graph_steps, *each.model_steps]
        return all(f.__module__.split(".")[2] in ("cleanup", "folding") for f in functions)

    return [name for name, each in all_passes().items() if each.default and each.marks == []
            and (each.rules or each.graph_steps) and is_ours(each)]  # fmt: skip


def check_cleaned(example, leaves, rule=None):
    """Clean-up and folding together leave these operators and keep the results."""
    model, result = optimized(example, passes=cleanup_passes())
    assert rule is None or rule in {rewrite.rule for rewrite in result.rewrites}
    assert kinds(model) == leaves
    assert_same_results(example, model)
    return model


def check_case(cases, rule, compute, example, leaves):
    """`check_rule` for a row of a table. Only a rule's first row gets the variants."""
    is_first = compute is next(case[1] for case in cases if case[0] == rule)
    check_rule(rule, example, leaves, vary=is_first)
