"""Removes the channels that are constant, or that nothing reads, from the layers that make them.

A constant channel lives on in the bias of the layers that read it.
"""

from collections.abc import Iterable
from functools import partial

import numpy as np

from circle_rewrite.analysis.channel_ranges import (
    ChannelRanges,
    centred_filter,
    channel_count,
    channel_runs,
    is_plain_layer,
    keeps_channels,
    may_pad,
)
from circle_rewrite.analysis.coupled_channels import FIXED, CoupledChannels, Group
from circle_rewrite.ir import Array, Node, Value
from circle_rewrite.ops import AXIS_SPLITS, SLICES, constant
from circle_rewrite.ops.shapes import numbers, only_axis
from circle_rewrite.ops.slicing import slice_of_each_axis
from circle_rewrite.passes.linear.weights import dense_storage, finite, stored_like
from circle_rewrite.passes.shared.channels import bias_for
from circle_rewrite.passes.shared.values import numbers_of
from circle_rewrite.rewrite import ANY_SCALE, Builder, Pass, Rewriter, known_shape, require
from circle_rewrite.rewrite.transaction import Transaction

remove_dead_channels = Pass(
    "remove_dead_channels",
    "Channels that are constant, or that nothing reads, go from the layers that compute them.",
)

_VECTOR_WIDTHS = (1, 2, 4, 8, 16)
_NAMING_THE_CHANNEL_COUNT = ("BROADCAST_TO", "TILE", *SLICES)


@remove_dead_channels.graph_step
def drop_dead_channels(rewriter: Rewriter) -> None:
    """A channel goes if every layer that reads it gives it no weight, or finds it constant."""
    channels = CoupledChannels(rewriter.graph, _mixes_channels, _carried_operands)
    groups = [g for g in channels.groups() if _may_shrink(g, channels.exposed)]
    if not groups:
        return
    ranges = ChannelRanges(rewriter.graph)
    # An edit replaces the layers at both ends, so the neighbouring groups wait for the next round.
    for group in reversed(groups):
        is_current = all(value.producer and value.producer.graph for value in group)
        if is_current and (dead := _dead_labels(group, channels.exposed, ranges)).size:
            _remove_cheapest(rewriter, group, dead, ranges)


def _mixes_channels(node: Node) -> bool:
    return not node.op.depthwise and is_plain_layer(node)


def _carried_operands(node: Node) -> list[Value]:
    """The operands whose channels go one by one into the result. Empty if the node mixes them."""
    if channel_runs(node):
        return [node.x]
    if node.has_effects or len(node.outputs) != 1 or not (count := channel_count(node.output)):
        return []
    if node.op.depthwise:
        return [node.x] if is_plain_layer(node) and channel_count(node.x) == count else []
    if any(v.has_several_scales for v in (*node.data, node.output)):
        return []
    if node.op.elementwise:
        if any(v.shape is None or (v.shape and not channel_count(v)) for v in node.operands):
            return []
        return [v for v in node.operands if channel_count(v) == count and constant(v) is None]
    if node.kind in _NAMING_THE_CHANNEL_COUNT or not keeps_channels(node):
        return []
    return node.data if node.kind == "CONCATENATION" or len(node.data) == 1 else []


def _may_shrink(group: Group, exposed: set[Value]) -> bool:
    """Whether all of its channels come from layers, and some reach nothing but layers."""
    labels = _labels(group.values())
    return FIXED not in labels and labels != _labels(group[v] for v in exposed & group.keys())


def _dead_labels(group: Group, exposed: set[Value], ranges: ChannelRanges) -> Array:
    needed = [labels for value, labels in group.items() if value in exposed]
    for value, labels in group.items():
        for layer in filter(_mixes_channels, value.users):
            needed.append(labels[_needed_by(layer, ranges[value])])
    return np.array(sorted(_labels(group.values()) - _labels(needed)), int)


def _labels(arrays: Iterable[Array]) -> set[int]:
    return set().union(*(each.tolist() for each in arrays))


def _needed_by(layer: Node, bounds: Array) -> Array:
    is_read = centred_filter(layer).reshape(-1, channel_count(layer.x)).any(0)
    # At the border, the padding takes the place of a constant.
    is_constant = (bounds == (layer.x.zero_point if may_pad(layer) else bounds[0])).all(0)
    return np.asarray(is_read & ~is_constant)


def _remove_cheapest(rewriter: Rewriter, group: Group, dead: Array, ranges: ChannelRanges) -> None:
    """A few dead channels may stay, where kernels are faster on whole vectors."""
    members = {node for value in group for node in (value.producer, *value.users)}
    nodes = [node for node in rewriter.graph if node in members]
    count = len(_labels(group.values()))
    amounts = (count - -(-max(count - len(dead), 1) // width) * width for width in _VECTOR_WIDTHS)

    def stage(amount: int, edit: Transaction) -> None:
        kept = {value: ~np.isin(labels, dead[-amount:]) for value, labels in group.items()}
        _stage(edit, nodes, kept, ranges)
        require(edit.session.pricing.saving(edit.change()) >= 0, "fewer channels would be slower")

    rewriter.commit_cheapest(nodes[0], [partial(stage, n) for n in dict.fromkeys(amounts) if n > 0])


def _stage(
    edit: Transaction, nodes: list[Node], kept: dict[Value, Array], ranges: ChannelRanges
) -> None:
    require(all(mask.any() for mask in kept.values()), "no channel would be left")
    narrowed: dict[Value, Value] = {}
    for node in nodes:
        if not any(
            value in kept and not kept[value].all() for value in (*node.data, *node.outputs)
        ):
            narrowed.update((value, value) for value in node.outputs)
            continue
        b = edit.builder(node, quantized=ANY_SCALE)
        if node.op.depthwise or _mixes_channels(node):
            results = [_narrow_layer(b, narrowed.get(node.x, node.x), kept, ranges)]
        elif runs := channel_runs(node):
            results = _narrow_runs(b, narrowed[node.x], runs, kept[node.x])
        else:
            results = [_narrow_other(b, narrowed, kept[node.output])]
        for old, new in zip(node.outputs, results, strict=True):
            if is_whole := old not in kept or kept[old].all():
                edit.replace(old, new)
            elif node.op.vector_width:
                _require_same_rounding(node, new)
            narrowed[old] = old if is_whole else new


def _narrow_layer(b: Builder, x: Value, kept: dict[Value, Array], ranges: ChannelRanges) -> Value:
    layer = b.root
    stored, bias = dense_storage(layer.filter), constant(layer.bias)
    weights, results = numbers_of(stored), kept.get(layer.output, slice(None))
    if layer.op.depthwise:
        weights = weights[..., results]
    else:
        if x is not layer.x:
            columns = np.resize(kept[layer.x], weights.shape[-1])
            low, high = ranges[layer.x]
            constants = np.resize(np.where(low == high, low - x.zero_point, 0), len(columns))
            shares = centred_filter(layer)[..., ~columns].sum(1, np.float64) @ constants[~columns]
            bias = shares + (0 if bias is None else bias) if shares.any() else bias
            weights = weights[..., columns]
        weights = weights[results]
    quantization = stored.quantization and stored.quantization.of_channels(results)
    new_filter = stored_like(b, layer.filter, weights, quantization)
    new_bias = None if bias is None else _bias(b, bias[results], new_filter)
    result: Value = b.like(layer, x, new_filter, new_bias)
    return result


def _bias(b: Builder, biases: Array, weights: Value) -> Value:
    if not weights.quantization:
        return b.constant(finite(biases))
    require(np.abs(biases).max() < 2**31, "the bias would overflow")
    return bias_for(b.root.x, weights, biases)


def _narrow_runs(b: Builder, x: Value, runs: list[slice], mask: Array) -> list[Value]:
    node, counts = b.root, [int(mask[run].sum()) for run in runs]
    if node.kind == "SPLIT" and len(set(counts)) == 1:
        return list(b.Split(only_axis(node), x, num_splits=len(counts)))
    if node.kind in AXIS_SPLITS:
        return list(b.SplitV(x, counts, only_axis(node)))
    start = int(mask[: runs[0].start].sum())
    if node.kind == "SLICE":
        begin, size = numbers(node.begin)[:-1], numbers(node.size)[:-1]
        return [b.Slice(x, [*begin, start], [*size, *counts])]
    items = [*slice_of_each_axis(node)[:-1], slice(start, start + counts[0])]
    return [b.subscript(x, items)]


def _narrow_other(b: Builder, narrowed: dict[Value, Value], mask: Array) -> Value:
    node = b.root
    shape = (*known_shape(node.output)[:-1], int(mask.sum()))
    if node.kind == "RESHAPE":
        result = b.reshape(narrowed[node.x], shape)
        result.shape = shape
        return result
    operands = [value and narrowed.get(value, value) for value in node.inputs]
    for position, value in enumerate(node.inputs if node.op.elementwise else ()):
        if value and value not in narrowed and channel_count(value) == len(mask):
            part = numbers_of(value)[..., mask]
            operands[position] = b.constant(part, value.dtype, value.quantization)
    result = b.like(node, *operands)
    require(result.shape == shape, f"{node} does not follow its operand's channels")
    return result


def _require_same_rounding(node: Node, new: Value) -> None:
    if node.output.quantization and (width := node.op.vector_width):
        counts = channel_count(node.output), channel_count(new)
        is_alike = not any(count % width for count in counts)
        is_alike |= node.kind != "QUANTIZE" and counts[0] < width
        require(is_alike, f"LiteRT's {node.kind} would round some channels differently")
