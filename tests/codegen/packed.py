"""Packed filters against TFLite Micro: python -m tests.codegen.packed FIRST COUNT"""

import random
import sys
from collections import Counter
from dataclasses import replace

import numpy as np

from circle_rewrite.codegen.kernels.cores import CORES, FASTEST, SMALLER
from circle_rewrite.codegen.lowering import lower
from circle_rewrite.codegen.packing import filters_of, kernels_by_form
from circle_rewrite.codegen.program import Draft
from circle_rewrite.codegen.qemu import BOARDS, run_on_qemu
from circle_rewrite.runtime import Micro, RunError
from tests.codegen.cortex.fences import with_fences
from tests.codegen.cortex.layers import OddLayers, odd_layers
from tests.codegen.networks import I8, I16, Network
from tests.codegen.oracle import SANITIZERS, STRICT, Trial, difference, faults, random_calls
from tests.support import copy


def few_numbers(rng, shape, kind=None, bits=None):
    """Weights that can be packed."""
    kind = kind or rng.choice(["range", "table", "tables", "zeros"])
    count, entries = shape[0], 2 ** (bits or rng.integers(1, 8))
    indices = rng.integers(0, entries, shape).reshape(count, -1)
    if kind == "range":
        return indices.reshape(shape) + rng.choice([-128, 128 - entries, *[-entries // 2] * 3])
    if kind == "zeros":
        share = 0.85 if bits else rng.choice([0.55, 0.85, 0.99])
        return rng.integers(-128, 128, shape) * (rng.random(shape) > share)
    tables = rng.integers(-128, 128, (count if kind == "tables" else 1, entries))
    return np.take_along_axis(tables, indices, 1).reshape(shape)


class PackableLayers(OddLayers):
    def filter_numbers(self, shape):
        return few_numbers(self.numbers, shape)

    def odd_int8(self):
        return self.pick(self.odd_convolution, self.odd_dense)()

    odd_int16 = odd_int8


class PackableNetwork(Network):
    def weights(self, *shape, **options):
        scheme = super().weights(*shape, **options).quantization
        return self.constant(few_numbers(self.numbers, shape), I8, scheme)


def packed_program(model, name, kernels, seed, max_ram, fences=False):
    """Each filter in any of its forms, whether or not that pays, and those forms."""
    chance, network = random.Random(seed), lower(model)
    core, chosen, forms = CORES[kernels]([FASTEST, SMALLER[1]][seed % 2]), {}, []
    for layer in (each for layers in filters_of(network).values() for each in layers):
        if found := kernels_by_form(layer, core, chance.choice([0, 600, 3000, 1 << 16])):
            forms.append(chance.choice(list(found)))
            chosen[layer] = found[forms[-1]]
    core = replace(core, chosen=chosen)
    core = with_fences(core, BOARDS[kernels]) if fences else core
    return Draft(network, core, max_ram).program(name), forms


def samples(seed, layers=12):
    """Odd layers, and networks that run fused. Each with its limit on RAM, calls and results."""
    models = [
        (odd_layers("int8", seed, layers, PackableLayers), 1 << 30),
        (odd_layers("int16", seed, layers // 3, PackableLayers), 1 << 30),
        (copy(PackableNetwork(seed, [I8, I8, I16][seed % 3]).random_model()), 0),
    ]
    found = []
    for model, max_ram in models:
        calls = random_calls(model, 2)
        try:
            found.append((model, max_ram, calls, Micro(600).outputs(model, calls)))
        except RunError:
            continue
    return found


def check(given, kernels, seed, flags=None):
    """The forms that were tried, and the faults."""
    trials, forms = {}, Counter()
    for n, (model, max_ram, calls, expected) in enumerate(given):
        fences = kernels in BOARDS and max_ram > 0
        program, taken = packed_program(model, f"net{n}", kernels, seed, max_ram, fences)
        trials[n] = Trial(program, calls, expected)
        forms.update(taken)
    if kernels not in BOARDS:
        return forms, faults(trials, flags or ["-O0", *SANITIZERS])
    jobs = [(each.program, [each.calls]) for each in trials.values()]
    results = run_on_qemu(jobs, BOARDS[kernels], [*STRICT, *(flags or ["-O1"])], 600)
    found = {n: difference(trials[n].expected, got) for n, (got,) in enumerate(results)}
    return forms, {n: fault for n, fault in found.items() if fault}


def main(first, count):
    totals, failed = Counter(), 0
    for seed in range(int(first), int(first) + int(count)):
        given = samples(seed)
        for kernels in CORES:
            forms, found = check(given, kernels, seed)
            totals, failed = totals + forms, failed + len(found)
            if found:
                print(f"seed {seed} with {kernels}: {found}", flush=True)
    print(f"{dict(totals)}: {failed} faults")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
