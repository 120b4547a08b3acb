"""Holds the default pipeline to the interpreter on random graphs.

`python -m tests.random_graphs.check FIRST COUNT` runs a long series of seeds.
"""

import sys
from collections import Counter

from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import model_text
from circle_rewrite.rewrite.overwrites import overwrites
from tests.random_graphs.generator import random_model
from tests.support import compare, optimized


def check_seed(seed):
    """What came of this seed's graph. Raises AssertionError if it was rewritten wrongly."""
    original = random_model(seed)
    if any(overwrites(original.main)):
        return "unverified"  # LiteRT gets the original wrong.
    model, result = optimized(original)
    if not result.rewrites:
        return "not rewritten"
    rules = list(dict.fromkeys(rewrite.rule for rewrite in result.rewrites))
    story = f"seed {seed}, rules {rules}\n{model_text(original)}\n{model_text(model)}"
    verification = compare(original, model)
    if "on the original" in verification.message:
        return "unverified"
    assert not verification.failed, f"{verification}\n{story}"
    again, second = optimized(model)
    assert to_bytes(again) == to_bytes(model), (
        f"a second run fired {second.rewrites_by_pass}\n{story}"
    )
    return verification.status


def main(first, count):
    outcomes = Counter()
    for seed in range(first, first + count):
        try:
            outcomes[check_seed(seed)] += 1
        except Exception as error:
            outcomes["FAILED"] += 1
            print(f"== seed {seed}: {type(error).__name__}: {error}", flush=True)
    print(dict(outcomes))
    return bool(outcomes["FAILED"])


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
