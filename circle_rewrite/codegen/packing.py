"""The packed forms of each filter, and what they save and cost."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from circle_rewrite.codegen.c.unit import Unit
from circle_rewrite.codegen.kernels.interface import Call, Core, Cost, Kernel
from circle_rewrite.codegen.kernels.packed import Slicing, is_packable, sliced_plans
from circle_rewrite.codegen.kernels.plans import Plan, cheapest
from circle_rewrite.codegen.kernels.portable.filters import sparse_plan
from circle_rewrite.codegen.layers import Convolution
from circle_rewrite.codegen.lowering import Network
from circle_rewrite.codegen.rows import Layer
from circle_rewrite.ir import Buffer

_THRIFT = 4
"""Flash is short, so a byte has to save more instructions than elsewhere."""


class Packed(Kernel[Convolution]):
    """For one layer."""

    computes = Convolution

    def __init__(self, plan: Plan, applies_table: bool) -> None:
        self.plan, self.applies_table = plan, applies_table

    def cost(self, layer: Convolution, core: Core) -> Cost:
        return self.plan.cost

    def emit(self, layer: Convolution, call: Call) -> list[str]:
        return self.plan.emit(call)


class Packing(NamedTuple):
    """One form for all layers that read a filter."""

    saved_bytes: int
    price: float
    """The instructions that it adds."""
    form: str
    kernels: Mapping[Layer, Packed]


def filters_of(network: Network) -> dict[Buffer | None, list[Convolution]]:
    """The layers that read each filter of the model, in all their forms. A stream has several."""
    found = defaultdict[Buffer | None, list[Convolution]](list)
    for layer in (form for each in network.layers for form in each.forms):
        if isinstance(layer, Convolution) and layer.requantization and layer.source:
            found[layer.source].append(layer)
    return dict(found)


def packings(
    rooms: Mapping[Convolution, int], counted: Sequence[Convolution], core: Core
) -> Iterator[Packing]:
    """For the layers of one filter. Those that are `counted` will run, each within its scratch."""
    forms = {layer: kernels_by_form(layer, core, room) for layer, room in rooms.items()}
    size, instructions = 0, 0.0
    for form in forms[counted[0]] if counted else ():
        if all(form in each for each in forms.values()):
            if not size:
                size, instructions = _figures(counted, core)
            kernels: dict[Layer, Packed] = {layer: each[form] for layer, each in forms.items()}
            less, more = _figures(counted, replace(core, chosen=kernels))
            if less < size and all(kernels[each].plan.scratch <= rooms[each] for each in counted):
                yield Packing(size - less, more - instructions, form, kernels)


def kernels_by_form(layer: Convolution, core: Core, room: float) -> dict[str, Packed]:
    """Within the room for scratch, or else with the least."""
    found, kernel = {}, core.kernel_for(layer)
    if isinstance(kernel, Slicing) and is_packable(layer):
        for form, plans in sliced_plans(kernel, layer).items():
            most = max(room, min(plan.scratch for plan in plans))
            if plan := cheapest((p for p in plans if p.scratch <= most), layer.steps, _THRIFT):
                found[form] = Packed(plan, kernel.applies_table)
        if plan := sparse_plan(layer, kernel.bundle(layer)):
            found["lists"] = Packed(plan, False)
    return found


def _figures(layers: Sequence[Layer], core: Core) -> tuple[int, float]:
    """The flash of these layers as they are written, and their instructions."""
    unit, costs = Unit("", core.files), {layer: core.cost(layer) for layer in layers}
    for layer in layers:
        core.kernel_for(layer).emit(layer, Call(unit, core, "", ["in"], ["out"]))
    flash = unit.bytes + sum(cost.inline_code for cost in costs.values())
    return flash, sum(
        cost.instructions * layer.steps * layer.rounds for layer, cost in costs.items()
    )
