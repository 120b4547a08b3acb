"""Which channels have to change together, from the layers that make them to those that read them.

The tensors around a residual ADD, for example, can only lose or rescale a channel all at once.
"""

from collections.abc import Callable, Iterable

import numpy as np

from circle_rewrite.analysis.channel_ranges import channel_count, channel_runs
from circle_rewrite.ir import Array, Graph, Node, Value
from circle_rewrite.ops.shapes import numbers

FIXED = 0
"""The label of the channels that cannot change, such as those of an input."""
Group = dict[Value, Array]
"""Tensors that share channels, with a label for each. Channels of one label change together."""


class CoupledChannels:
    """Layers make new channels. Any other node hands on those of the operands that it `carries`."""

    def __init__(
        self, graph: Graph, is_layer: Callable[[Node], bool], carries: Callable[[Node], list[Value]]
    ) -> None:
        self._parents = [FIXED]
        self._labels: dict[Value, Array] = {}
        self._sources: dict[Value, list[Value]] = {}
        self.exposed = set(graph.outputs)
        """The tensors with a reader that would notice a change."""
        for node in graph:
            if is_layer(node):
                self._labels[node.output] = self._fresh(channel_count(node.output))
            # A PAD may add channels of its own.
            elif node.kind == "PAD" or any(value in self._labels for value in node.operands):
                if sources := carries(node):
                    self._sources.update(dict.fromkeys(node.outputs, sources))
                    parts = [self._labels[node.x][run] for run in channel_runs(node)]
                    labels = parts or [self._carried(node, sources)]
                    self._labels.update(zip(node.outputs, labels, strict=True))
                self.exposed.update(value for value in node.operands if value not in sources)

    def fix(self, values: Iterable[Value]) -> None:
        for value in self._labels.keys() & values:
            self._tie(self._labels[value], np.array(FIXED))

    def groups(self) -> list[Group]:
        """Of the tensors with a channel that is not fixed."""
        roots = np.array(self._parents)
        while (roots[roots] != roots).any():
            roots = roots[roots]
        groups: dict[Value, Group] = {}
        for value, labels in self._labels.items():
            if (roots[labels] == FIXED).all():
                continue
            groups[value] = {value: roots[labels]}
            for source in self._sources.get(value, ()):
                if source in groups and (group := groups[source]) is not groups[value]:
                    group.update(joining := groups[value])
                    groups.update(dict.fromkeys(joining, group))
        return list({id(group): group for group in groups.values()}.values())

    def _carried(self, node: Node, sources: list[Value]) -> Array:
        count = channel_count(node.output)
        parts = [self._labels.get(v, np.full(channel_count(v), FIXED)) for v in sources]
        if all(len(part) == count for part in parts):
            for other in parts[1:]:
                self._tie(parts[0], other)
            return parts[0]
        if node.kind == "PAD":
            before, after = map(self._fresh, numbers(node.paddings)[-2:])
            parts = [before, *parts, after]
        # A RESHAPE that flattens positions repeats the channels.
        return np.resize(np.concatenate(parts), count)

    def _fresh(self, count: int) -> Array:
        start = len(self._parents)
        self._parents += range(start, start + count)
        return np.arange(start, start + count)

    def _tie(self, first: Array, second: Array) -> None:
        for pair in zip(
            *(side.tolist() for side in np.broadcast_arrays(first, second)), strict=True
        ):
            low, high = sorted(map(self._root, pair))
            self._parents[high] = low

    def _root(self, label: int) -> int:
        while self._parents[label] != label:
            self._parents[label] = self._parents[self._parents[label]]
            label = self._parents[label]
        return label
