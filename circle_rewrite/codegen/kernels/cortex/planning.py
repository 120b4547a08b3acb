"""Kernels that work out several ways to compute a layer, and take the cheapest."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from circle_rewrite.analysis.tables import EVERY_INT8
from circle_rewrite.codegen.c.syntax import block, sum_of
from circle_rewrite.codegen.kernels.cortex.assembly import Routine, assemble
from circle_rewrite.codegen.kernels.interface import Call, Core, Cost, Kernel, L
from circle_rewrite.codegen.layers import Filter, Limits
from circle_rewrite.codegen.lowering.context import Refusal
from circle_rewrite.codegen.rows import Layer
from circle_rewrite.ir import Array, DType

_LOOP_INSTRUCTIONS, _LOOP_BYTES, _ARGUMENT_BYTES = 5, 16, 4
_INSTRUCTIONS_PER_BYTE, _SHARE_PER_BYTE, _SHARE_PER_SCRATCH_BYTE = 20, 1 / 10_000, 1 / 20_000


class Tuning(NamedTuple):
    """How much flash the kernels may spend on speed."""

    unroll_bytes: int
    """About how long the code of one inner loop may become."""
    least_instructions: int = 0
    """A layer that takes fewer is left to the portable kernels, whose code all layers share."""


class Plan(NamedTuple):
    """One way to compute a step. Constants are only packed if it is emitted."""

    instructions: float
    emit: Callable[[Call], list[str]]
    code: int = 0
    """Of its routines, which layers may share."""
    inline_code: int = 0
    scratch: int = 0

    def then(self, other: "Plan") -> "Plan":
        return Plan(
            self.instructions + other.instructions,
            lambda call: [*self.emit(call), *other.emit(call)],
            self.code + other.code,
            self.inline_code + other.inline_code,
            max(self.scratch, other.scratch),
        )

    def on_results(self) -> "Plan":
        """Its operand is the row of results that an earlier plan has written."""
        return self._replace(emit=lambda call: self.emit(replace(call, inputs=call.outputs)))

    def looped(self, index: str, count: int, step: int = 1) -> "Plan":
        """For the starts of parts of `step` within `count`. The last may overlap the one before."""
        if (rounds := -(-count // step)) == 1:
            return self
        advance, last = f"{index} += {step}", count - step
        if count % step:
            advance = (
                f"{index} = {index} < {last} && {index} > {last - step} ? {last} : {index} + {step}"
            )
        opening = f"for (int32_t {index} = 0; {index} < {count}; {advance})"
        return self._replace(
            instructions=rounds * (self.instructions + _LOOP_INSTRUCTIONS),
            emit=lambda call: block(opening, self.emit(call)),
            inline_code=self.inline_code + _LOOP_BYTES,
        )


def calling(routine: Routine, arguments: Callable[[Call], list[object]], scratch: int = 0) -> Plan:
    return Plan(
        routine.instructions,
        lambda call: [routine.called(call, *arguments(call))],
        routine.code,
        _ARGUMENT_BYTES * len(routine.parameters),
        scratch,
    )


def offset_by(start: str, factor: int, index: str) -> str:
    """C for start + factor * index, without a term that is "0"."""
    return sum_of((start != "0", start), (0 if index == "0" else factor, index))


def overlapping(count: int, size: int) -> Array:
    """[parts, size]: the numbers below `count`. The last part may overlap the one before."""
    return np.minimum(np.arange(0, count, size), count - size)[:, None] + np.arange(size)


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
            self._best[layer] = min(plans, key=partial(self._price, layer), default=None)
        return self._best[layer]

    def _price(self, layer: L, plan: Plan) -> float:
        """A byte of code has to save some instructions, or in a small layer a share of them."""
        total, thrift = plan.instructions * layer.steps, 1024 / self.unroll_bytes
        per_byte = thrift * min(_INSTRUCTIONS_PER_BYTE, total * _SHARE_PER_BYTE)
        return total * (1 + plan.scratch * _SHARE_PER_SCRATCH_BYTE) + plan.code * per_byte

    def accepts(self, layer: L) -> bool:
        plan = self._plan(layer)
        return plan is not None and plan.instructions * layer.steps >= self._least_instructions

    def cost(self, layer: L, core: Core) -> Cost:
        plan = self._plan(layer)
        assert plan
        return Cost(plan.instructions, 0, plan.scratch, plan.inline_code)

    def emit(self, layer: L, call: Call) -> list[str]:
        plan = self._plan(layer)
        assert plan
        return plan.emit(call)
