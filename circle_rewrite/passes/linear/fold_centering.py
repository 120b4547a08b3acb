"""Layer norm's x - mean(x), done once in the weights that write x.

Centering rows is linear, so it passes through the additions of a residual stream and into the
CONV_2D and FULLY_CONNECTED operators that feed it. If layer norms are all that read the stream,
it can hold centered rows from the start, and each of them becomes an RMS norm.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from circle_rewrite.ir import DType, Graph, Node, Origin, Value
from circle_rewrite.ops import Emitter
from circle_rewrite.ops.axes import keeps_last_axis
from circle_rewrite.passes.shared.patterns import nodes_of
from circle_rewrite.passes.shared.values import numbers_of, scalar, sole_user
from circle_rewrite.rewrite import Pass, Rewriter, known_shape
from circle_rewrite.rewrite.builder import SMALL_CONSTANT_BYTES
from circle_rewrite.rewrite.conditions import producer_of
from circle_rewrite.rewrite.operators import Conv2D, FullyConnected, Mean, Sub

fold_centering = Pass(
    "fold_centering", "A layer norm's x - mean(x) goes into the weights that write x."
)

_MOST_USERS = 64
_MOST_WEIGHT_BYTES = 64 << 20
"""Centered weights are held in memory until the model is written."""


class _Stream:
    """Connected values whose row means nothing depends on."""

    def __init__(self) -> None:
        self.values: list[Value] = []
        self.centerings: dict[Node, None] = {}
        """The SUB operators that read it."""
        self.constants: list[tuple[Node, int, int]] = []
        """What to center: a node, the position of its operand, and the axis."""
        self.foreign: dict[Value, list[tuple[Node, int]]] = {}
        """What flows in from operators without such weights, and where."""

    def centering_outside(self, value: Value) -> Node | None:
        """One that exists anyway, of a value that flows in."""
        users = (user for user, position in islice(value.uses, _MOST_USERS) if position == 0)
        found = next(filter(_is_centering, users), None)
        return None if found in self.centerings else found

    def pays(self) -> bool:
        return sum(not self.centering_outside(v) for v in self.foreign) < len(self.centerings)


@fold_centering.graph_step
def center_in_weights(rewriter: Rewriter) -> None:
    """y - mean(y) → y, with the weights and constants that add up to y centered instead"""
    streams = [s for s in _streams(rewriter.graph) if s.pays()]
    changed = (node.inputs[position] for s in streams for node, position, _ in s.constants)
    if sum(value.buffer.size for value in changed if value and value.buffer) <= _MOST_WEIGHT_BYTES:
        for stream in streams:
            _center(rewriter, stream)


def _streams(graph: Graph) -> Iterator[_Stream]:
    centerings = dict.fromkeys(filter(_is_centering, nodes_of(Sub, graph)))
    if not centerings:
        return
    readers = {*centerings, *(node.y.producer for node in centerings)}
    free: set[Value] = set()
    carriers: dict[Node, list[int]] = {}

    def is_free(value: Value) -> bool:
        return not value.is_output and all(
            user in readers or position in carriers.get(user, ()) for user, position in value.uses
        )

    for node in reversed(list(graph)):
        if len(node.outputs) == 1 and node.output.uses and is_free(node.output):
            free.add(node.output)
            if node not in centerings and (positions := _carried_operands(node)):
                carriers[node] = positions
    for node in centerings:
        if node.x in free:
            yield _collect(node.x, free, carriers, centerings)


def _collect(
    start: Value, free: set[Value], carriers: dict[Node, list[int]], centerings: dict[Node, None]
) -> _Stream:
    """The stream that `start` is part of. Its values are taken out of `free`."""
    stream, pending = _Stream(), [start]
    members = {start}
    while pending:
        value = pending.pop()
        free.remove(value)
        writer = producer_of(value)
        stream.centerings |= {user: None for user in value.users if user in centerings}
        neighbours = [user.output for user in value.users if user in carriers]
        if writer in carriers:
            stream.values.append(value)
            for position in carriers[writer]:
                operand = writer.operands[position]
                if operand in free or operand in members:
                    neighbours.append(operand)
                elif _is_replaceable(operand):
                    stream.constants.append((writer, position, -1))
                else:
                    stream.foreign.setdefault(operand, []).append((writer, position))
        elif _has_own_weights(writer):
            stream.values.append(value)
            stream.constants += [(writer, 1, 0), *([(writer, 2, -1)] if writer.bias else [])]
        else:
            stream.foreign[value] = list(value.uses)
        pending += [each for each in dict.fromkeys(neighbours) if each not in members]
        members.update(neighbours)
    return stream


def _is_centering(node: Node) -> bool:
    if not Sub.matches(node) or node.activation or node.output.is_output:
        return False
    x, mean = node.x, node.y.producer
    if not (Mean.matches(mean) and mean.x is x and x.dtype is DType.FLOAT32 and x.shape):
        return False
    is_private = mean.axes.is_constant and sole_user(node.y)
    is_per_row = mean.keep_dims and node.y.shape == (*x.shape[:-1], 1)
    return bool(is_private and is_per_row and isinstance(x.shape[-1], int) and x.shape[-1] > 1)


def _carried_operands(node: Node) -> list[int]:
    """Which operands to center so that the result is centered, if that is possible."""
    if node.pinned or node.op.is_custom or node.options.get("activation"):
        return []
    match node.kind:
        case "ADD" | "SUB" | "CONCATENATION":
            positions = list(range(len(node.inputs)))
        case "MUL":
            positions = [0] if scalar(node.y) else [1] if scalar(node.x) else []
        case "RESHAPE" | "TRANSPOSE":
            positions = [0]
        case _:
            return []
    return positions if all(keeps_last_axis(node, i) for i in positions) else []


def _has_own_weights(node: Node) -> bool:
    if not (Conv2D | FullyConnected).matches(node):
        return False
    if node.activation or node.options.get("weights_format"):
        return False
    if not all(_is_replaceable(value) for value in (node.filter, node.bias) if value):
        return False
    # Each group of a grouped convolution reads other channels.
    return node.kind != "CONV_2D" or (node.x.shape or ())[-1:] == known_shape(node.filter)[-1:]


def _is_replaceable(value: Value) -> bool:
    """Whether it is a float32 constant of which a changed copy would not grow the file."""
    if value.dtype is not DType.FLOAT32 or value.array is None or not value.buffer:
        return False
    if value.buffer.size <= SMALL_CONSTANT_BYTES:
        return True
    is_shared = any(v.is_output or len(v.uses) > (v is value) for v in value.buffer.holders)
    return not is_shared


def _center(rewriter: Rewriter, stream: _Stream) -> None:
    graph = rewriter.graph
    removed = [node for sub in stream.centerings for node in (producer_of(sub.y), sub)]
    with rewriter.transaction(removed[-1]) as edit:
        for node, position, axis in stream.constants:
            old = numbers_of(node.operands[position])
            weights = (old - old.mean(axis, np.float64, keepdims=True)).astype(np.float32)
            name = graph.fresh_name("centered")
            edit.set_operand(node, position, Value.constant(weights, name=name))
        sources = {sub: sub.x for sub in stream.centerings}
        for uses in stream.foreign.values():
            # If it was the centering of another stream, it has been replaced since.
            value = uses[0][0].operands[uses[0][1]]
            if sub := stream.centering_outside(value):
                centered = sub.output
                edit.move_after(producer_of(sub.y), value)
                edit.move_after(sub, sub.y)
            else:
                b = Emitter()
                centered = b.Sub(value, b.Mean(value, [-1], keep_dims=True))
                origin = Origin(*(node.origin for node in removed))
                edit.insert(b.nodes, graph.first_after(value) or graph, origin)
            for node, position in uses:
                if node in sources:
                    sources[node] = centered
                elif node not in removed:
                    edit.set_operand(node, position, centered)
        for value in stream.values:
            edit.update(value, name=graph.fresh_name(value.name + "_centered"))
        for sub, source in sources.items():
            edit.replace(sub.output, source)
        edit.remove(*removed)
