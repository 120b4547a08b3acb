"""Tuned kernels keep their bits under the options that firmware is built with."""

import pytest

from circle_rewrite.codegen import generate
from circle_rewrite.codegen.host import execute, write_programs
from circle_rewrite.codegen.kernels.cores import CORES, FASTEST
from circle_rewrite.codegen.qemu import BOARDS, GCC
from tests.codegen.cortex.check import needs_qemu
from tests.codegen.networks import I8, Network


@needs_qemu
@pytest.mark.parametrize("kernels", BOARDS)
def test_no_instrumentation_goes_before_the_assembly(tmp_path, kernels):
    """Canaries and counters would overwrite its arguments, and the stack of its caller."""
    g = Network(0, I8)
    model = g.model(g.Add(g.fed(1, 40), g.fed(1, 40), quantization=g.scaled()))
    (source,) = write_programs([generate(model, core=CORES[kernels](FASTEST))], tmp_path)
    options = ["-fstack-protector-all", "-finstrument-functions", "-fprofile-arcs", "-pg"]
    command = [GCC, *BOARDS[kernels].flags, "-Werror", *options, "-S", "-o", "-", str(source)]
    lines = execute(command, b"", 600, tmp_path).decode().partition(f"\nadd_{kernels}:")[2]
    first = next(line for line in map(str.strip, lines.splitlines()) if line[:1].isalpha())
    assert first.startswith("push {r4-")
