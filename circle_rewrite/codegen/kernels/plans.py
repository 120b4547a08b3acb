"""Ways to compute a step, which a kernel puts together and compares before it writes any."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from circle_rewrite.codegen.c.syntax import block, sum_of
from circle_rewrite.codegen.kernels.interface import Call, Cost
from circle_rewrite.ir import Array

_LOOP_INSTRUCTIONS, _LOOP_BYTES = 5, 16
_INSTRUCTIONS_PER_BYTE, _SHARE_PER_BYTE, _SHARE_PER_SCRATCH_BYTE = 20, 1 / 10_000, 1 / 20_000


class Plan(NamedTuple):
    """One way to compute a step. Constants are only packed if it is emitted."""

    instructions: float
    emit: Callable[[Call], list[str]]
    code: int = 0
    """Of its routines, which layers may share."""
    inline_code: int = 0
    scratch: int = 0

    @property
    def cost(self) -> Cost:
        return Cost(self.instructions, self.scratch, self.inline_code)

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


def cheapest(plans: Iterable[Plan], steps: int, thrift: float) -> Plan | None:
    """A byte of code has to save some instructions, or in a small layer a share of them."""

    def price(plan: Plan) -> float:
        total = plan.instructions * steps
        per_byte = thrift * min(_INSTRUCTIONS_PER_BYTE, total * _SHARE_PER_BYTE)
        return total * (1 + plan.scratch * _SHARE_PER_SCRATCH_BYTE) + plan.code * per_byte

    return min(plans, key=price, default=None)


def offset_by(start: str, factor: int, index: str) -> str:
    """C for start + factor * index, without a term that is "0"."""
    return sum_of((start != "0", start), (0 if index == "0" else factor, index))


def overlapping(count: int, size: int) -> Array:
    """[parts, size]: the numbers below `count`. The last part may overlap the one before."""
    return np.minimum(np.arange(0, count, size), count - size)[:, None] + np.arange(size)
