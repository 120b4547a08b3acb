"""Tables, ADD, SUB, MUL, MAXIMUM and MINIMUM with the DSP instructions."""

from collections.abc import Iterator

from circle_rewrite.codegen.kernels.cortex.assembly import assemble
from circle_rewrite.codegen.kernels.cortex.dsp.rounding import as_interpreter
from circle_rewrite.codegen.kernels.cortex.elementwise import CortexElementwise, Filling, Plane
from circle_rewrite.codegen.kernels.cortex.planning import PlannedKernel, calling
from circle_rewrite.codegen.kernels.cortex.sums import Sums
from circle_rewrite.codegen.kernels.plans import Plan
from circle_rewrite.codegen.layers import Lookup
from circle_rewrite.codegen.lowering.scales import zero
from circle_rewrite.ir import Array, Node

_UPPER_BYTES = 0xFF00FF00


def look_up(entries: Array, count: int) -> Plan:
    return calling(
        assemble("dsp/lookup", count=count, unroll=2),
        lambda call: [call.inputs[0], call.outputs[0], f"{call.array('table', entries)} + 128"],
    )


class DspLookup(PlannedKernel[Lookup]):
    computes = Lookup

    def plans(self, layer: Lookup) -> Iterator[Plan]:
        yield look_up(layer.entries, layer.output.row_size)


class DspElementwise(CortexElementwise):
    template, plane_bits, look_up = "dsp/elementwise", 8, staticmethod(look_up)

    def plane_words(self, plane: Plane) -> list[int]:
        return [plane.left, plane.right, plane.offset, _UPPER_BYTES]

    def rounded(self, node: Node, sums: Sums, finer: Sums | None) -> Filling | None:
        if not (rounding := as_interpreter(sums)) or rounding.form.kind != "twice":
            return None
        multiplier, shift = rounding.words[0].tolist()
        fine_word = 2 * int(finer.multipliers[0]) - 2**32 if finer else 0
        offsets = [-zero(value) % 2**16 * 0x10001 for value in node.operands]
        return {"form": rounding.form, "shift": shift}, [multiplier, fine_word, *offsets]
