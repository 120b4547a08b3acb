"""Holds the default pipeline, --exact and the options for devices to the runtimes on random graphs.

`python -m tests.random_graphs.check FIRST COUNT` runs a long series of seeds.
"""

import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from circle_rewrite import optimize_file, save
from circle_rewrite.evaluation.entries import entries
from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import model_text
from circle_rewrite.rewrite.litert_workarounds.overwrites import overwrites
from circle_rewrite.runtime import RunError
from circle_rewrite.verification.inputs import DATA_STYLES, SIGNED_STYLES, draw
from tests.random_graphs.generator import random_model
from tests.support import compare, optimized, run

_DEVICE_OPTIONS = [
    {"runtime": "2.7"},
    {"target": "gpu"},
    {"target": "cortex-m55"},
    {"target": "cortex-m4", "max_ram": "min"},
]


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
    _check_exact(original, story)
    _check_device(original, _DEVICE_OPTIONS[seed % len(_DEVICE_OPTIONS)], story)
    return verification.status


def _check_device(original, options, story):
    """Through the command's own verification, which picks the runtime of the target."""
    with TemporaryDirectory() as folder:
        save(original, source := Path(folder, "in.tflite"))
        result = optimize_file(source, Path(folder, "out.tflite"), verify=True, **options)
    verification = result.verification
    assert not (verification and verification.failed), f"{options}: {verification}\n{story}"


def _check_exact(original, story):
    exact, result = optimized(original, exact=True)
    for style in (*SIGNED_STYLES, DATA_STYLES[1]) if result.rewrites else ():
        feeds = draw(entries(original)[0], style, seed=0).calls[0].values()
        try:
            wanted = [array.tobytes() for array in run(original, *feeds)]
        except RunError:
            return  # Only XNNPACK runs it.
        got = [array.tobytes() for array in run(exact, *feeds)]
        assert wanted == got, f"--exact changed a bit\n{story}\n{model_text(exact)}"


def check_seeds(seeds):
    outcomes = Counter()
    for seed in seeds:
        try:
            outcomes[check_seed(seed)] += 1
        except Exception as error:
            outcomes["FAILED"] += 1
            print(f"== seed {seed}: {type(error).__name__}: {error}", flush=True)
    return outcomes


def main(first, count):
    outcomes = check_seeds([first])
    for start in range(first + 1, first + count, 50):
        seeds = range(start, min(start + 50, first + count))
        outcomes += check_seeds(seeds)
        print(f"{outcomes.total()}: {dict(outcomes)}", file=sys.stderr, flush=True)
    return bool(outcomes["FAILED"])


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
