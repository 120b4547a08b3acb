"""Gives tensors the margins that their readers take for padding."""

from collections import defaultdict
from collections.abc import Sequence

from circle_rewrite.codegen.lowering.moves import copy
from circle_rewrite.codegen.rows import Access, Layer, Tensor


def with_margins(layers: Sequence[Layer]) -> list[Layer]:
    """Where a tensor cannot have them, its rows are first copied into one that can."""
    accesses: dict[Tensor, list[Access]] = defaultdict(list)
    for layer in layers:
        for access in layer.accesses:
            accesses[access.tensor].append(access)
    result: list[Layer] = []
    for layer in layers:
        for access in layer.inputs:
            if not any(access.margins):
                continue
            assert access.fill is not None
            tensor = access.tensor
            is_free = not tensor.is_dense and all(a.takes_single_rows for a in accesses[tensor])
            if not is_free or (any(tensor.margins) and tensor.fill != access.fill):
                access.tensor = Tensor(tensor.name, tensor.dtype, tensor.size, access.rows)
                result.append(copy(tensor, access.tensor, "PAD", access.rows))
                tensor = access.tensor
            before, after = map(max, tensor.margins, access.margins)
            tensor.margins, tensor.fill = (before, after), access.fill
        result.append(layer)
    for layer in result:
        if any(any(access.tensor.margins) for access in layer.accesses):
            layer.at_once = None
    return result
