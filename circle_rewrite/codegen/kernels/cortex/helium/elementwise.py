"""ADD, SUB, MUL, MAXIMUM and MINIMUM with Helium."""

from circle_rewrite.codegen.kernels.cortex.elementwise import CortexElementwise, Filling, Plane
from circle_rewrite.codegen.kernels.cortex.helium.lookup import look_up
from circle_rewrite.codegen.kernels.cortex.helium.rounding import rounding_of
from circle_rewrite.codegen.kernels.cortex.sums import Sums
from circle_rewrite.codegen.lowering.scales import zero
from circle_rewrite.ir import Node


class HeliumElementwise(CortexElementwise):
    template, plane_bits, look_up = "helium/elementwise", 7, staticmethod(look_up)

    def plane_words(self, plane: Plane) -> list[int]:
        """Its two shifts round, since GNU as 2.40 encodes those that do not as those that do."""
        return [plane.left, plane.right, plane.offset - 2**15 - 2 ** (plane.shift - 1)]

    def rounded(self, node: Node, sums: Sums, finer: Sums | None) -> Filling | None:
        form, words = rounding_of(sums)
        multiplier, shift, *others = [*words[0].tolist(), 0, 0][:4]
        others = [int(finer.multipliers[0]), 0] if finer else others
        offsets = [-zero(value) for value in node.operands]
        return {"form": form}, [multiplier, shift, *offsets, *others, form.zero_point, 1]
