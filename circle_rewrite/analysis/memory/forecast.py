"""The least RAM that a model can be planned in, as it is and as an edit would leave it."""

from collections.abc import Collection, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from circle_rewrite.analysis.memory.model import MemoryModel
from circle_rewrite.analysis.memory.ram import persistent_bytes
from circle_rewrite.analysis.memory.sharing import Sharing, Step
from circle_rewrite.analysis.memory.sizes import aligned, tensor_bytes
from circle_rewrite.ir import Model, Node, Value


class Forecast:
    """It remembers what it learns of each node, since an edit leaves most as they are."""

    def __init__(self, model: Model, memory: MemoryModel) -> None:
        self._model, self.memory, self.graph = model, memory, model.main
        self._steps: dict[tuple[object, ...], Step] = {}
        self._sizes: dict[Value, int] = {}
        self._persistent = -1, 0

    def sharing(
        self, order: Sequence[Node], renamed: Mapping[Any, Value] = MappingProxyType({})
    ) -> Sharing:
        """Of the main graph, if these nodes ran and read the new names."""
        graph, steps = self.graph, []
        for node in order:
            if (step := self._steps.get(key := (node, *node.inputs, *node.outputs))) is None:
                step = self._steps[key] = self.memory.step(node, graph)
            if node.graph and not renamed.keys().isdisjoint(step.reads):
                step = step._replace(
                    reads=[renamed.get(value, value) for value in step.reads],
                    overwrites=[renamed.get(value, value) for value in step.overwrites],
                )
            steps.append(step)
        values = (*graph.inputs, *(value for node in order for value in node.outputs))
        sizes = {value: size for value in values if (size := self.size(value))}
        return Sharing(steps, sizes, (renamed.get(value, value) for value in graph.outputs))

    def size(self, value: Value) -> int:
        if value not in self._sizes:
            self._sizes[value] = aligned(tensor_bytes(value, self.graph))
        return self._sizes[value]

    def persistent(self, removed: Collection[Node] = (), added: Collection[Node] = ()) -> int:
        """The tail of the arena."""
        model, memory = self._model, self.memory
        if self._persistent[0] != model.revision:
            self._persistent = model.revision, persistent_bytes(model, memory)
        old, new = (
            {v for node in each for v in node.operands if v.is_constant}
            for each in (removed, added)
        )
        freed = [value for value in old - new if set(value.users) <= set(removed)]
        constants = sum(not value.uses for value in new) - len(freed)
        gained, lost = (sum(map(memory.persistent_bytes, each)) for each in (added, removed))
        return aligned(self._persistent[1] + gained - lost + constants * memory.records.tensor)

    def ram(self) -> int:
        return max(self.sharing(list(self.graph)).curve(), default=0) + self.persistent()
