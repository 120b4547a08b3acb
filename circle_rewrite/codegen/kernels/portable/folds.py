"""Portable pools and reductions."""

from typing import Any

import numpy as np

from circle_rewrite.codegen.c.syntax import c_type
from circle_rewrite.codegen.kernels.interface import Call, Core, Cost, Kernel
from circle_rewrite.codegen.layers import Fold, Pool, Reduction
from circle_rewrite.codegen.lowering.scales import LARGEST_FLOAT, type_limits

_COMBINE = {"max": "greater", "min": "lesser", "root_mean_square": "plus_square"}


def _folding(layer: Fold, call: Call) -> tuple[Call, list[Any]]:
    """The parameters of `folds.c`, and a `struct fold`."""
    dtype = layer.input.tensor.dtype
    low, high = (-LARGEST_FLOAT, LARGEST_FLOAT) if dtype.is_float else type_limits(dtype)
    finish = {
        "mean": "float_mean" if dtype.is_float else "rounded_mean",
        "root_mean_square": "root_of_mean",
    }.get(layer.operation, "unchanged")
    scaling = [0, 0, 0, 0]
    if isinstance(layer, Reduction) and (found := layer.requantization):
        finish = "rescaled_sum"
        scaling = [layer.offset, int(found.multipliers), int(found.shifts), found.zero_point]
    call = call.given(
        DATA=c_type(dtype),
        SUM="float" if dtype.is_float else "int32_t",
        CLAMP="clamp_float" if dtype.is_float else "clamp",
        COMBINE=_COMBINE.get(layer.operation, "plus"),
        FINISH=finish,
    )
    return call, [{"max": low, "min": high}.get(layer.operation, 0), *layer.limits, *scaling]


class AnyPool(Kernel[Pool]):
    computes = Pool

    def cost(self, layer: Pool, core: Core) -> Cost:
        window = 16 + layer.input.index.shape[1] * (7 + 5 * min(layer.window_width, layer.width))
        return Cost(50 + layer.pixels * (25 + layer.channels * window))

    def emit(self, layer: Pool, call: Call) -> list[str]:
        call, folding = _folding(layer, call)
        shape = call.record(
            "pooling",
            channels=layer.channels,
            width=layer.width,
            height=layer.input.index.shape[1],
            window_width=layer.window_width,
            stride=layer.stride,
            padding=layer.padding,
            pixels=layer.pixels,
            folding=folding,
        )
        return [call.of("pool", shape, *call.operands, size=330)]


class AnyReduction(Kernel[Reduction]):
    computes = Reduction

    def cost(self, layer: Reduction, core: Core) -> Cost:
        each = 12 + 4 * layer.count + 22 / layer.parts
        return Cost(35 + layer.groups * (10 + layer.channels * each))

    def emit(self, layer: Reduction, call: Call) -> list[str]:
        call, folding = _folding(layer, call)
        shape = call.record(
            "reduction",
            groups=layer.groups,
            count=layer.count,
            channels=layer.channels,
            parts=layer.parts,
            folding=folding,
        )
        part = call.of_step(np.arange(layer.steps) % layer.parts)
        return [call.of("reduce", shape, part, *[*call.operands, "NULL"][:3], size=260)]
