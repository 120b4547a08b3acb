"""Which channels have to be removed together, from the layers that make them to those that read."""

import numpy as np

from circle_rewrite.analysis.channel_ranges import channel_count, is_plain_layer, keeps_channels
from circle_rewrite.ir import Array, Graph, Node, Value
from circle_rewrite.ops import constant

_NAMING_THE_CHANNEL_COUNT = ("BROADCAST_TO", "SLICE", "STRIDED_SLICE", "TILE")

Group = dict[Value, Array]
"""Tensors that share their channels, as those around a depthwise filter or a residual do, with a
label for each channel. Channels of equal label stay or go together."""


def mixes_channels(node: Node) -> bool:
    return node.kind != "DEPTHWISE_CONV_2D" and is_plain_layer(node)


def carried_operands(node: Node) -> list[Value]:
    """The operands whose channels go one by one into the result. Empty if the node mixes them."""
    if node.has_effects or len(node.outputs) != 1 or not (count := channel_count(node.output)):
        return []
    if node.kind == "DEPTHWISE_CONV_2D":
        return [node.x] if is_plain_layer(node) and channel_count(node.x) == count else []
    if any(v.quantization and not v.quantization.per_tensor for v in (*node.data, node.output)):
        return []
    if node.op.elementwise:
        if any(v.shape is None or (v.shape and not channel_count(v)) for v in node.operands):
            return []
        return [v for v in node.operands if channel_count(v) == count and constant(v) is None]
    if node.kind in _NAMING_THE_CHANNEL_COUNT or not keeps_channels(node):
        return []
    return node.data if node.kind == "CONCATENATION" or len(node.data) == 1 else []


def channel_groups(graph: Graph) -> list[Group]:
    """The groups that get all their channels from layers."""
    groups: dict[Value, Group] = {}
    tied_to_others: set[Value] = set()
    total = 0
    for node in graph:
        if mixes_channels(node):
            count = channel_count(node.output)
            groups[node.output] = {node.output: np.arange(total, total + count)}
            total += count
        elif any(value in groups for value in node.operands) and (found := carried_operands(node)):
            if all(value in groups for value in found) and _join(groups, node, found):
                continue
            tied_to_others.update(found)
    distinct = {id(group): group for group in groups.values()}.values()
    return [group for group in distinct if tied_to_others.isdisjoint(group)]


def _join(groups: dict[Value, Group], node: Node, operands: list[Value]) -> bool:
    group = groups[operands[0]]
    for other in (groups[value] for value in operands[1:]):
        if other is not group:
            group.update(other)
            groups.update(dict.fromkeys(other, group))
    if node.op.elementwise:
        for operand in operands[1:]:
            if not _equate(group, group[operands[0]], group[operand]):
                return False
        operands = operands[:1]
    labels = np.concatenate([group[value] for value in operands])
    group[node.output] = np.tile(labels, channel_count(node.output) // len(labels))
    groups[node.output] = group
    return True


def _equate(group: Group, first: Array, second: Array) -> bool:
    """Rename the labels of `second` to those of `first`. False if that is ambiguous."""
    if np.array_equal(first, second):
        return True
    order = np.argsort(second)
    for value, labels in group.items():
        places = order[np.searchsorted(second, labels, sorter=order) % len(order)]
        group[value] = np.where(second[places] == labels, first[places], labels)
    return len(set(second)) == len(second) and not np.isin(first, second).any()
