"""Converts reshapes and transposes to index maps, and a map to the cheapest such operators."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from circle_rewrite.ir import (
    Array,
    Buffer,
    Node,
    Perm,
    Quantization,
    Shape,
    Value,
    is_static,
    marked,
    product,
    same_quantization,
)
from circle_rewrite.ops import RESHAPES, Emitter, stored_constant
from circle_rewrite.ops.index_map import IndexMap, own_permutation, permuted
from circle_rewrite.ops.shapes import inverse
from circle_rewrite.rewrite import permutation, refuse, require
from circle_rewrite.rewrite.refusal import Refusal

MOVES = RESHAPES | {"TRANSPOSE"}
_MAX_REORDERED_BYTES = 32 << 20
_MAX_NEW_RANK = 5
"""A transpose of higher rank needs a recent runtime."""


class Step(NamedTuple):
    """A TRANSPOSE, or a RESHAPE if there is no `perm`."""

    shape: Shape
    perm: Perm | None = None


def index_map_of(node: Node | None) -> IndexMap | None:
    """What the node does, if that is provably no more than to rearrange its operand."""
    if node is None or node.kind not in MOVES or node.pinned:
        return None
    x, result = node.x, node.output
    if x.shape is None or result.shape is None or 0 in x.shape or x.dtype is not result.dtype:
        return None
    if node.kind != "TRANSPOSE":
        mapping = IndexMap(x.shape, result.shape)
        if product(x.shape) != product(result.shape):
            return None
    elif (perm := node.perm.array) is not None:
        mapping = IndexMap.transposing(x.shape, permutation(perm))
    else:
        return None
    if not x.quantization:
        return None if result.quantization else mapping
    try:
        carried = quantization_after(x.quantization, mapping)
    except Refusal:
        return None
    return mapping if same_quantization(carried, result.quantization) else None


@lru_cache(maxsize=4096)
def route(mapping: IndexMap) -> tuple[Step, ...] | None:
    """The fewest operators for a map, at the lowest rank. None if its sizes are too dynamic."""
    source, target, order = mapping
    if mapping.is_identity:
        return ()
    last = Step(target)
    if not order and _is_writable(last):
        return (last,)
    routes: list[tuple[Step, ...]] = []
    if (perm := own_permutation(mapping)) is not None:
        if permuted(source, perm) == target:
            return (Step(target, perm),)
        routes.append((Step(permuted(source, perm), perm), last))
    if (back := own_permutation(mapping.inverse)) is not None:
        routes.append((Step(permuted(target, back)), Step(target, inverse(back))))
    routes.append((Step(order.factors), Step(order.inverse.factors, order.perm), last))
    return min(
        (steps for steps in routes if all(map(_is_writable, steps))),
        key=lambda steps: (len(steps), sum(len(step.perm or ()) for step in steps)),
        default=None,
    )


def _is_writable(step: Step) -> bool:
    if step.perm is not None:
        return len(step.perm) <= _MAX_NEW_RANK
    return sum(not isinstance(dim, int) for dim in step.shape) <= 1


def moved(b: Emitter, x: Value, mapping: IndexMap | None) -> Value:
    """Emit the operators that rearrange `x`."""
    if mapping is None or (steps := route(mapping)) is None:
        refuse(f"no single transpose with constant shapes rearranges {x.name!r} so")
    source = mapping.source
    for shape, perm in steps:
        if perm is None:
            quantization = quantization_after(x.quantization, IndexMap(source, shape))
            if (earlier := index_map_of(x.producer)) and not earlier.order and x.producer:
                x = x.producer.x
            x = b.Reshape(x, marked(shape), quantization=quantization)
        else:
            quantization = quantization_after(x.quantization, IndexMap.transposing(source, perm))
            x = b.Transpose(x, perm, quantization=quantization)
        require(x.shape == shape, "a size that is only known at run time would be lost")
        source = shape
    return x


def moved_constant(b: Emitter, value: Value, mapping: IndexMap) -> Value:
    """A rearranged constant, stored as the original is. A mere reshape shares its bytes."""
    stored = stored_constant(value)
    if not stored or stored.sparsity or stored.extras.get("compression_type"):
        refuse(f"the constant {value.name!r} is sparse or compressed")
    scales = stored.quantization
    quantization = _channels_reordered(scales, mapping) or quantization_after(scales, mapping)
    if not mapping.order:
        result = Value("", stored.dtype, mapping.target, quantization, stored.buffer)
    elif stored.buffer and stored.buffer.size > _MAX_REORDERED_BYTES:
        refuse(f"the constant {value.name!r} is too large to reorder in memory")
    elif (array := stored.array) is not None:
        buffer = Buffer(_packed(mapping.apply(array), stored.dtype.bits))
        result = Value("", stored.dtype, mapping.target, quantization, buffer)
    else:
        refuse(f"the elements of the constant {value.name!r} cannot be reordered")
    return b.like(value.producer, result) if value.producer else result


def _packed(array: Array, bits: int) -> bytes:
    """Elements of 2 or 4 bits share bytes, with the first in the lowest bits."""
    if bits >= 8:
        return array.tobytes()
    count = 8 // bits
    fields = np.pad(array.ravel().view(np.uint8), (0, -array.size % count)) & (1 << bits) - 1
    shifted = fields.reshape(-1, count) << np.arange(0, 8, bits, dtype=np.uint8)
    return bytes(shifted.sum(axis=1, dtype=np.uint8))


def _channels_reordered(
    quantization: Quantization | None, mapping: IndexMap
) -> Quantization | None:
    """Scales follow their channels when those change places along the first axis."""
    shape, target, order = mapping
    if not quantization or quantization.axis or quantization.per_tensor or shape != target:
        return None
    parts = order.separated(shape[0], product(shape[1:])) if order else None
    if not parts or not parts[0] or not is_static(shape) or not quantization.fits(shape):
        return None
    channels = IndexMap(shape[:1], shape[:1], parts[0]).apply(np.arange(shape[0]))
    return quantization.of_channels(channels)


def quantization_after(quantization: Quantization | None, mapping: IndexMap) -> Quantization | None:
    if quantization is None or mapping.is_identity:
        return quantization
    if quantization.per_tensor:
        return replace(quantization, axis=0) if quantization.axis else quantization
    is_plain = not quantization.scheme and 0 <= quantization.axis < len(mapping.source)
    axis = mapping.axis_after(quantization.axis) if is_plain else None
    if axis is None:
        refuse("the axis of a per-channel quantization would be lost")
    return quantization.along(axis)
