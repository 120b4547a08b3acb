"""Kernels that work out several ways to compute a layer, and take the cheapest."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from circle_rewrite.analysis.tables import EVERY_INT8
from circle_rewrite.codegen.kernels.cortex.assembly import Routine, assemble
from circle_rewrite.codegen.kernels.interface import Call, Core, Cost, Kernel, L
from circle_rewrite.codegen.kernels.plans import Plan, cheapest
from circle_rewrite.codegen.layers import Filter, Limits
from circle_rewrite.codegen.lowering.context import Refusal
from circle_rewrite.codegen.rows import Layer
from circle_rewrite.ir import Array, DType

_ARGUMENT_BYTES = 4


class Tuning(NamedTuple):
    """How much flash the kernels may spend on speed."""

    unroll_bytes: int
    """About how long the code of one inner loop may become."""
    least_instructions: int = 0
    """A layer that takes fewer is left to the portable kernels, whose code all layers share."""


def calling(routine: Routine, arguments: Callable[[Call], list[object]], scratch: int = 0) -> Plan:
    return Plan(
        routine.instructions,
        lambda call: [routine.called(call, *arguments(call))],
        routine.code,
        _ARGUMENT_BYTES * len(routine.parameters),
        scratch,
    )


def equal_parts(count: int, most: int, multiple: int = 1) -> int:
    """The size of the fewest parts of about `most` that cover `count` with little overlap."""
    size = -(-count // -(-count // most))
    return min(size + -size % multiple, count)


def loop_size(count: int, most: int) -> int:
    """The copies in one round of a loop. With those that are left over, they are within `most`."""
    if count <= most:
        return max(count, 1)
    sizes = (size for size in range(1, most + 1) if size + count % size <= most)
    return min(sizes, key=lambda size: (count // size, size))


def clamped(limits: Limits) -> Array:
    return EVERY_INT8.clip(int(limits[0]), int(limits[1]))


def final_entries(layer: Layer, limits: Limits) -> Array | None:
    """The table that does what is left once a result is saturated to int8, if anything is."""
    if layer.output.tensor.dtype is not DType.INT8:
        return None
    entries = clamped(limits)
    if layer.table is not None:
        entries = layer.table[entries.astype(int) + 128]
    return None if (entries == EVERY_INT8).all() else entries.astype(np.int8)


def then_clamped(plan: Plan, layer: Filter, template: str) -> Plan:
    """For a plan that saturates results of int16, and no more."""
    if layer.output.tensor.dtype is not DType.INT16 or layer.limits == (-(2**15), 2**15 - 1):
        return plan
    count, (low, high) = layer.output.row_size, layer.limits
    routine = assemble(template, count=count)
    return plan.then(calling(routine, lambda call: [call.outputs[0], low, high]))


class PlannedKernel(Kernel[L]):
    applies_table = True

    def __init__(self, tuning: Tuning) -> None:
        self.unroll_bytes, self._least_instructions = tuning
        self.unrolls = self.unroll_bytes, self.unroll_bytes // 2, self.unroll_bytes // 4
        self._best: dict[L, Plan | None] = {}
        """This keeps the layers alive, so each compilation makes its own kernels."""

    @abstractmethod
    def plans(self, layer: L) -> Iterator[Plan]:
        """There are none for a layer that the kernel cannot compute exactly."""

    def _plan(self, layer: L) -> Plan | None:
        if layer not in self._best:
            try:
                plans = list(self.plans(layer))
            except Refusal:  # The portable kernel may manage, or says why not.
                plans = []
            self._best[layer] = cheapest(plans, layer.steps, 1024 / self.unroll_bytes)
        return self._best[layer]

    def accepts(self, layer: L) -> bool:
        plan = self._plan(layer)
        return plan is not None and plan.instructions * layer.steps >= self._least_instructions

    def cost(self, layer: L, core: Core) -> Cost:
        plan = self._plan(layer)
        assert plan
        return plan.cost

    def emit(self, layer: L, call: Call) -> list[str]:
        plan = self._plan(layer)
        assert plan
        return plan.emit(call)
