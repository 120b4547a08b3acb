"""ADD, SUB, MUL, MAXIMUM and MINIMUM with the DSP instructions."""

from collections.abc import Sequence
from typing import Any

from circle_rewrite.codegen.kernels.cortex.assembly import Routine, assemble
from circle_rewrite.codegen.kernels.cortex.dsp.lookup import look_up
from circle_rewrite.codegen.kernels.cortex.dsp.rounding import as_interpreter
from circle_rewrite.codegen.kernels.cortex.elementwise import (
    EXTREMES,
    CortexElementwise,
    Walk,
    alignment_of,
    plane_of,
    products_of,
)
from circle_rewrite.codegen.kernels.plans import Plan
from circle_rewrite.codegen.lowering.scales import zero
from circle_rewrite.ir import Array, Node

_UPPER_BYTES = 0xFF00FF00


class DspElementwise(CortexElementwise):
    def look_up(self, entries: Array, count: int) -> Plan:
        return look_up(entries, count)

    def binary(self, node: Node, walk: Walk) -> tuple[Routine, Sequence[int]] | None:
        unroll = 2 if walk.length >= 64 and self.unroll_bytes >= 512 else 1
        given: dict[str, Any] = {"kind": node.kind, "walk": walk, "unroll": unroll}
        if node.kind in EXTREMES:
            return assemble("dsp/elementwise", method="extreme", **given), []
        if node.kind != "MUL" and (plane := plane_of(node, 8)):
            routine = assemble("dsp/elementwise", method="plane", shift=plane.shift, **given)
            return routine, [plane.left, plane.right, plane.offset, _UPPER_BYTES]
        if node.kind == "MUL":
            sums, fine_word = products_of(node), 0
            given["method"] = "product"
        elif alignment := alignment_of(node):
            sums, fine_word = alignment.total, 2 * int(alignment.finer.multipliers[0]) - 2**32
            given["method"] = "aligned"
            given["subtracts"], given["is_swapped"] = node.kind == "SUB", alignment.is_swapped
            given["fine_shift"] = int(alignment.finer.right[0])
        else:
            return None
        if not (rounding := as_interpreter(sums)) or rounding.form.kind != "twice":
            return None
        multiplier, shift = rounding.words[0].tolist()
        routine = assemble("dsp/elementwise", form=rounding.form, shift=shift, **given)
        offsets = [-zero(value) % 2**16 * 0x10001 for value in node.operands]
        return routine, [multiplier, fine_word, *offsets]
