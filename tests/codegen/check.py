"""Random graphs as C against TFLite Micro: python -m tests.codegen.check FIRST COUNT [FLAG...]

Two of three are networks as they are built. The third is a graph for the rules, lowered first.
"""

import sys
from collections import Counter

from circle_rewrite.codegen import NotCompilable
from circle_rewrite.errors import Error
from circle_rewrite.runtime import RunError
from tests.codegen.networks import random_network
from tests.codegen.oracle import faults, trial
from tests.random_graphs.generator import random_model
from tests.support import optimized

_IN_ONE_BUILD = 25


def random_trial(seed):
    """None if TFLite Micro cannot say what is right."""
    if seed % 3:
        model = random_network(seed)
    else:
        model, result = optimized(random_model(seed), target="tflm", disable=["plan_memory"])
        if result.failures:
            return None
    try:
        return trial(model, f"net{seed}", max_ram=[None, 0, 0, 1 << 30][seed % 4])
    except NotCompilable:
        raise
    except (RunError, Error):
        return None


def check(seeds, flags=("-O0",)):
    """How many graphs were compared, and the faults by seed."""
    trials, refused = {}, {}
    for seed in seeds:
        try:
            if found := random_trial(seed):
                trials[seed] = found
        except NotCompilable as error:
            refused[seed] = str(error)
    return len(trials), refused | faults(trials, flags)


def main(first, count, *flags):
    totals, seeds = Counter(), range(int(first), int(first) + int(count))
    for start in range(0, len(seeds), _IN_ONE_BUILD):
        compared, found = check(seeds[start : start + _IN_ONE_BUILD], flags or ["-O0"])
        totals.update(compared=compared, faults=len(found))
        for seed, fault in found.items():
            print(f"seed {seed}: {fault}", flush=True)
    print(f"{totals['compared']} of {count} graphs compared, {totals['faults']} faults")
    return bool(totals["faults"])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
