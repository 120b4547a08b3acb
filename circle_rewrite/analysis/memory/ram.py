"""The whole arena of TFLite Micro: tensors at its head, and the runtime's state at its tail."""

from collections.abc import Iterator

from circle_rewrite.analysis.memory.arena import arena_bytes
from circle_rewrite.analysis.memory.model import MemoryModel
from circle_rewrite.analysis.memory.sizes import ALIGNMENT, aligned, stored_bytes, tensor_bytes
from circle_rewrite.ir import Model, Node, Value
from circle_rewrite.ops.variables import variable_name

_PLANNER_ENTRY = 40
"""What the greedy planner holds for each buffer that it places."""
_SCRATCH_REQUEST = 16
_SPARE_SCRATCH_REQUESTS = 12


def ram_bytes(model: Model, memory: MemoryModel, tensors: int | None = None) -> int:
    """What the runtime reports as used once the model is loaded.

    `tensors` is the size of the head, for a caller that knows it already.
    """
    head = arena_bytes(model, memory) if tensors is None else tensors
    return head + aligned(persistent_bytes(model, memory))


def declared_bytes(model: Model, memory: MemoryModel, tensors: int | None = None) -> int:
    """The smallest arena that the model loads in.

    That is more than `ram_bytes` if the tensors are tiny, because the runtime borrows their
    place while it prepares the kernels and plans.
    """
    head = arena_bytes(model, memory) if tensors is None else tensors
    return max(head, loading_bytes(model, memory)) + aligned(persistent_bytes(model, memory))


def persistent_bytes(model: Model, memory: MemoryModel) -> int:
    """The tail, before it is aligned."""
    records, main = memory.records, model.main
    total = records.fixed + sum(map(memory.persistent_bytes, model.nodes()))
    for graph in model.graphs:
        given = [value for value in graph.values() if not value.producer]
        total += records.subgraph + records.tensor * len(given)
        total += sum(aligned(stored_bytes(value)) for value in given if value.is_variable)
    for ports in (main.inputs, main.outputs):
        total += aligned(records.pointer * len(ports))
        total += sum(_full_tensor(value, memory) for value in ports)
    if variables := _resource_variables(model):
        total += aligned(records.resource_variable * len(variables)) + ALIGNMENT
        total += sum(map(aligned, variables))
    return total


def loading_bytes(model: Model, memory: MemoryModel) -> int:
    """The most that the runtime borrows from the head while it loads the model."""
    scratch = sum(len(memory.scratch_bytes(node)) for node in model.nodes())
    sizes = [tensor_bytes(value, graph) for graph in model.graphs for value in graph.values()]
    planning = (
        memory.records.pointer * len(model.graphs)
        + memory.records.allocation_info * (len(sizes) + scratch)
        + _PLANNER_ENTRY * (sum(map(bool, sizes)) + scratch)
    )
    preparing = max((sum(_opened(node, memory)) for node in model.nodes()), default=0)
    requests = _SCRATCH_REQUEST * (scratch + _SPARE_SCRATCH_REQUESTS)
    return aligned(requests + max(planning, preparing))


def _opened(node: Node, memory: MemoryModel) -> Iterator[int]:
    """A kernel that prepares gets a full record of each tensor, and most ask for it twice."""
    return (2 * _full_tensor(value, memory) for value in (*node.operands, *node.outputs))


def _full_tensor(value: Value, memory: MemoryModel) -> int:
    records, scales = memory.records, value.quantization.scales if value.quantization else ()
    if not scales:
        return records.port
    zero_points = 4 * (1 + len(scales))
    return records.port + 3 * records.pointer + -(-zero_points // records.pointer) * records.pointer


def _resource_variables(model: Model) -> list[int]:
    """The bytes of each. A handle that a subgraph is passed counts as a variable of its own."""
    sizes: dict[object, int] = {}
    for node in model.nodes():
        if node.kind == "VAR_HANDLE":
            sizes.setdefault(variable_name(node), 0)
        elif node.kind == "ASSIGN_VARIABLE" and len(node.operands) == 2:
            source = node.handle.producer
            name = variable_name(source) if source and source.kind == "VAR_HANDLE" else node.handle
            sizes[name] = max(sizes.get(name, 0), stored_bytes(node.value))
    return list(sizes.values())
