"""Rescales channels between layers so that they fill their tensor's range. Results stay the same.

The layer that makes a channel multiplies it, and the layers that read it divide. That is exact
through every operator in between that is homogeneous.
"""

from collections.abc import Mapping

import numpy as np

from circle_rewrite.analysis.channel_ranges import channel_count, keeps_channels
from circle_rewrite.analysis.coupled_channels import FIXED, CoupledChannels
from circle_rewrite.ir import Activation, Array, Graph, Node, Value
from circle_rewrite.ops.axes import keeps_last_axis
from circle_rewrite.passes.linear.weights import along
from circle_rewrite.passes.shared.values import real_numbers_of
from circle_rewrite.quantization.precision import has_constant_weights
from circle_rewrite.quantization.statistics import Channels
from circle_rewrite.quantization.weights import sharing_weights
from circle_rewrite.rewrite.transaction import Transaction

_LARGEST_FACTOR = 32
_STRENGTHS = (0, 0.25, 0.5, 0.75, 1)
_WEIGHT_NOISE = 0.3
"""What is left of it after rounding by the layer's error."""


class Ties:
    """A label for each channel. Those of one label take one factor, and fixed ones take none."""

    def __init__(self, graph: Graph) -> None:
        # Factors would give each step of an unrolled loop weights of its own.
        sharing = sharing_weights(filter(_is_scalable, graph))
        self.layers = [group[0] for group in sharing if len(group) == 1]
        channels = CoupledChannels(graph, set(self.layers).__contains__, _carried_operands)
        channels.fix(channels.exposed)
        channels.fix(layer.output for layer in self.layers if layer.activation > Activation.RELU)
        self.groups = channels.groups()
        self.labels = {value: labels for group in self.groups for value, labels in group.items()}


def _carried_operands(node: Node) -> list[Value]:
    """Those whose factors pass through the node."""
    is_plain = len(node.outputs) == 1 and node.options.get("activation", 0) <= Activation.RELU
    if not (is_plain and node.op.homogeneous and channel_count(node.output)) or node.pinned:
        return []
    data = [node.x] if node.kind == "PRELU" and node.alpha.is_constant else node.data
    is_padded = node.kind == "PAD" and node.paddings.is_constant and channel_count(node.x)
    is_joined = node.kind == "CONCATENATION" and keeps_channels(node)
    is_parallel = all(keeps_last_axis(node, node.operands.index(value)) for value in data)
    return data if is_padded or is_joined or is_parallel else []


def _is_scalable(node: Node) -> bool:
    if not (has_constant_weights(node) and (count := channel_count(node.x))):
        return False
    depth = channel_count(node.filter)
    is_whole = depth == count or node.op.depthwise or not node.op.has_window
    return is_whole and depth % count == 0 and channel_count(node.output) > 0


def equalize(edit: Transaction, ties: Ties, seen: Mapping[Value, Channels]) -> None:
    factors = _factors(ties, seen)
    for layer in ties.layers:
        before, after = (factors.get(value) for value in (layer.x, layer.output))
        if before is None and after is None:
            continue
        weights = real_numbers_of(layer.filter)
        if before is not None:
            weights = weights / _by_column(layer, before)
        if after is not None:
            weights = weights * along(layer.op.filter_axis, weights.ndim, after)
            if layer.bias:
                biases = Value.constant((real_numbers_of(layer.bias) * after).astype(np.float32))
                edit.set_operand(layer, layer.op.positions["bias"], biases, "bias")
        kernel = Value.constant(weights.astype(np.float32))
        edit.set_operand(layer, layer.op.positions["filter"], kernel, "filter")


def _by_column(layer: Node, by_channel: Array) -> Array:
    times = channel_count(layer.filter) // len(by_channel)
    return (np.repeat if layer.op.depthwise else np.tile)(by_channel, times)


def _factors(ties: Ties, seen: Mapping[Value, Channels]) -> dict[Value, Array]:
    """No factor widens a tensor's range. Each group goes as far as its readers gain by it."""
    room = np.full(1 + max(map(max, ties.labels.values()), default=0), float(_LARGEST_FACTOR))
    for value, labels in ties.labels.items():
        peaks = seen[value].peaks
        # Other samples may wake a channel that these leave nearly silent.
        np.minimum.at(room, labels, (peaks.max() + 1e-20) / (peaks + peaks.mean() / 3 + 1e-20))
    room = np.maximum(room, 1)
    room[FIXED] = 1
    readers = set(ties.layers)
    factors: dict[Value, Array] = {}
    for group in ties.groups:
        layers = [user for value in group for user in value.users if user in readers]

        def noise(strength: float, layers: list[Node] = layers) -> float:
            return sum(_noise(n, seen[n.x], room[ties.labels[n.x]] ** strength) for n in layers)

        if strength := min(_STRENGTHS, key=noise):
            factors |= {value: room[ties.labels[value]] ** strength for value in group}
    return factors


def _noise(layer: Node, seen: Channels, factors: Array) -> float:
    """The layer's squared error from rounding its operand and weights, relative to its signal."""
    columns, powers = (_by_column(layer, each) for each in (factors, seen.squares / seen.samples))
    weights = real_numbers_of(layer.filter) / columns
    squares, powers = (weights**2).reshape(-1, len(columns)), powers * columns**2
    of_operand = (seen.peaks.max() / 200) ** 2 / 12 * squares.sum(0)
    signal = squares.sum(0) * powers + 1e-30
    if layer.op.depthwise:  # Each channel's weights have a scale of their own.
        return float(of_operand.sum() / signal.sum())
    steps = np.abs(weights).reshape(len(weights), -1).max(1) / 127
    of_weights = (steps**2).sum() / 12 * powers.sum() * len(squares) / len(weights)
    return float((of_operand.sum() + _WEIGHT_NOISE * of_weights) / signal.sum())
