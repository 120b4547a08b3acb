"""Operators that only copy elements.

Evaluated on positions in place of numbers, such an operator says where each element comes from.
That composes, so a chain of them is one layer, and none if the elements stay where they are.
"""

import math
from collections.abc import Callable
from itertools import accumulate

import numpy as np

from circle_rewrite.codegen.layers import Move, Pattern, Piece
from circle_rewrite.codegen.lowering.context import (
    Deferred,
    Lowering,
    constant_tensor,
    known,
    natural_rows,
    refuse,
    require,
    sizes,
)
from circle_rewrite.codegen.lowering.patterns import pieces_of
from circle_rewrite.codegen.rows import Access, Place, Tensor
from circle_rewrite.ir import Array, DType, Node, Value, quantized_alike
from circle_rewrite.ops import RESHAPES, NotInferable, constant

_FIRST_POSITION = 1 << 17
"""Positions start above any zero point, which is what PAD puts among them."""
_MOST_STARTS = 256
"""A chain that needs a longer table than this is better done operator by operator."""
_SHORT_ROW = 256
_ABSORBS_PADDING = ("CONV_2D", "DEPTHWISE_CONV_2D")


def is_static_move(node: Node) -> bool:
    if node.kind in RESHAPES:
        return True
    indices = [node.inputs[i] for i in node.op.index_positions if i < len(node.inputs)]
    is_known = all(constant(value) is not None for value in indices)
    can_tell = node.kind in _POSITIONS or (node.op.moves_data and node.op.evaluate)
    return bool(can_tell and is_known and not node.options.get("batch_dims"))


def move(lowering: Lowering, node: Node) -> None:
    require(not node.options.get("activation"), "it has a fused activation")
    require(all(v.dtype is node.output.dtype for v in node.data), "its operands differ in type")
    if node.kind == "CONCATENATION":
        require(quantized_alike(node.output, *node.data), "its operands differ in scale")
    if node.kind in RESHAPES and node.x not in lowering.deferred and not node.x.is_variable:
        lowering.tensors[node.output] = lowering.tensor(node.x)
    elif _is_absorbed(node):
        settle(lowering, node.x)
        lowering.padded[node.output] = node.x, known(node.paddings, "padding")
    else:
        for value, result in zip(node.outputs, _results(lowering, node), strict=True):
            if value.uses or value.is_output:
                define(lowering, value, result)


def define(lowering: Lowering, value: Value, deferred: Deferred) -> None:
    """The value gets a tensor now, unless only other moves read it.

    A part of a state waits for its first reader, since it may yet turn out to be a ring.
    """
    lowering.like(value)  # Refuses what cannot be stored.
    lowering.deferred[value] = deferred
    is_read = value.is_output or not all(is_static_move(user) for user in value.users)
    if is_read and all(source.place is not Place.STATE for source in deferred.sources):
        settle(lowering, value)


def settle_readers(lowering: Lowering, tensor: Tensor | None = None) -> None:
    """Before a tensor is overwritten, or with None before any may be, what refers to it is made."""
    for value, deferred in awaited(lowering).items():
        if tensor is None or tensor in deferred.sources:
            settle(lowering, value)


def awaited(lowering: Lowering) -> dict[Value, Deferred]:
    """The values without a tensor that something is still to read. The others are forgotten."""
    lowering.deferred = {
        value: deferred
        for value, deferred in lowering.deferred.items()
        if value.is_output or not lowering.done.issuperset(value.users)
    }
    return dict(lowering.deferred)


def filler(number: int, dtype: DType) -> Tensor:
    return constant_tensor(np.array([number], dtype.numpy), "padding")


def copy(source: Tensor, target: Tensor, kind: str, rows: int = 1) -> Move:
    pattern = Pattern(source.size // rows, (), np.zeros((1, 2), int))
    return Move(
        inputs=[Access.by_row(source, rows)],
        outputs=[Access.by_row(target, rows)],
        pieces=[Piece(pattern, np.zeros(rows, int))],
        kind=kind,
        name=target.name,
        has_effects=target.is_dense,
    )


def materialize(lowering: Lowering, deferred: Deferred, kind: str, name: str) -> Tensor:
    sources, positions = deferred
    first = sources[0]
    is_same = positions.size == first.size and (positions.ravel() == np.arange(first.size)).all()
    if is_same and (first.place is not Place.STATE or first in lowering.lasting):
        return first
    result = Tensor(name, first.dtype, positions.size)
    layer = _best_layer(deferred, result)
    result.rows, layer.kind, layer.name = layer.steps, kind, name
    at_once = _layer(deferred, result, 1) if result.pitch < _SHORT_ROW else None
    lowering.add(layer, at_once=at_once if at_once and _starts(at_once) <= _starts(layer) else None)
    return result


def settle(lowering: Lowering, value: Value) -> None:
    """Gives the value its tensor, if it was deferred."""
    if deferred := lowering.deferred.pop(value, None):
        node = value.producer
        while node and node.kind in RESHAPES and node.x.producer and node.x not in lowering.tensors:
            node = node.x.producer
        lowering.tensors[value] = materialize(
            lowering, deferred, node.kind if node else "", value.name
        )


def _is_absorbed(node: Node) -> bool:
    """Whether this is a PAD that all its readers can take as their own padding."""
    if node.kind != "PAD" or node.output.is_output or node.x.rank != 4:
        return False
    readers = node.output.uses
    is_spatial = not known(node.paddings, "padding")[[0, 3]].any()
    return is_spatial and all(n.kind in _ABSORBS_PADDING and i == 0 for n, i in readers)


def _results(lowering: Lowering, node: Node) -> list[Deferred]:
    results = _composed(lowering, node)
    if any(value in lowering.deferred for value in node.data) and node.kind not in RESHAPES:
        probes = (_best_layer(r, Tensor("", DType.INT8, r.positions.size)) for r in results)
        if any(_starts(layer) > _MOST_STARTS for layer in probes):
            for value in node.data:
                settle(lowering, value)
            return _composed(lowering, node)
    return results


def _composed(lowering: Lowering, node: Node) -> list[Deferred]:
    sources: list[Tensor] = []
    arrays: list[Array | None] = []
    for position, value in enumerate(node.inputs):
        if value is None or position in node.op.index_positions:
            arrays.append(constant(value))
        elif math.prod(sizes(value)) == 0:
            arrays.append(np.zeros(sizes(value), np.int64))
        else:
            given = lowering.deferred.get(value) or identity(lowering.tensor(value), value)
            arrays.append(renumbered(given, sources) + _FIRST_POSITION)
    try:
        evaluate = _POSITIONS.get(node.kind) or node.op.evaluate
        assert evaluate
        found = evaluate(node, *arrays)
    except (NotInferable, ValueError, IndexError) as error:
        refuse(f"its indices do not fit its operand ({error})")
    results = []
    for value, each in zip(
        node.outputs, found if isinstance(found, list) else [found], strict=True
    ):
        positions, own = np.reshape(each, sizes(value)) - _FIRST_POSITION, tuple(sources)
        if (padding := positions < 0).any():
            own += (filler(int(positions[padding][0]) + _FIRST_POSITION, value.dtype),)
            positions[padding] = sum(source.size for source in sources)
        results.append(Deferred(own, positions))
    return results


def identity(tensor: Tensor, value: Value) -> Deferred:
    return Deferred((tensor,), np.arange(tensor.size).reshape(sizes(value)))


def renumbered(deferred: Deferred, sources: list[Tensor]) -> Array:
    """Its positions as they count through `sources`, which gains those that it lacks."""
    sources += [source for source in dict.fromkeys(deferred.sources) if source not in sources]
    starts = dict(zip(sources, accumulate((s.size for s in sources), initial=0), strict=False))
    ends = np.cumsum([source.size for source in deferred.sources])
    shifts = np.array([starts[s] + s.size for s in deferred.sources]) - ends
    return deferred.positions + shifts[np.searchsorted(ends, deferred.positions, "right")]


def _best_layer(deferred: Deferred, result: Tensor) -> Move:
    """By the rows that let the most sources come through a ring."""
    shape = deferred.positions.shape
    choices = [natural_rows(shape), *(source.rows for source in deferred.sources)]
    best: tuple[tuple[bool, int], Move] | None = None
    for rows in dict.fromkeys(rows for rows in choices if rows > 1 and result.size % rows == 0):
        if layer := _layer(deferred, result, rows):
            whole = {a.tensor for a in layer.inputs if not a.takes_single_rows}
            flaws = _starts(layer) > _MOST_STARTS, sum(t.size for t in whole if not t.is_dense)
            if not best or flaws < best[0]:
                best = flaws, layer
            if not any(flaws):
                break
    layer = best[1] if best else _layer(deferred, result, 1)
    assert layer
    return layer


def _layer(deferred: Deferred, result: Tensor, rows: int) -> Move | None:
    inputs, pieces, start = [], [], 0
    for source in deferred.sources:
        own = deferred.positions.reshape(rows, -1) - start
        own[own >= source.size] = -1
        start += source.size
        if (own >= 0).any():
            if (found := pieces_of(source, own)) is None:
                return None
            inputs += [access for access, _ in found]
            pieces += [piece for _, piece in found]
    return Move(inputs=inputs, outputs=[Access.by_row(result, rows)], pieces=pieces)


def _starts(layer: Move) -> int:
    return max(len(piece.pattern.starts) for piece in layer.pieces)


def _nearest(node: Node, x: Array, size: Array) -> Array:
    """The interpreter finds the neighbour in float32."""
    for axis, new in enumerate(size.tolist(), 1):
        old, corners = x.shape[axis], int(node.align_corners and new > 1)
        ratio = np.float32(old - corners) / np.float32(new - corners)
        places = (
            np.arange(new, dtype=np.float32) + np.float32(node.half_pixel_centers / 2)
        ) * ratio
        nearest = np.floor(places.astype(np.float64) + node.align_corners / 2).astype(int)
        x = x.take(np.minimum(nearest, old - 1), axis)
    return x


def _space_to_batch(node: Node, x: Array, blocks: Array, paddings: Array) -> Array:
    zero = node.output.quantization.zero_point if node.output.quantization else 0
    x = np.pad(x, [(0, 0), *paddings, *[(0, 0)] * (x.ndim - 1 - len(blocks))], constant_values=zero)
    steps = blocks.tolist()
    return np.concatenate([x[_phase(starts, steps)] for starts in np.ndindex(*steps)])


def _batch_to_space(node: Node, x: Array, blocks: Array, crops: Array) -> Array:
    steps = blocks.tolist()
    parts = np.split(x, math.prod(steps))
    factors = [1, *steps, *[1] * (x.ndim - 1 - len(steps))]
    whole = np.empty(np.multiply(parts[0].shape, factors), x.dtype)
    for starts, part in zip(np.ndindex(*steps), parts, strict=True):
        whole[_phase(starts, steps)] = part
    return whole[(slice(None), *(slice(first, -last or None) for first, last in crops.tolist()))]


def _phase(starts: tuple[int, ...], steps: list[int]) -> tuple[slice, ...]:
    return slice(None), *(slice(i, None, step) for i, step in zip(starts, steps, strict=True))


_POSITIONS: dict[str, Callable[..., Array]] = {
    "RESIZE_NEAREST_NEIGHBOR": _nearest,
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "BATCH_TO_SPACE_ND": _batch_to_space,
}
"""For the moves that `ops` cannot evaluate, since runtimes differ on them."""
