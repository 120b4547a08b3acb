"""Rescales channels between layers so that they fill their tensor's range. Results stay the same.

The layer that makes a channel multiplies it, and the layers that read it divide. That is exact
through every operator in between that is homogeneous.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from circle_rewrite.analysis.channel_ranges import channel_count
from circle_rewrite.ir import Activation, Array, Graph, Node, Value
from circle_rewrite.ops.axes import keeps_last_axis
from circle_rewrite.passes.linear.weights import along, output_axis
from circle_rewrite.passes.shared.values import pad_amounts, real_numbers_of
from circle_rewrite.quantization.precision import has_constant_weights
from circle_rewrite.quantization.statistics import Channels
from circle_rewrite.quantization.weights import sharing_weights
from circle_rewrite.rewrite.transaction import Transaction

_PINNED = 0
_LARGEST_FACTOR = 32
_STRENGTHS = (0, 0.25, 0.5, 0.75, 1)
_WEIGHT_NOISE = 0.3
"""What is left of it after rounding by the layer's error."""


class Ties:
    """A label for each channel. Those of one label take one factor, and label 0 takes none."""

    def __init__(self, graph: Graph) -> None:
        self._parents = [_PINNED]
        self._labels: dict[Value, Array] = {}
        # Factors would give each step of an unrolled loop weights of its own.
        groups = sharing_weights(filter(_is_scalable, graph))
        self.layers = [group[0] for group in groups if len(group) == 1]
        layers = set(self.layers)
        for node in graph:
            if node in layers:
                is_free = node.activation <= Activation.RELU
                self._labels[node.output] = self._fresh(channel_count(node.output)) * is_free
            elif (labels := self._carried(node)) is not None:
                self._labels[node.output] = labels
            else:
                for value in node.operands:
                    self._tie(self._of(value), _PINNED)
        for value in graph.values():
            if value.is_output:
                self._tie(self._of(value), _PINNED)
        roots = np.array([self._root(label) for label in range(len(self._parents))])
        self.labels = {v: roots[each] for v, each in self._labels.items() if roots[each].any()}

    def _fresh(self, count: int) -> Array:
        self._parents += (labels := range(len(self._parents), len(self._parents) + count))
        return np.array(labels, int)

    def _of(self, value: Value) -> Array:
        return self._labels.get(value, np.full(channel_count(value), _PINNED))

    def _root(self, label: int) -> int:
        while self._parents[label] != label:
            self._parents[label] = self._parents[self._parents[label]]
            label = self._parents[label]
        return label

    def _tie(self, first: Array, second: Array | int) -> None:
        for pair in zip(*np.broadcast_arrays(first, second), strict=True):
            low, high = sorted(map(self._root, pair))
            self._parents[high] = low

    def _carried(self, node: Node) -> Array | None:
        """The labels of the result, if the factors pass through the node."""
        is_plain = len(node.outputs) == 1 and node.options.get("activation", 0) <= Activation.RELU
        if not (is_plain and node.op.homogeneous and channel_count(node.output)) or node.pinned:
            return None
        data = [node.x] if node.kind == "PRELU" and node.alpha.is_constant else node.data
        if node.kind == "PAD" and node.paddings.is_constant and channel_count(node.x):
            before, after = map(self._fresh, pad_amounts(node)[-1])
            return np.concatenate([before, self._of(node.x), after])
        if all(keeps_last_axis(node, node.operands.index(value)) for value in data):
            for other in data[1:]:
                self._tie(self._of(data[0]), self._of(other))
            return self._of(data[0])
        if node.kind == "CONCATENATION" and sum(map(channel_count, data)) == channel_count(
            node.output
        ):
            return np.concatenate([self._of(value) for value in data])
        return None


def _is_scalable(node: Node) -> bool:
    if not (has_constant_weights(node) and (count := channel_count(node.x))):
        return False
    depth = channel_count(node.filter)
    is_whole = depth == count or node.kind in ("DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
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
            weights = weights * along(output_axis(layer), weights.ndim, after)
            if layer.bias:
                biases = Value.constant((real_numbers_of(layer.bias) * after).astype(np.float32))
                edit.set_operand(layer, layer.op.positions["bias"], biases, "bias")
        kernel = Value.constant(weights.astype(np.float32))
        edit.set_operand(layer, layer.op.positions["filter"], kernel, "filter")


def _by_column(layer: Node, by_channel: Array) -> Array:
    times = channel_count(layer.filter) // len(by_channel)
    return (np.repeat if layer.kind == "DEPTHWISE_CONV_2D" else np.tile)(by_channel, times)


def _factors(ties: Ties, seen: Mapping[Value, Channels]) -> dict[Value, Array]:
    """No factor widens a tensor's range. Each group goes as far as its readers gain by it."""
    room = np.full(1 + max(map(max, ties.labels.values()), default=0), float(_LARGEST_FACTOR))
    for value, labels in ties.labels.items():
        peaks = seen[value].peaks
        # Other samples may wake a channel that these leave nearly silent.
        np.minimum.at(room, labels, (peaks.max() + 1e-20) / (peaks + peaks.mean() / 8 + 1e-20))
    room = np.maximum(room, 1)
    room[_PINNED] = 1
    readers = set(ties.layers)
    factors: dict[Value, Array] = {}
    for group in _groups(ties.labels):
        layers = [user for value in group for user in value.users if user in readers]

        def noise(strength: float, layers: list[Node] = layers) -> float:
            return sum(_noise(n, seen[n.x], room[ties.labels[n.x]] ** strength) for n in layers)

        if strength := min(_STRENGTHS, key=noise):
            factors |= {value: room[ties.labels[value]] ** strength for value in group}
    return factors


def _groups(labels: Mapping[Value, Array]) -> Iterator[list[Value]]:
    """Tensors that share labels."""
    holders = defaultdict(list)
    for value, own in labels.items():
        for label in set(own.tolist()) - {_PINNED}:
            holders[label].append(value)
    left = dict.fromkeys(labels)
    while left:
        group = [left.popitem()[0]]
        for value in group:
            found = (v for label in labels[value].tolist() for v in holders.pop(label, ()))
            group += [v for v in dict.fromkeys(found) if left.pop(v, True) is None]
        yield group


def _noise(layer: Node, seen: Channels, factors: Array) -> float:
    """The layer's squared error from rounding its operand and weights, relative to its signal."""
    columns, powers = (_by_column(layer, each) for each in (factors, seen.squares / seen.samples))
    weights = real_numbers_of(layer.filter) / columns
    squares, powers = (weights**2).reshape(-1, len(columns)), powers * columns**2
    of_operand = (seen.peaks.max() / 200) ** 2 / 12 * squares.sum(0)
    signal = squares.sum(0) * powers + 1e-30
    if layer.kind == "DEPTHWISE_CONV_2D":  # Each channel's weights have a scale of their own.
        return float(of_operand.sum() / signal.sum())
    steps = np.abs(weights).reshape(len(weights), -1).max(1) / 127
    of_weights = (steps**2).sum() / 12 * powers.sum() * len(squares) / len(weights)
    return float((of_operand.sum() + _WEIGHT_NOISE * of_weights) / signal.sum())
