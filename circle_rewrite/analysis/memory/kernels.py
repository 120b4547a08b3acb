"""What TFLite Micro's kernels need besides their tensors, and which of them work in place."""

import math
from collections.abc import Sequence
from itertools import accumulate, product

from circle_rewrite.analysis.memory.sizes import (
    aligned,
    elements,
    has_certain_size,
    sizes,
    stored_bytes,
    tensor_bytes,
)
from circle_rewrite.ir import DType, Graph, Node, Value, hint, is_static, quantized_alike
from circle_rewrite.ops import AXIS_SPLITS, RESHAPES, SLICES
from circle_rewrite.ops.axes import reads_of

IN_PLACE = frozenset({
    "ABS", "ADD", "CEIL", "COS", "DIV", "ELU", "EXP", "FLOOR", "FLOOR_DIV", "FLOOR_MOD",
    "HARD_SWISH", "LEAKY_RELU", "LOG", "LOGICAL_AND", "LOGICAL_NOT", "LOGICAL_OR", "LOGISTIC",
    "MAXIMUM", "MINIMUM", "MUL", "NEG", "PRELU", "QUANTIZE", "RELU", "RELU6", "ROUND", "RSQRT",
    "SELECT_V2", "SIN", "SOFTMAX", "SQRT", "SQUARE", "SQUARED_DIFFERENCE", "SUB", "TANH",
})  # fmt: skip
"""Their reference and CMSIS-NN kernels never read an element again once they wrote its place."""

_CUTS = SLICES | AXIS_SPLITS

EVERY_OVERLAP = frozenset(
    product({*IN_PLACE, *RESHAPES, *_CUTS, "CONCATENATION", "CAST", "GATHER"}, DType)
)
"""The kernels, by operator and result type, whose result a plan can put on an operand."""
XTENSA_KEEPS_APART = frozenset([
    *product(("LOGISTIC", "QUANTIZE"), DType),
    *product(("ADD", "SOFTMAX", "SUB"), (DType.INT8, DType.INT16)),
    *product(("LEAKY_RELU", "STRIDED_SLICE"), [DType.INT16]),
])  # fmt: skip
"""TFLite Micro's Xtensa port hands these to Cadence's libraries, whose guide forbids an overlap or
whose pointers are `__restrict__`."""

_COPY_THEIR_SHAPE = frozenset({
    "BATCH_MATMUL", "DEPTH_TO_SPACE", "EMBEDDING_LOOKUP", "GATHER", "GATHER_ND", "L2_POOL_2D",
    "SPACE_TO_DEPTH",
})  # fmt: skip
_INT16_TABLE_BYTES = 2 * 513


def overwritable_operands(node: Node, graph: Graph) -> list[Value]:
    """The operands that the result can replace, if nothing reads them afterwards."""
    if node.kind == "GATHER" and _writes_after_it_reads(node, graph):
        return [node.indices]
    if node.kind not in IN_PLACE:
        return []
    return [value for value in node.operands if _fits_over(node, value, graph)]


def _writes_after_it_reads(gather: Node, graph: Graph) -> bool:
    """With batch_dims, the kernel's assertions read the first batch's positions again."""
    if gather.pinned or gather.batch_dims or not _is_plain_pair(gather, gather.indices, graph):
        return False
    result = gather.output
    return result.dtype is DType.INT8 and elements(result) == elements(gather.indices)


def tail_offset(node: Node, graph: Graph) -> int:
    """Where in its result the int8 operand of a widening CAST can lie, or 0.

    The kernel goes front to back, so its writes only reach bytes that it has read. Once it is
    aligned, the operand may end a little after the result.
    """
    if node.kind != "CAST" or node.pinned or node.x.dtype is not DType.INT8:
        return 0
    if not _is_plain_pair(node, node.x, graph):
        return 0
    return aligned(stored_bytes(node.output) - stored_bytes(node.x))


def _fits_over(node: Node, operand: Value, graph: Graph) -> bool:
    if node.pinned or not _is_plain_pair(node, operand, graph):
        return False
    is_alike = operand.dtype is node.output.dtype
    return is_alike and tensor_bytes(operand, graph) == tensor_bytes(node.output, graph) > 0


def _is_plain_pair(node: Node, operand: Value, graph: Graph) -> bool:
    return len(node.outputs) == 1 and _is_plain(operand, graph) and _is_plain(node.output, graph)


def _is_plain(value: Value, graph: Graph) -> bool:
    # An unknown kernel may keep state in its result, or point it at memory of its own.
    is_plain_result = value.producer and not value.producer.op.is_opaque
    return bool(is_plain_result or value.is_input) and has_certain_size(value, graph)


def view_offsets(node: Node, graph: Graph) -> list[int]:
    """Where in `x` each result starts, if each is one run of its bytes."""
    if node.kind in RESHAPES and not node.pinned:
        return [0] * _fits_over(node, node.x, graph)
    if node.kind not in _CUTS or not _copies_plainly(node, graph):
        return []
    if node.kind not in SLICES:
        return _run_offsets(node.outputs, node.x)
    reads, shape = reads_of(node)[0], sizes(node.x)
    if any(read.span != 1 or read.stride != 1 for read in reads) or node.output.rank != len(shape):
        return []
    start = run_start([read.offset for read in reads], shape)
    return [node.x.dtype.bytes_for(start)] * is_run(sizes(node.output), shape)


def part_offsets(node: Node, graph: Graph) -> list[int]:
    """Where in the result each operand starts, if each is one run of its bytes."""
    is_plain = node.kind == "CONCATENATION" and not node.activation and _copies_plainly(node, graph)
    return _run_offsets(node.operands, node.output) if is_plain else []


def _copies_plainly(node: Node, graph: Graph) -> bool:
    values = (*node.data, *node.outputs)
    has_fixed_bounds = all(v.is_constant for v in node.operands if v not in values)
    return (
        has_fixed_bounds
        and not node.pinned
        and all(
            (value.is_constant or _is_plain(value, graph))
            and is_static(value.shape)
            and quantized_alike(value, values[0])
            for value in values
        )
    )


def _run_offsets(parts: list[Value], whole: Value) -> list[int]:
    starts = list(accumulate(map(stored_bytes, parts[:-1]), initial=0))
    return starts * all(is_run(sizes(part), sizes(whole)) for part in parts)


def is_run(part: Sequence[int], whole: Sequence[int]) -> bool:
    """Whether the axes before the last one that is cut have one position left."""
    cut = [axis for axis, size in enumerate(part) if size != whole[axis]]
    return math.prod(part[: max(cut, default=0)]) == 1


def run_start(corner: Sequence[int], shape: Sequence[int]) -> int:
    return sum(start * math.prod(shape[axis + 1 :]) for axis, start in enumerate(corner))


def scratch_bytes(node: Node) -> list[int]:
    """The buffers that the reference kernel asks for, which live only while it runs."""
    if (node.pinned and not node.op.recurrent) or not (node.outputs and node.operands):
        return []
    kind, result = node.kind, node.output
    if node.op.recurrent:
        return _recurrent_scratch(node)
    if kind == "MIRROR_PAD":
        return [4 * (result.rank or 0)] * 2
    if kind == "SignalRfft":
        return [result.dtype.bytes_for(max(hint((result.shape or [0])[-1]) - 2, 0))]
    if kind == "ADD_N":
        return [8 * len(node.inputs)]
    scratch = []
    if kind in ("MEAN", "SUM", "TRANSPOSE_CONV") and result.dtype in (DType.INT8, DType.INT16):
        is_wide = kind == "TRANSPOSE_CONV" and result.dtype is DType.INT16
        scratch.append((8 if is_wide else 4) * elements(result))
    if kind in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ALL"):
        scratch += [4 * (node.x.rank or 0), 4 * elements(node.axes)]
    if kind in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"):
        scratch += [elements(value) for value in node.operands if value.dtype is DType.INT4]
    return scratch


def _recurrent_scratch(node: Node) -> list[int]:
    states = [value for value in node.operands if value.is_variable]
    if not states:
        return []
    state = states[-1]
    if node.kind != "SVDF":
        return [stored_bytes(state)] * 4
    sums = 4 * elements(node.output)
    return [sums * node.rank, sums] if node.output.quantization else [sums * node.rank]


def kept_buffers(node: Node, tensor_record: int) -> list[int]:
    """The buffers that the reference kernel keeps for good, besides its fixed state."""
    if node.pinned or not (node.outputs and node.operands):
        return []
    kind, buffers = node.kind, []
    if node.op.is_layer and node.op.has_window and node.filter.rank == 4:
        # A multiplier and a shift for each channel, even in float.
        return [4 * sizes(node.filter)[node.op.filter_axis]] * 2
    if kind == "FULLY_CONNECTED" and (quantization := node.filter.quantization):
        return [] if quantization.per_tensor else [4 * len(quantization.scales)] * 2
    if kind == "SOFTMAX" and node.x.dtype is DType.INT16:
        return [_INT16_TABLE_BYTES] * 2
    if kind in _COPY_THEIR_SHAPE:
        buffers.append(_shape_bytes(node.output))
    if kind == "BATCH_MATMUL":
        for value in [node.x] * node.adj_x + [node.y] * (not node.adj_y):  # Transposed copies.
            buffers += [tensor_record, _shape_bytes(value), stored_bytes(value)]
    return buffers


def _shape_bytes(value: Value) -> int:
    return 4 * (1 + (value.rank or 0))
