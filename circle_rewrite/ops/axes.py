"""How operators treat axes: the parts of `Op.reads` and `Op.rearrange`, and what they imply."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from circle_rewrite.ir import Inferred, Node, Perm, Read, Reads, Sources, Value
from circle_rewrite.ops.shapes import NotInferable, normalize_axis, numbers, shape_of

Setting = TypeVar("Setting")


def parallel(axis: int) -> Read:
    return Read(axis, span=1, is_parallel=True)


def parallel_except(node: Node, others: Mapping[int, Read]) -> Reads:
    """The axes of `x` stay where they are."""
    axes = range(len(shape_of(node.x)))
    return {node.op.positions["x"]: [others.get(axis, parallel(axis)) for axis in axes]}


def broadcast_reads(operand: Value, result: Value) -> list[Read]:
    own, full = shape_of(operand), shape_of(result)
    pairs = enumerate(own, len(full) - len(own))
    return [parallel(axis)._replace(stride=int(n != 1 or full[axis] == 1)) for axis, n in pairs]


def named_axes(node: Node) -> list[int]:
    """What the operand or option `axis` or `axes` says: distinct, sorted and not negative."""
    named = node.axes if "axes" in node.op.positions else node.axis
    rank = len(shape_of(node.data[0]))
    listed = [named] if isinstance(named, int) else numbers(named)
    return sorted({normalize_axis(axis, rank) for axis in listed}) if rank else []


def same_with_named_axes(node: Node) -> Inferred:
    """The operand's shape, which has to have the named axes."""
    with suppress(NotInferable):
        named_axes(node)
    return node.x.shape


def along_named_axes(node: Node) -> Reads:
    """The operator combines the elements along its named axes, and may drop those axes."""
    named, rank = named_axes(node), len(shape_of(node.x))
    if node.output.rank == rank:
        return parallel_except(node, {axis: Read(axis) for axis in named})
    kept = [axis for axis in range(rank) if axis not in named]
    reads = [parallel(kept.index(axis)) if axis in kept else Read() for axis in range(rank)]
    return {node.op.positions["x"]: reads}


def along_last_axis(node: Node) -> Reads:
    last = len(shape_of(node.x)) - 1
    return parallel_except(node, {last: Read(last)})


def renumber_named_axes(node: Node, sources: Sources) -> dict[str, Any]:
    moved = sorted(sources.index(axis) for axis in named_axes(node))
    return {"axes": moved} if "axes" in node.op.positions else {"axis": moved[0]}


ON_NAMED_AXES: dict[str, Any] = {"reads": along_named_axes, "rearrange": renumber_named_axes}


def keep_last_axes(node: Node, sources: Sources) -> dict[str, Any] | None:
    """For an operator that works on the last axes and cannot be told others."""
    rigid = rigid_axes(node)
    return {} if list(sources[len(sources) - len(rigid) :]) == rigid else None


def per_axis(settings: Sequence[Setting], sources: Sources, neutral: Setting) -> list[Setting]:
    return [neutral if axis is None else settings[axis] for axis in sources]


def is_reordering(sources: Sources) -> bool:
    known = [axis for axis in sources if axis is not None]
    return known != sorted(known)


def reads_of(node: Node) -> Reads:
    """Empty where the description does not say. Raises NotInferable."""
    return node.op.reads(node) if node.op.reads and not node.pinned else {}


def result_axis(node: Node, position: int, axis: int) -> int | None:
    """Where an axis of an operand is in the result, if the operator works in parallel along it."""
    reads = reads_of(node).get(position)
    return reads[axis].axis if reads and reads[axis].is_parallel and reads[axis].stride else None


def keeps_last_axis(node: Node, position: int = 0) -> bool:
    """Whether each channel of the result comes from the same channel of this operand alone."""
    try:
        shape, own = shape_of(node.output), shape_of(node.operands[position])
        return shape[-1:] == own[-1:] and result_axis(node, position, -1) == len(shape) - 1
    except NotInferable:
        return False


def rigid_axes(node: Node) -> list[int]:
    """The axes that an operator works along. The others could be merged, split or reordered."""
    operands = reads_of(node).values()
    rank = max(map(len, operands))
    aligned = (pair for reads in operands for pair in enumerate(reads, rank - len(reads)))
    return sorted({axis for axis, read in aligned if not read.is_parallel or read.axis != axis})


def axes_line_up(node: Node) -> bool:
    """Whether operands and results have their axes in the same places, counted from the end."""
    if node.op.elementwise or node.kind == "BATCH_MATMUL":
        return True
    places = list(range(len(shape_of(node.output))))
    return all([read.axis for read in reads] == places for reads in reads_of(node).values())


def permuted(node: Node, perm: Perm) -> tuple[dict[str, Any], Perm] | None:
    """The arguments to change for transposed operands, and how the results are then transposed."""
    if not node.op.rearrange or (changes := node.op.rearrange(node, perm)) is None:
        return None
    if axes_line_up(node):
        return changes, perm
    data, *others = reads_of(node).values()
    # The axes of GATHER's indices take the place of the axis that they index.
    indexing = _result_axes(others[0]) if node.kind == "GATHER" else []
    order = [axis for source in perm for axis in _result_axes([data[source]]) or indexing]
    for axis in range(len(shape_of(node.output))):
        if axis not in order:  # A new axis stays in its place.
            order.insert(axis, axis)
    return changes, tuple(order)


def _result_axes(reads: Iterable[Read]) -> list[int]:
    return [read.axis for read in reads if read.axis is not None]
