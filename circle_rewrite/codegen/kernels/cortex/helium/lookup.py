"""Tables of bytes with Helium, alone or after another kernel."""

from collections.abc import Iterator

import numpy as np

from circle_rewrite.analysis.tables import EVERY_INT8
from circle_rewrite.codegen.kernels.cortex.assembly import assemble
from circle_rewrite.codegen.kernels.cortex.planning import (
    PlannedKernel,
    calling,
    final_entries,
    then_clamped,
)
from circle_rewrite.codegen.kernels.interface import Call
from circle_rewrite.codegen.kernels.plans import Plan
from circle_rewrite.codegen.layers import Filter, Lookup
from circle_rewrite.ir import Array


def look_up(entries: Array, count: int) -> Plan:
    low, high = entries[[0, -1]].tolist()
    clamps = bool((entries == EVERY_INT8.clip(low, high)).all())

    def arguments(call: Call) -> list[object]:
        # The offsets of a gather have no sign.
        last = (
            low % 256 + high % 256 * 256 if clamps else call.array("table", np.roll(entries, 128))
        )
        return [call.inputs[0], call.outputs[0], count, last]

    return calling(assemble("helium/lookup", clamps=clamps, count=count), arguments)


def then_limited(plan: Plan, layer: Filter) -> Plan:
    """For a plan that saturates to the type of its results, and leaves out the layer's table."""
    if (entries := final_entries(layer, layer.limits)) is None:
        return then_clamped(plan, layer, "helium/clamp")
    return plan.then(look_up(entries, layer.output.row_size).on_results())


class HeliumLookup(PlannedKernel[Lookup]):
    computes = Lookup

    def plans(self, layer: Lookup) -> Iterator[Plan]:
        yield look_up(layer.entries, layer.output.row_size)
