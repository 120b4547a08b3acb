"""What a build of TFLite Micro keeps in its arena for each node, besides the node's tensors."""

from dataclasses import dataclass

from circle_rewrite.analysis.memory import kernels
from circle_rewrite.analysis.memory.records import (
    RECORDS_32_BIT,
    RECORDS_64_BIT,
    Records,
)
from circle_rewrite.analysis.memory.sharing import Step
from circle_rewrite.analysis.memory.sizes import aligned
from circle_rewrite.ir import Graph, Node
from circle_rewrite.ops import RESHAPES


@dataclass(frozen=True)
class MemoryModel:
    """The reference kernels. A library of other kernels overrides the two kinds of buffers."""

    records: Records = RECORDS_32_BIT
    in_place: bool = True
    """Whether a kernel's result may lie on its operand."""

    def step(self, node: Node, graph: Graph) -> Step:
        scratch = sum(map(aligned, self.scratch_bytes(node)))
        data = node.data
        reads = [*data, *(value for value in node.operands if value not in data)]
        if not self.in_place:
            is_reshape = node.kind in RESHAPES  # Its kernel sees that there is nothing to copy.
            views = kernels.view_offsets(node, graph) if is_reshape else ()
            return Step(reads, node.outputs, views, scratch=scratch)
        return Step(
            reads,
            node.outputs,
            kernels.view_offsets(node, graph),
            kernels.overwritable_operands(node, graph),
            kernels.part_offsets(node, graph),
            scratch,
            kernels.tail_offset(node, graph),
        )

    def scratch_bytes(self, node: Node) -> list[int]:
        """The buffers that live only while the node runs. They are planned with the tensors."""
        return kernels.scratch_bytes(node)

    def kept_buffers(self, node: Node) -> list[int]:
        """The buffers that the kernel keeps for good, and whose size depends on the node."""
        return kernels.kept_buffers(node, self.records.tensor)

    def persistent_bytes(self, node: Node) -> int:
        """The node's share of the arena's tail, with the records of its results."""
        records = self.records
        return (
            records.node
            + records.kernel_state(node.kind)
            + sum(map(aligned, self.kept_buffers(node)))
            + records.pointer * len(self.scratch_bytes(node))
            + records.tensor * len(node.outputs)
        )


REFERENCE = MemoryModel(RECORDS_64_BIT)
"""The `tflite-micro` wheel."""
