"""Tuned kernels against the portable ones: python -m tests.codegen.cortex.check FIRST COUNT"""

import sys
from typing import NamedTuple

import numpy as np
import pytest

from circle_rewrite.codegen import generate
from circle_rewrite.codegen.host import run_on_host
from circle_rewrite.codegen.kernels.cores import CORES, FASTEST, SMALLER
from circle_rewrite.codegen.qemu import BOARDS, missing_tools, run_on_qemu
from tests.codegen.cortex.fences import with_fences
from tests.codegen.cortex.layers import odd_calls, odd_layers
from tests.codegen.oracle import STRICT

KINDS = {
    "convolution": 24,
    "dense": 10,
    "depthwise": 20,
    "elementwise": 24,
    "fold": 12,
    "recurrent": 6,
    "int16": 20,
    "move": 12,
    "anything": 20,
}
"""And how many layers of each a model has."""
_ANY_RAM = 1 << 30
needs_qemu = pytest.mark.skipif(bool(missing_tools()), reason=f"{missing_tools()}")


class Sample(NamedTuple):
    model: object
    calls: list
    expected: list


def sample(kind, seed):
    model = odd_layers(kind, seed, KINDS[kind])
    portable = generate(model, max_ram=_ANY_RAM)
    calls = odd_calls(portable.inputs, seed)
    return Sample(model, calls, run_on_host([(portable, [calls])], ["-O0"])[0][0])


def differences(given, kernels, tuning=FASTEST, flags=("-O1",), **options):
    """The layers whose results are not those of the portable kernels."""
    core = with_fences(CORES[kernels](tuning), BOARDS[kernels])
    program = generate(given.model, max_ram=_ANY_RAM, core=core)
    jobs = [(program, [given.calls])]
    strict = STRICT[1:] if "-xc++" in flags else STRICT
    ((found,),) = run_on_qemu(jobs, BOARDS[kernels], [*strict, *flags], 600, **options)
    return [
        f"output {number}, of {value.producer.kind}"
        for number, value in enumerate(given.model.main.outputs)
        if not all(
            np.array_equal(a[number], b[number]) for a, b in zip(given.expected, found, strict=True)
        )
    ]


def main(first, count, *kinds):
    faults, layers = 0, int(count) * sum(KINDS[kind] for kind in kinds or KINDS)
    for seed in range(int(first), int(first) + int(count)):
        for kind in kinds or KINDS:
            given = sample(kind, seed)
            for kernels in BOARDS:
                if found := differences(given, kernels, [FASTEST, *SMALLER][seed % 3]):
                    print(f"seed {seed}, {kind} with {kernels}: {found}", flush=True)
                    faults += len(found)
    print(f"{layers} layers on each core, {faults} faults")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
