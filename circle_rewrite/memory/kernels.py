"""What TFLite Micro's kernels need besides their tensors, and which of them work in place."""

import math
from collections.abc import Iterable

from circle_rewrite.ir import DType, Graph, Node, Value, hint
from circle_rewrite.memory.sizes import has_certain_size, tensor_bytes

VIEWS = frozenset({"EXPAND_DIMS", "RESHAPE", "SQUEEZE"})
"""The result has the bytes of the first operand, so the two can be one block."""

IN_PLACE = frozenset({
    "ABS", "ADD", "CEIL", "COS", "DIV", "ELU", "EXP", "FLOOR", "FLOOR_DIV", "FLOOR_MOD",
    "HARD_SWISH", "LEAKY_RELU", "LOG", "LOGICAL_AND", "LOGICAL_NOT", "LOGICAL_OR", "LOGISTIC",
    "MAXIMUM", "MINIMUM", "MUL", "NEG", "PRELU", "QUANTIZE", "RELU", "RELU6", "ROUND", "RSQRT",
    "SELECT_V2", "SIN", "SOFTMAX", "SQRT", "SQUARE", "SQUARED_DIFFERENCE", "SUB", "TANH",
})  # fmt: skip
"""Their reference and CMSIS-NN kernels never read an element again once they wrote its place."""

_WITH_STATE = ("SVDF", "UNIDIRECTIONAL_SEQUENCE_LSTM")


def view_sources(graph: Graph, order: Iterable[Node]) -> dict[Value, Value]:
    """For each result that only renames bytes, the tensor that first held them."""
    sources: dict[Value, Value] = {}
    for node in order:
        if node.kind in VIEWS and not node.pinned and _fits_over(node, node.x, graph):
            sources[node.output] = sources.get(node.x, node.x)
    return sources


def overwritable_operands(node: Node, graph: Graph) -> list[Value]:
    """The operands that the result can replace, if nothing reads them afterwards."""
    if node.kind not in IN_PLACE:
        return []
    return [value for value in node.operands if _fits_over(node, value, graph)]


def _fits_over(node: Node, operand: Value, graph: Graph) -> bool:
    if node.pinned or len(node.outputs) != 1:
        return False
    # An unknown kernel may keep state in its result, or point it at memory of its own.
    is_plain_result = operand.producer and not operand.producer.op.is_opaque
    if not (is_plain_result or operand.is_input):
        return False
    result = node.output
    return (
        operand.dtype is result.dtype
        and tensor_bytes(operand, graph) == tensor_bytes(result, graph) > 0
        and has_certain_size(operand, graph)
        and has_certain_size(result, graph)
    )


def scratch_bytes(node: Node) -> list[int]:
    """The buffers that the reference kernel asks for, which live only while it runs."""
    if (node.pinned and node.kind not in _WITH_STATE) or not (node.outputs and node.operands):
        return []
    kind, result = node.kind, node.output
    if kind in _WITH_STATE:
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
        scratch.append((8 if is_wide else 4) * _elements(result))
    if kind in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ALL"):
        scratch += [4 * (node.x.rank or 0), 4 * _elements(node.axes)]
    if kind in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"):
        scratch += [_elements(value) for value in node.operands if value.dtype is DType.INT4]
    return scratch


def _recurrent_scratch(node: Node) -> list[int]:
    states = [value for value in node.operands if value.is_variable]
    if not states:
        return []
    state = states[-1]
    if node.kind != "SVDF":
        return [state.dtype.bytes_for(_elements(state))] * 4
    sums = 4 * _elements(node.output)
    return [sums * node.rank, sums] if node.output.quantization else [sums * node.rank]


def _elements(value: Value | None) -> int:
    return math.prod(max(hint(size), 0) for size in value.shape or ()) if value else 0
