"""When each tensor has to be in memory."""

from collections.abc import Iterable, Iterator

from circle_rewrite.analysis.memory.model import REFERENCE, MemoryModel
from circle_rewrite.analysis.memory.placement import NEVER, Block
from circle_rewrite.analysis.memory.sizes import aligned, tensor_bytes
from circle_rewrite.ir import Graph, Model, Node, Value


class Timeline:
    """The blocks that TFLite Micro plans, with its count of steps, which runs through calls."""

    def __init__(self, model: Model, memory: MemoryModel = REFERENCE) -> None:
        self._scratch_bytes = memory.scratch_bytes
        self.tensors = {
            value: Block(aligned(tensor_bytes(value, graph)))
            for graph in model.graphs
            for value in graph.values()
        }
        self.scratch: list[Block] = []
        self.steps: dict[Node, tuple[int, int]] = {}
        """When each node starts and ends."""
        self._step = 0
        last_calls: dict[Graph, int] = {}
        walks = [self._walk(model.main)]
        while walks:
            called = next(walks[-1], None)
            if called is None:
                walks.pop()
                continue
            if called not in last_calls:
                walks.append(self._walk(called))
            last_calls[called] = self._step
        # The tensors of a subgraph live from its first call to its last.
        for graph, step in last_calls.items():
            for block in map(self.tensors.__getitem__, graph.values()):
                block.last = NEVER if block.last == NEVER else max(block.last, step)

    @property
    def blocks(self) -> list[Block]:
        """In the order that the runtime lists them."""
        return [block for block in (*self.tensors.values(), *self.scratch) if block.size]

    def _walk(self, graph: Graph) -> Iterator[Graph]:
        """Mark a graph's tensors, and yield each subgraph at the moment that it is called."""
        self._create(graph.inputs)
        for node in graph:
            start = self._step = self._step + 1
            self._create(node.outputs)
            for called in _called(node):
                self._step += 1
                yield called
            self._use((*node.operands, *node.outputs))
            self.steps[node] = start, self._step
            buffers = map(aligned, self._scratch_bytes(node))
            self.scratch += [Block(size, start, self._step) for size in buffers]
        self._use(graph.outputs)

    def _create(self, values: Iterable[Value]) -> None:
        for block in map(self.tensors.__getitem__, values):
            block.first = self._step if block.last == NEVER else block.first
            block.last = self._step

    def _use(self, values: Iterable[Value]) -> None:
        for value in values:
            self.tensors[value].last = self._step


def _called(node: Node) -> list[Graph]:
    if node.kind == "WHILE":
        return sorted(node.subgraphs, key=lambda graph: graph is node.body_subgraph)
    return node.subgraphs if node.kind in ("IF", "CALL_ONCE") else []
