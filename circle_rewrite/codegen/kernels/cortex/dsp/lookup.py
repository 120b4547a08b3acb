"""Tables of bytes with the DSP kernels."""

from collections.abc import Iterator

from circle_rewrite.codegen.kernels.cortex.assembly import assemble
from circle_rewrite.codegen.kernels.cortex.planning import PlannedKernel, calling
from circle_rewrite.codegen.kernels.plans import Plan
from circle_rewrite.codegen.layers import Lookup
from circle_rewrite.ir import Array


def look_up(entries: Array, count: int) -> Plan:
    return calling(
        assemble("dsp/lookup", count=count, unroll=2),
        lambda call: [call.inputs[0], call.outputs[0], f"{call.array('table', entries)} + 128"],
    )


class DspLookup(PlannedKernel[Lookup]):
    computes = Lookup

    def plans(self, layer: Lookup) -> Iterator[Plan]:
        yield look_up(layer.entries, layer.output.row_size)
