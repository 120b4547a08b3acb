"""Kernels in plain C11 for every layer. Their costs are those of a Cortex-M4 with GCC at -O2."""

from pathlib import Path

from circle_rewrite.codegen.kernels.interface import Core
from circle_rewrite.codegen.kernels.portable import axes, filters, folds, loops, moves, recurrent

PORTABLE = Core("", (), ()).extended(
    "portable",
    [
        filters.AnyConvolution(),
        filters.AnyDepthwise(),
        filters.AnyMatrixProduct(),
        folds.AnyPool(),
        folds.AnyReduction(),
        axes.AnyAlongAxis(),
        axes.AnySoftmaxOfTwo(),
        loops.AnyElementwise(),
        loops.CustomCall(),
        moves.AnyMove(),
        moves.AnyTurn(),
        moves.AnyLookup(),
        moves.AnyGather(),
        moves.AnyBlock(),
        moves.AnyBilinear(),
        recurrent.AnyLstm(),
        recurrent.AnySvdf(),
    ],
    Path(__file__).parent,
)
