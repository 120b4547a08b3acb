"""The sets of kernels that a target file can name as its `generated_kernels`."""

from collections.abc import Callable

from circle_rewrite.codegen.kernels import cortex
from circle_rewrite.codegen.kernels.cortex.planning import Tuning
from circle_rewrite.codegen.kernels.interface import Core
from circle_rewrite.codegen.kernels.portable import PORTABLE

CORES: dict[str, Callable[[Tuning], Core]] = {
    "portable": lambda tuning: PORTABLE,
    "dsp": cortex.dsp_core,
    "helium": cortex.helium_core,
}

FASTEST = Tuning(unroll_bytes=1024)
"""Loops of this size still fit the smallest instruction caches."""
SMALLER = (Tuning(384), Tuning(96), *(Tuning(96, 4**power) for power in range(7, 13)))
"""Each usually takes less flash than the one before."""
