"""The checks that every rule gets."""

from click.testing import CliRunner

from circle_rewrite import optimize
from circle_rewrite.cli import main
from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import model_text
from circle_rewrite.passes import all_passes
from circle_rewrite.rewrite import Session
from circle_rewrite.rewrite.driver import run_passes
from circle_rewrite.rewrite.explain import near_misses
from circle_rewrite.targets import load_target
from tests.support.graphs import copy, kinds
from tests.support.interpreter import compare
from tests.support.variants import variants


def run_command(*arguments):
    """Run circle-rewrite in this process. The result has exit_code, stdout and stderr."""
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def optimized(model, **options):
    """An optimized copy, as read back from its bytes, and the Result."""
    model = copy(model)
    result = optimize(model, **options)
    return copy(model), result


def assert_same_results(original, candidate, tolerance=None, sizes_fixed=False):
    verification = compare(original, candidate, tolerance, sizes_fixed)
    assert verification.passed, f"{verification}\n{model_text(original)}\n{model_text(candidate)}"


def passes_with(rule):
    """The names of the passes that have a rule or step of this name."""
    names = [
        name
        for name, each in all_passes().items()
        if rule
        in [r.name for r in each.rules]
        + [s.__name__ for s in (*each.graph_steps, *each.model_steps)]
    ]
    assert names, f"no pass has a rule named {rule}"
    return names


def check_rule(rule, example, leaves=None, *, passes=None, twin=None, target=None, vary=True):
    """The rule fires on the example, leaves these operators, keeps the results and settles.

    Every variant of the example is then refused or keeps its results too. Only the rule's own
    passes run, unless `passes` names others. `twin` stands in for an example that cannot run.
    """
    passes = passes or passes_with(rule)
    model, result = optimized(example, passes=passes, target=target)
    refusals = [miss.reason for miss in result.refusals]
    assert rule in {r.rule for r in result.rewrites}, (
        f"{rule} did not fire: {refusals}\n{model_text(model)}"
    )
    assert leaves is None or kinds(model) == leaves, model_text(model)
    assert_same_results(twin or example, model, result.tolerance, result.changes_interface)
    assert to_bytes(optimized(model, passes=passes, target=target)[0]) == to_bytes(model), (
        "a second run changed it"
    )
    for description, variant in variants(copy(example)) if vary and not twin else ():
        rewritten, result = optimized(variant, passes=passes, target=target)
        if result.rewrites:
            verification = compare(variant, rewritten, result.tolerance, result.changes_interface)
            is_valid = "on the original" not in verification.message
            texts = f"{model_text(variant)}\n{model_text(rewritten)}"
            assert not (verification.failed and is_valid), (
                f"with {description}: {verification}\n{texts}"
            )
    return model


def check_refused(rule, example, because="", *, passes=None, target=None):
    """The rule does not fire, and `explain` gives a reason that contains `because`."""
    session = Session(copy(example), target and load_target(target).objection)
    selected = [
        each for name, each in all_passes().items() if name in (passes or passes_with(rule))
    ]
    run_passes(session, selected)
    assert rule not in {rewrite.rule for rewrite in session.rewrites}, model_text(session.model)
    reasons = [miss.reason for miss in near_misses(session, selected) if miss.rule == rule]
    assert not because or any(because in reason for reason in reasons), reasons
