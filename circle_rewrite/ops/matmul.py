"""Matrix products."""

from typing import Any

import numpy as np

from circle_rewrite.ir import Array, DType, Inferred, Node, Read, Reads, Sources, product
from circle_rewrite.ir.dims import floor_divide
from circle_rewrite.ops.axes import broadcast_reads, is_reordering, keep_last_axes, parallel
from circle_rewrite.ops.registry import FLOAT, LAYER, describe
from circle_rewrite.ops.shapes import (
    NotInferable,
    agreed,
    broadcast,
    element_count,
    expect,
    shape_of,
)
from circle_rewrite.ops.versions import I8, I16, Condition


def is_hybrid(node: Node) -> bool:
    """Float data against integer weights: the kernel quantizes the data on the fly."""
    data, weights = node.data[:2]
    return data.dtype is DType.FLOAT32 and weights.dtype.is_integer


def weights_of(dtype: DType) -> Condition:
    return lambda node: node.data[1].dtype is dtype


def _fully_connected_shape(node: Node) -> Inferred:
    (units, depth), shape = shape_of(node.filter, 2), shape_of(node.x)
    if node.keep_num_dims:
        agreed([shape[-1], depth])
        return (*shape[:-1], units)
    total = product(shape)
    if isinstance(total, int) and isinstance(depth, int):
        expect(depth and total % depth == 0, f"{total} elements do not make rows of {depth}")
    return floor_divide(total, depth), units


def bias_reads(node: Node) -> Reads:
    has_vector = node.op.is_layer and node.bias and node.bias.rank == 1
    return {2: [parallel(len(shape_of(node.output)) - 1)]} if has_vector else {}


def _fully_connected_reads(node: Node) -> Reads:
    shape, result = shape_of(node.x), shape_of(node.output)
    reads = [parallel(axis) for axis in range(len(shape) - 1)] + [Read()]
    if shape[:-1] != result[:-1]:  # The input is flattened into rows.
        reads = [parallel(0) if shape[0] == result[0] else Read()] + [Read()] * (len(shape) - 1)
    weights = {} if node.weights_format else {1: [parallel(len(result) - 1), Read()]}
    return {0: reads} | weights | bias_reads(node)


def _fully_connected(node: Node, x: Array, weights: Array, bias: Array | None = None) -> Any:
    if node.weights_format:
        raise NotInferable
    rows = x if node.keep_num_dims else x.reshape(-1, weights.shape[1])
    return rows.astype(np.float64) @ weights.T + (0 if bias is None else bias.ravel())


_DENSE_VERSIONS: dict[Condition, int] = {
    lambda n: n.options.get("quant_spec"): 15,
    weights_of(DType.INT2): 14,
    lambda n: n.x.dtype is I16 and n.filter.dtype is DType.INT4: 13,
    lambda n: is_hybrid(n) and n.filter.quantization and len(n.filter.quantization.scales) > 1: 12,
    lambda n: n.x.dtype is I16 and n.quantized_bias_type: 11,
    lambda n: n.filter.sparsity: 8,
    I16: 7,
    lambda n: n.x.dtype is I8 and n.filter.dtype is DType.INT4: 10,
    lambda n: is_hybrid(n) and n.asymmetric_quantize_inputs: 9,
    lambda n: len(n.inputs) == 2: 6,
    lambda n: n.keep_num_dims: 5,
    I8: 4,
    is_hybrid: 3,
    lambda n: n.weights_format: 2,
}

describe(
    "FULLY_CONNECTED",
    "x filter bias?",
    shape=_fully_connected_shape,
    evaluate=_fully_connected,
    reads=_fully_connected_reads,
    macs=lambda node: element_count(node.output) * shape_of(node.filter)[1],
    version=_DENSE_VERSIONS,
    **LAYER,
)


def _batch_matmul_shape(node: Node) -> Inferred:
    for rank in (node.x.rank, node.y.rank):
        expect(rank not in (0, 1), f"an operand has rank {rank}, and is no matrix")
    *left_batch, rows, left_depth = shape_of(node.x)
    *right_batch, right_depth, columns = shape_of(node.y)
    if node.adj_x:
        rows, left_depth = left_depth, rows
    if node.adj_y:
        right_depth, columns = columns, right_depth
    agreed([left_depth, right_depth])
    return (*broadcast(tuple(left_batch), tuple(right_batch)), rows, columns)


def _batch_matmul(node: Node, x: Array, y: Array) -> Any:
    left = x.swapaxes(-1, -2) if node.adj_x else x
    return left.astype(np.float64) @ (y.swapaxes(-1, -2) if node.adj_y else y)


def _batch_matmul_reads(node: Node) -> Reads:
    x, y = (broadcast_reads(value, node.output)[:-2] for value in (node.x, node.y))
    last = len(shape_of(node.output)) - 1
    rows, columns = [parallel(last - 1), Read()], [Read(), parallel(last)]
    return {0: x + rows[:: -1 if node.adj_x else 1], 1: y + columns[:: -1 if node.adj_y else 1]}


def _rearrange_batch_matmul(node: Node, sources: Sources) -> dict[str, Any] | None:
    raises_rank = is_reordering(sources) and node.x.rank != node.y.rank
    return None if raises_rank else keep_last_axes(node, sources)


describe(
    "BATCH_MATMUL",
    "x y",
    shape=_batch_matmul_shape,
    evaluate=_batch_matmul,
    macs=lambda node: element_count(node.output) * shape_of(node.x)[-2 if node.adj_x else -1],
    reads=_batch_matmul_reads,
    rearrange=_rearrange_batch_matmul,
    types=FLOAT | {I8, I16},
    rescales=True,
    max_rank=5,
    version={I16: 3, I8: 2, lambda n: is_hybrid(n) and n.asymmetric_quantize_inputs: 4},
)
