"""Holds the default pipeline to the interpreter on random graphs.

`python -m tests.random_graphs.check FIRST COUNT` runs a long series of seeds.
"""

import sys
from collections import Counter
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import model_text
from circle_rewrite.rewrite.guards.overwrites import overwrites
from tests.random_graphs.generator import random_model
from tests.support import compare, optimized
from tests.support.interpreter import InProcessRunner


def check_seed(seed, runner=None):
    """What came of this seed's graph. Raises AssertionError if it was rewritten wrongly."""
    original = random_model(seed)
    if any(overwrites(original.main)):
        return "unverified"  # LiteRT gets the original wrong.
    model, result = optimized(original)
    if not result.rewrites:
        return "not rewritten"
    rules = list(dict.fromkeys(rewrite.rule for rewrite in result.rewrites))
    story = f"seed {seed}, rules {rules}\n{model_text(original)}\n{model_text(model)}"
    verification = compare(original, model, runner=runner)
    if "on the original" in verification.message:
        return "unverified"
    assert not verification.failed, f"{verification}\n{story}"
    again, second = optimized(model)
    assert to_bytes(again) == to_bytes(model), (
        f"a second run fired {second.rewrites_by_pass}\n{story}"
    )
    return verification.status


def check_seeds(seeds, runner=None):
    outcomes = Counter()
    for seed in seeds:
        try:
            outcomes[check_seed(seed, runner)] += 1
        except Exception as error:
            outcomes["FAILED"] += 1
            print(f"== seed {seed}: {type(error).__name__}: {error}", flush=True)
    return outcomes


def main(first, count):
    outcomes = check_seeds([first])
    for start in range(first + 1, first + count, 50):
        seeds = range(start, min(start + 50, first + count))
        # One process for many graphs is far faster, until a kernel aborts it.
        try:
            with ProcessPoolExecutor(1) as process:
                outcomes += process.submit(check_seeds, seeds, InProcessRunner()).result()
        except BrokenExecutor:
            outcomes += check_seeds(seeds)
        print(f"{outcomes.total()}: {dict(outcomes)}", file=sys.stderr, flush=True)
    return bool(outcomes["FAILED"])


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
