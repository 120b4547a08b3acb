"""Each tuned kernel gives the bits of the portable one, and stays within its rows."""

import shutil
import subprocess
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from circle_rewrite.codegen import generate
from circle_rewrite.codegen.host import run_on_host
from circle_rewrite.codegen.kernels.cores import CORES, FASTEST, SMALLER
from circle_rewrite.codegen.qemu import BOARDS, GCC, run_on_qemu
from circle_rewrite.ir import Quantization
from circle_rewrite.runtime import RunError
from tests.codegen.cortex.check import KINDS, Sample, differences, needs_qemu, sample
from tests.codegen.cortex.fences import with_fences
from tests.codegen.cortex.layers import odd_calls, odd_layers
from tests.codegen.networks import F32, I8, Network
from tests.codegen.oracle import STRICT, difference, needs_micro, trial
from tests.support import copy

pytestmark = needs_qemu
each_core = pytest.mark.parametrize("kernels", BOARDS)
known_sample = cache(sample)


@each_core
@pytest.mark.parametrize("kind", KINDS)
def test_odd_layers_give_the_portable_results(kind, kernels):
    assert differences(known_sample(kind, 0), kernels) == []


@each_core
def test_so_they_do_with_little_unrolling(kernels):
    assert differences(known_sample("anything", 1), kernels, SMALLER[1]) == []


@each_core
@pytest.mark.parametrize("kind", ["convolution", "dense", "depthwise", "fold"])
def test_nearly_all_odd_layers_are_tuned(kind, kernels):
    program = generate(known_sample(kind, 0).model, max_ram=1 << 30, core=CORES[kernels](FASTEST))
    portable = [layer.is_portable for layer in program.layers if layer.kind not in ("PAD", "")]
    assert sum(portable) <= len(portable) / 3


def test_floats_next_to_a_tie_are_quantized_as_by_a_division():
    network, scales = Network(0, I8), np.float32([1 / 255, 0.1, 0.0371, 3, 1e-9])
    ties = np.arange(-140.5, 140)[:, None] * (1 + np.arange(-8, 9) * 2.0**-24)
    inputs = [np.float32([*(ties * scale).ravel(), np.inf, -np.inf, np.nan]) for scale in scales]
    outputs = [
        network.Quantize(
            network.input(x.shape, F32), dtype=I8, quantization=Quantization.of(scale, 3)
        )
        for x, scale in zip(inputs, scales, strict=True)
    ]
    model = network.model(*outputs)
    ((expected,),) = run_on_host([(generate(model), [[inputs]])])
    assert differences(Sample(model, [inputs], expected), "helium") == []


def clang():
    """With the headers of GCC's C library."""
    if not shutil.which("clang"):
        pytest.skip("no clang")
    library = subprocess.check_output([GCC, "-print-file-name=libc.a"], text=True).strip()
    return ["clang", "--target=arm-none-eabi", f"--sysroot={Path(library).parents[1]}"]


@each_core
@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        (lambda: [GCC], ["-O0"]),
        (lambda: [GCC], ["-Os"]),
        (lambda: [GCC], ["-O2", "-std=c++11", "-xc++", "-fno-exceptions"]),
        (clang, ["-O0"]),
        (clang, ["-O2"]),
    ],
    ids=["gcc-O0", "gcc-Os", "g++-O2", "clang-O0", "clang-O2"],
)
def test_every_build_gives_the_same_bits(kernels, compiler, flags):
    given = known_sample("anything", 1)
    assert differences(given, kernels, flags=flags, command=compiler()) == []


@needs_micro
@each_core
def test_fused_networks_give_the_bits_of_the_interpreter(kernels):
    models = [copy(Network(seed, I8).random_model()) for seed in (1, 2, 4)]
    trials = [
        trial(model, f"net{i}", max_ram=0, core=CORES[kernels](FASTEST))
        for i, model in enumerate(models)
    ]
    results = run_on_qemu([(each.program, [each.calls]) for each in trials], BOARDS[kernels])
    for each, (found,) in zip(trials, results, strict=True):
        assert difference(each.expected, found) is None


@each_core
@pytest.mark.parametrize("offset", ["- 1", "+ 1"])
def test_the_fences_catch_one_byte_too_many(kernels, offset):
    network = Network(0, I8)
    model = network.model(network.Abs(network.fed(1, 64), quantization=network.scaled()))
    program = generate(model, core=with_fences(CORES[kernels](FASTEST), BOARDS[kernels]))
    source = program.source.replace("(copy0[0], result", f"(copy0[0] {offset}, result")
    jobs = [(replace(program, source=source), [odd_calls(program.inputs, 0)])]
    with pytest.raises(RunError, match="faulted"):
        run_on_qemu(jobs, BOARDS[kernels])


@each_core
def test_a_build_for_another_core_says_what_to_do(kernels):
    program = generate(odd_layers("dense", 0, 1), core=CORES[kernels](FASTEST))
    with pytest.raises(RunError, match="This model was compiled for a little-endian Cortex-M"):
        run_on_host([(program, [])])
    lesser = ["-mcpu=cortex-m3", "-mthumb"] if kernels == "dsp" else BOARDS["dsp"].flags
    with pytest.raises(RunError, match="Build with its -mcpu"):
        run_on_qemu([(program, [])], BOARDS["dsp"]._replace(flags=lesser), STRICT)
