"""Chooses a core's kernels for a layer, and says what the function around them costs."""

from typing import Any, NamedTuple

from circle_rewrite.codegen.kernels.interface import Core, Cost, Kernel
from circle_rewrite.codegen.layers import Lookup
from circle_rewrite.codegen.lowering.context import blaming
from circle_rewrite.codegen.rows import Access, Control, Layer
from circle_rewrite.codegen.schedule import Price

MOST_STACKED_ROWS = 64
"""The pointers of a higher window lie in the scratch, so that the stack stays small."""
POINTER_BYTES = 8
_STEP, _ROW, _MARGIN = 14, 9, 22
"""Instructions for the call of a layer, for a row of a window, and for filling one margin."""


class Part(NamedTuple):
    layer: Layer
    kernel: Kernel[Any]
    cost: Cost


def parts_of(layer: Layer, core: Core) -> list[Part]:
    """The layer's own kernel, and the look-up that follows it if it has a table."""
    if isinstance(layer, Control):
        return []
    with blaming(layer):
        layers = [layer]
        if layer.table is not None and not core.kernel_for(layer).applies_table:
            layers.append(
                Lookup(inputs=[layer.output], outputs=[layer.output], entries=layer.table)
            )
        return [Part(each, core.kernel_for(each), core.cost(each)) for each in layers]


def pointer_count(access: Access) -> int:
    return int(access.index.shape[1]) if access.is_window and not access.is_span else 1


def pointer_scratch(layer: Layer) -> int:
    counts = map(pointer_count, layer.inputs)
    return POINTER_BYTES * sum(count for count in counts if count > MOST_STACKED_ROWS)


def price(layer: Layer, parts: list[Part]) -> Price:
    step = _STEP + sum(part.cost.instructions for part in parts)
    step += _ROW * sum(pointer_count(access) for access in layer.inputs if access.is_window)
    for access in layer.outputs:
        step += sum(_MARGIN + size / 4 for size in access.tensor.margins if size)
    scratch = pointer_scratch(layer) + max((part.cost.scratch for part in parts), default=0)
    return Price(step * layer.steps * layer.rounds, scratch)
