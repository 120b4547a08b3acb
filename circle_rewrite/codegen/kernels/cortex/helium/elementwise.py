"""ADD, SUB, MUL, MAXIMUM and MINIMUM with Helium."""

from collections.abc import Sequence
from typing import Any

from circle_rewrite.codegen.kernels.cortex.assembly import Routine, assemble
from circle_rewrite.codegen.kernels.cortex.elementwise import (
    EXTREMES,
    CortexElementwise,
    Walk,
    alignment_of,
    plane_of,
    products_of,
)
from circle_rewrite.codegen.kernels.cortex.helium.lookup import look_up
from circle_rewrite.codegen.kernels.cortex.helium.rounding import rounding_of
from circle_rewrite.codegen.kernels.plans import Plan
from circle_rewrite.codegen.lowering.scales import zero
from circle_rewrite.ir import Array, Node


class HeliumElementwise(CortexElementwise):
    def look_up(self, entries: Array, count: int) -> Plan:
        return look_up(entries, count)

    def binary(self, node: Node, walk: Walk) -> tuple[Routine, Sequence[int]] | None:
        given: dict[str, Any] = {"kind": node.kind, "walk": walk}
        if node.kind in EXTREMES:
            return assemble("helium/elementwise", method="extreme", **given), []
        if node.kind != "MUL" and (plane := plane_of(node, 7)):
            routine = assemble("helium/elementwise", method="plane", shift=plane.shift, **given)
            # Its two shifts round, since GNU as 2.40 encodes those that do not as those that do.
            halves = 2**15 + 2 ** (plane.shift - 1)
            return routine, [plane.left, plane.right, plane.offset - halves]
        if node.kind == "MUL":
            form, words = rounding_of(products_of(node))
            multiplier, shift, *others = [*words[0].tolist(), 0, 0][:4]
            given["method"] = "product"
        elif alignment := alignment_of(node):
            form, words = rounding_of(alignment.total)
            (multiplier, shift), others = (
                words[0].tolist(),
                [int(alignment.finer.multipliers[0]), 0],
            )
            given["method"] = "aligned"
            given["subtracts"], given["is_swapped"] = node.kind == "SUB", alignment.is_swapped
            given["fine_shift"] = int(alignment.finer.right[0])
        else:
            return None
        offsets = [-zero(value) for value in node.operands]
        routine = assemble("helium/elementwise", form=form, **given)
        return routine, [multiplier, shift, *offsets, *others, form.zero_point, 1]
