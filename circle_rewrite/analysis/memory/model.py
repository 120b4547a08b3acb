"""What a build of TFLite Micro keeps in its arena for each node, besides the node's tensors."""

from dataclasses import dataclass

from circle_rewrite.analysis.memory import kernels
from circle_rewrite.analysis.memory.records import RECORDS_32_BIT, RECORDS_64_BIT, Records
from circle_rewrite.analysis.memory.sharing import Step
from circle_rewrite.analysis.memory.sizes import aligned
from circle_rewrite.ir import DType, Graph, Node


@dataclass(frozen=True)
class MemoryModel:
    """The reference kernels. A library of other kernels overrides the two kinds of buffers."""

    records: Records = RECORDS_32_BIT
    in_place: frozenset[tuple[str, DType]] = kernels.EVERY_OVERLAP - kernels.XTENSA_KEEPS_APART
    """The kernels whose result may lie on an operand. By default, those of any library."""

    def may_overlap(self, kind: str, result: DType) -> bool:
        """RESHAPE always may: its kernel sees that there is nothing to copy."""
        return kind == "RESHAPE" or (kind, result) in self.in_place

    def step(self, node: Node, graph: Graph) -> Step:
        scratch = sum(map(aligned, self.scratch_bytes(node)))
        data = node.data
        reads = [*data, *(value for value in node.operands if value not in data)]
        if not (node.outputs and self.may_overlap(node.kind, node.output.dtype)):
            return Step(reads, node.outputs, scratch=scratch)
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
