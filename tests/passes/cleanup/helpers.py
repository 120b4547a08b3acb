from circle_rewrite.ir import DType, Quantization
from circle_rewrite.passes import all_passes
from tests.support import assert_same_results, kinds, optimized

I8 = DType.INT8, Quantization.of(0.05, -3)


def inner(compute):
    """Adds a last operator, so that the result of `compute` is no output of the graph."""

    def with_user(g, *values):
        result = compute(g, *values)
        return g.Pack(result, result)

    return with_user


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
