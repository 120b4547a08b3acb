"""Kernels for Cortex-M cores, specialized to each layer. Layers without one take the portable C."""

from pathlib import Path

from circle_rewrite.codegen.kernels.cortex.dsp.convolution import DspConvolution
from circle_rewrite.codegen.kernels.cortex.dsp.depthwise import DspDepthwise
from circle_rewrite.codegen.kernels.cortex.dsp.elementwise import DspElementwise, DspLookup
from circle_rewrite.codegen.kernels.cortex.dsp.svdf import DspSvdf
from circle_rewrite.codegen.kernels.cortex.folds import CortexPool, CortexReduction, Lanes
from circle_rewrite.codegen.kernels.cortex.helium.convolution import HeliumConvolution
from circle_rewrite.codegen.kernels.cortex.helium.depthwise import HeliumDepthwise
from circle_rewrite.codegen.kernels.cortex.helium.elementwise import HeliumElementwise
from circle_rewrite.codegen.kernels.cortex.helium.lookup import HeliumLookup
from circle_rewrite.codegen.kernels.cortex.helium.moves import HeliumMove
from circle_rewrite.codegen.kernels.cortex.helium.vectorized import (
    HeliumLstm,
    HeliumPrelu,
    HeliumQuantize,
    HeliumSvdf,
)
from circle_rewrite.codegen.kernels.cortex.planning import Tuning
from circle_rewrite.codegen.kernels.interface import Core
from circle_rewrite.codegen.kernels.portable import PORTABLE

_FOLDER = Path(__file__).parent
_NEEDS_DSP = (
    "#if !defined(__ARM_FEATURE_DSP) || !defined(__thumb2__) || defined(__ARM_BIG_ENDIAN)\n"
    '#error "This model was compiled for a little-endian Cortex-M4, M7 or M33 with DSP '
    'instructions. Build with its -mcpu, or compile the model with --target tflm."\n'
    "#endif"
)
_NEEDS_HELIUM = (
    "#if !defined(__ARM_FEATURE_MVE) || defined(__ARM_BIG_ENDIAN)\n"
    '#error "This model was compiled for a little-endian Cortex-M52, M55 or M85 with Helium. '
    'Build with its -mcpu and -mfloat-abi=hard, or compile the model with --target cortex-m4."\n'
    "#endif"
)


def dsp_core(tuning: Tuning) -> Core:
    planned = (DspConvolution, DspDepthwise, DspElementwise, DspLookup)
    kernels = [*(kernel(tuning) for kernel in planned), DspSvdf()]
    return _cortex(Lanes(4, 4, 11, 9, 45)).extended("DSP", kernels, _FOLDER / "dsp", _NEEDS_DSP)


def helium_core(tuning: Tuning) -> Core:
    planned = (HeliumConvolution, HeliumDepthwise, HeliumElementwise, HeliumLookup)
    others = (HeliumLstm, HeliumMove, HeliumPrelu, HeliumQuantize, HeliumSvdf)
    kernels = [*(kernel(tuning) for kernel in planned), *(kernel() for kernel in others)]
    shared = _cortex(Lanes(16, 3, 5, 5, 10))
    return shared.extended("Helium", kernels, _FOLDER / "helium", _NEEDS_HELIUM)


def _cortex(lanes: Lanes) -> Core:
    return PORTABLE.extended("Cortex-M", [CortexPool(lanes), CortexReduction(lanes)], _FOLDER)
