"""Copies with Helium. The loops around them are the portable ones."""

import math

from circle_rewrite.codegen.kernels.interface import Call
from circle_rewrite.codegen.kernels.portable.moves import AnyMove
from circle_rewrite.codegen.layers import Pattern
from circle_rewrite.codegen.rows import Layer
from circle_rewrite.ir import DType

_LANES = 8
_MOST_STEP = 2**16 // _LANES


def _is_gathered(layer: Layer, pattern: Pattern) -> bool:
    if pattern.run > 1 or not pattern.loops or layer.output.tensor.dtype is not DType.INT8:
        return False
    count, *steps = pattern.loops[0]
    return count >= _LANES and all(0 <= step <= _MOST_STEP for step in steps)


class HeliumMove(AnyMove):
    def copy(self, call: Call, layer: Layer, pattern: Pattern, target: str, source: str) -> str:
        call = call.given(memcpy="copy_helium")
        if _is_gathered(layer, pattern):  # The innermost loop takes the place of a run.
            (count, to_step, from_step), *others = pattern.loops
            call = call.given(memcpy="copy_apart", TO_STEP=to_step, FROM_STEP=from_step)
            pattern = pattern._replace(run=count, loops=tuple(others))
        return super().copy(call, layer, pattern, target, source)

    def copy_instructions(self, layer: Layer, pattern: Pattern) -> float:
        counts = [count for count, _, _ in pattern.loops]
        if _is_gathered(layer, pattern):
            run = 8 + 10 * math.ceil(counts.pop(0) / _LANES)
        elif pattern.run > 1 or not counts:
            run = 4 + 3 * math.ceil(pattern.run * layer.output.tensor.item_bytes / 16)
        else:
            return super().copy_instructions(layer, pattern)
        if not counts and len(pattern.starts) == 1:
            return run
        rounds = len(pattern.starts) * math.prod(counts[1:])
        return 35 + rounds * (20 + math.prod(counts[:1]) * (run + 3))
