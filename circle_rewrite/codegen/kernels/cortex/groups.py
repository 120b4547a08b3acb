"""The parts of each group of a convolution."""

from collections.abc import Callable
from dataclasses import replace

from circle_rewrite.codegen.kernels.interface import Call
from circle_rewrite.codegen.kernels.plans import Plan, offset_by
from circle_rewrite.codegen.layers import Filter
from circle_rewrite.ir import Array


def _in_group(layer: Filter, start: str, size: int) -> str:
    """C for the current group's share of `size` elements, in a loop over `group`."""
    return offset_by(start, size // layer.groups, "group" if layer.groups > 1 else "0")


def group_offset(layer: Filter) -> str:
    """In bytes, within a pixel."""
    return _in_group(layer, "0", layer.channels * layer.input.tensor.item_bytes)


def in_groups(plan: Plan, layer: Filter, stream_of: Callable[[], Array]) -> Plan:
    """Runs a plan for each group, with that group's share of the stream as its second input."""

    def emit(call: Call) -> list[str]:
        stream = stream_of()
        inputs = [call.inputs[0], _in_group(layer, call.array("weights", stream), stream.size)]
        outputs = [_in_group(layer, call.outputs[0], len(layer.weights))]
        return plan.emit(replace(call, inputs=inputs, outputs=outputs))

    return plan._replace(emit=emit).looped("group", layer.groups)
