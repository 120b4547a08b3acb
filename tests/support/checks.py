"""The checks that every rule gets."""

from functools import partial

import numpy as np
import pytest
from click.testing import CliRunner

from circle_rewrite import optimize
from circle_rewrite.cli import main
from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import hint, model_text
from circle_rewrite.passes import all_passes
from circle_rewrite.pipeline.footprint import cost_for
from circle_rewrite.rewrite import Session
from circle_rewrite.rewrite.driver import run_passes
from circle_rewrite.rewrite.explain import near_misses
from circle_rewrite.rewrite.options import PassOptions
from circle_rewrite.rewrite.pricing import Pricing
from circle_rewrite.targets import load_target
from tests.support.graphs import copy, kinds
from tests.support.interpreter import compare, run
from tests.support.resizing import BUILTIN, assert_resizes_alike
from tests.support.variants import variants


def run_command(*arguments):
    """Run circle-rewrite in this process. The result has exit_code, stdout and stderr."""
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def optimized(model, *, fixed_shapes=True, **options):
    """An optimized copy, as read back from its bytes, and the Result.

    Examples are small and static for ease, so by default their sizes are meant as fixed.
    """
    model = copy(model)
    result = optimize(model, fixed_shapes=fixed_shapes, **options)
    return copy(model), result


def assert_same_results(original, candidate, tolerance=None, sizes_fixed=False):
    verification = compare(original, candidate, tolerance, sizes_fixed)
    assert verification.passed, f"{verification}\n{model_text(original)}\n{model_text(candidate)}"


def passes_with(rule):
    """The names of the passes that have a rule or step of this name."""
    names = [name for name, each in all_passes().items() if rule in _rule_names(each)]
    assert names, f"no pass has a rule named {rule}"
    return names


def _rule_names(each):
    steps = *each.graph_steps, *each.model_steps
    return {rule.name for rule in each.rules} | {step.__name__ for step in steps}


def check_rule(rule, example, leaves=None, *, passes=None, twin=None, target=None, vary=True):
    """The rule fires on the example, leaves these operators, keeps the results and settles.

    Every variant of the example is then refused or keeps its results too. Only the rule's own
    passes run, unless `passes` names others. `twin` stands in for an example that cannot run.
    """
    rewritten = partial(optimized, passes=passes or passes_with(rule), target=target)
    model, result = rewritten(example)
    fired, refusals = {r.rule for r in result.rewrites}, [miss.reason for miss in result.refusals]
    assert rule in fired, f"{rule} did not fire: {refusals}\n{model_text(model)}"
    assert leaves is None or kinds(model) == leaves, model_text(model)
    exact = all(rewrite.is_exact for rewrite in result.rewrites) and not twin
    tolerance = 0 if exact else result.tolerance
    assert_same_results(twin or example, model, tolerance, result.changes_interface)
    assert to_bytes(rewritten(model)[0]) == to_bytes(model), "a second run changed it"
    for description, variant in variants(copy(example)) if vary and not twin else ():
        _check_variant(description, variant, *rewritten(variant))
    if vary and not (twin or target):
        _check_resized(example, *rewritten(example, fixed_shapes=False))
    return model


check_example = partial(check_rule, vary=False)
"""Without the variants, which take time: for the further examples of a rule."""


def _check_resized(example, model, result):
    """Where shapes are not fixed, the rule holds back or is right at every other size too."""
    passes = all_passes()
    is_promised = all(passes[name].default for name in result.rewrites_by_pass if name in passes)
    if result.rewrites and is_promised and example.format == "tflite":
        assert_resizes_alike(example, model, all_kernels=[BUILTIN])


def _check_variant(description, variant, model, result):
    """A variant that no runtime takes is no model. Any other has to be shown equal."""
    if not result.rewrites:
        return
    verification = compare(variant, model, result.tolerance, result.changes_interface)
    if "on the original" in verification.message or "of the original:" in verification.message:
        return
    if "stays constant or NaN" in verification.message:
        # The verifier found no difference, but wants an output that varies. The variant may be to
        # blame for that, so the two are held to the same constants.
        inputs = [np.ones(list(map(hint, v.shape)), v.dtype.numpy) for v in model.main.inputs]
        np.testing.assert_allclose(*(run(each, *inputs)[0] for each in (variant, model)), 1e-4)
        return
    texts = f"{model_text(variant)}\n{model_text(model)}"
    assert verification.passed, f"{description}: {verification}\n{texts}"


def each_example(*rows):
    """Parametrize by rows of (rule, compute, leaves). `vary` is set for each rule's first row."""
    rules = [rule for rule, _, _ in rows]
    cases = [(*row, rules.index(row[0]) == number) for number, row in enumerate(rows)]
    return pytest.mark.parametrize(("rule", "compute", "leaves", "vary"), cases, ids=rules)


def each_refusal(*rows):
    """Parametrize by rows of (rule, compute, a part of the reason)."""
    return pytest.mark.parametrize(("rule", "compute", "because"), rows, ids=[r[0] for r in rows])


def check_default(example):
    """The default passes keep the results. Returns the kinds of the operators that they leave."""
    model, _ = optimized(example)
    assert_same_results(example, model)
    return kinds(model)


def check_refused(rule, example, because="", *, passes=None, target=None):
    """The rule does not fire, and `explain` gives a reason that contains `because`."""
    model, target = copy(example), target and load_target(target)
    options, pricing = PassOptions(fixed_shapes=True), Pricing(cost_for(model, target))
    session = Session(model, target, options=options, pricing=pricing)
    passes = passes or passes_with(rule)
    selected = [each for name, each in all_passes().items() if name in passes]
    run_passes(session, selected)
    assert rule not in {rewrite.rule for rewrite in session.rewrites}, model_text(session.model)
    misses = near_misses(model, session.misses(), selected)
    reasons = [miss.reason for miss in misses if miss.rule == rule]
    assert not because or any(because in reason for reason in reasons), reasons
