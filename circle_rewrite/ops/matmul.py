"""Matrix products."""

from typing import Any

import numpy as np

from circle_rewrite.ir import Array, DType, Inferred, Node, Perm, Permuted, product
from circle_rewrite.ir.dims import floor_divide
from circle_rewrite.ops.registry import FLOAT, REAL, describe
from circle_rewrite.ops.shapes import NotInferable, agreed, broadcast, expect, shape_of
from circle_rewrite.ops.versions import I8, I16, Condition, versions


def is_hybrid(node: Node) -> bool:
    """Float data against integer weights: the kernel quantizes the data on the fly."""
    data, weights = node.data[:2]
    return data.dtype is DType.FLOAT32 and weights.dtype.is_integer


def weights_of(dtype: DType) -> Condition:
    return lambda node: node.data[1].dtype is dtype


def _fully_connected_shape(node: Node) -> Inferred:
    shape, (units, depth) = shape_of(node.x), shape_of(node.filter, 2)
    if node.keep_num_dims:
        agreed([shape[-1], depth])
        return (*shape[:-1], units)
    total = product(shape)
    if isinstance(total, int) and isinstance(depth, int):
        expect(depth and total % depth == 0, f"{total} elements do not make rows of {depth}")
    return floor_divide(total, depth), units


def _fully_connected(node: Node, x: Array, weights: Array, bias: Array | None = None) -> Any:
    if node.weights_format:
        raise NotInferable
    rows = x if node.keep_num_dims else x.reshape(-1, weights.shape[1])
    return rows.astype(np.float64) @ weights.T + (0 if bias is None else bias.ravel())


def _fully_connected_version(node: Node) -> int:
    data, weights = node.x.dtype, node.filter
    quantization, hybrid = weights.quantization, is_hybrid(node)
    int4 = weights.dtype is DType.INT4
    cases = [
        (node.options.get("quant_spec"), 15),
        (weights.dtype is DType.INT2, 14),
        (data is I16 and int4, 13),
        (hybrid and quantization and len(quantization.scales) > 1, 12),
        (data is I16 and node.quantized_bias_type, 11),
        (weights.sparsity, 8),
        (data is I16, 7),
        (data is I8 and int4, 10),
        (hybrid and node.asymmetric_quantize_inputs, 9),
        (len(node.inputs) == 2, 6),
        (node.keep_num_dims, 5),
        (data is I8, 4),
        (hybrid, 3),
        (node.weights_format, 2),
    ]
    return next((version for holds, version in cases if holds), 1)


describe(
    "FULLY_CONNECTED",
    "x filter bias?",
    "FullyConnectedOptions",
    shape=_fully_connected_shape,
    evaluate=_fully_connected,
    types=REAL,
    version=_fully_connected_version,
)


def _batch_matmul_shape(node: Node) -> Inferred:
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


def _batch_matmul_permuted(node: Node, perm: Perm) -> Permuted | None:
    keeps_matrices = perm[-2:] == (len(perm) - 2, len(perm) - 1)
    return Permuted({}, perm) if keeps_matrices and node.x.rank == node.y.rank else None


describe(
    "BATCH_MATMUL",
    "x y",
    "BatchMatMulOptions",
    shape=_batch_matmul_shape,
    evaluate=_batch_matmul,
    permute=_batch_matmul_permuted,
    types=FLOAT | {I8, I16},
    max_rank=5,
    version=versions({I16: 3, I8: 2, lambda n: is_hybrid(n) and n.asymmetric_quantize_inputs: 4}),
)
