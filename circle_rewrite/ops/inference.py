"""Inferring one node's results: shapes, types, and the elements of small integer tensors."""

from typing import Any

import numpy as np

from circle_rewrite.ir import Array, DType, Inferred, Node, Shape, Value, is_static, product, symbol
from circle_rewrite.ops.evaluation import evaluate
from circle_rewrite.ops.options import check_options
from circle_rewrite.ops.shapes import NotInferable, ShapeError, expect, known_elements
from circle_rewrite.support.limits import MAX_RANK

_MAX_TRACKED_ELEMENTS = 2 * MAX_RANK
_TRACKED_TYPES = (DType.INT32, DType.INT64)
_INDEX_TYPES = (DType.INT16, *_TRACKED_TYPES)


def result_shapes(node: Node) -> list[Inferred] | None:
    """What the node's shape rule says, or None if it cannot tell. Raises ShapeError."""
    op, inputs = node.op, node.inputs
    assert op.shape
    present = inputs if op.variadic and op.pure else inputs[: op.required]
    fits = len(inputs) >= op.required and (op.variadic or len(inputs) <= len(op.operands))
    expect(fits and None not in present, "the number of operands is wrong")
    check_options(node)
    for position in op.index_positions:
        index = inputs[position] if position < len(inputs) else None
        if index and (index.dtype not in _INDEX_TYPES or index.sparsity):
            raise ShapeError(f"{op.operands[position]} is not a plain integer tensor")
    try:
        shapes = op.shape(node)
    except NotInferable:
        return None
    except (ValueError, IndexError, ArithmeticError) as error:
        raise ShapeError(str(error)) from error
    shapes = shapes if isinstance(shapes, list) else [shapes]
    for shape in filter(None, shapes):
        expect(len(shape) <= MAX_RANK, "the result has too many dimensions")
        for dim in shape:
            if isinstance(dim, int) and not 0 <= dim < 1 << 31:
                raise ShapeError(f"the result would be {list(shape)}")
    return shapes


def defect_of(node: Node) -> str | None:
    """Why the node does not fit its description."""
    try:
        shapes = None if node.op.is_opaque else result_shapes(node)
    except ShapeError as error:
        return str(error)
    is_wrong = not node.outputs or (shapes and len(shapes) != len(node.outputs))
    return "the number of results is wrong" if is_wrong else None


def result_dtypes(node: Node) -> list[DType]:
    dtypes = node.op.dtype(node) if node.op.dtype else node.data[0].dtype
    return dtypes if isinstance(dtypes, list) else [dtypes] * len(node.outputs)


def infer_node(node: Node) -> None:
    """Bring the node's results up to date with its operands. Raises ShapeError."""
    if not node.op.is_opaque:
        set_results(node, result_shapes(node))


def set_results(node: Node, inferred: list[Inferred] | None) -> None:
    """Give the node's results the shapes that `result_shapes` found, and their known elements."""
    shapes = inferred or [None] * len(node.outputs)
    expect(len(shapes) == len(node.outputs), "the number of results is wrong")
    expect(node.outputs or not node.op.pure, "there is no result")
    for value, shape in zip(node.outputs, shapes, strict=True):
        value.shape = completed(value, shape)
    if node.op.pure and node.outputs[0].dtype in _TRACKED_TYPES:
        _track_elements(node)


def completed(value: Value, inferred: Inferred) -> Shape | None:
    """Fill the gaps of an inferred shape from what the value already has, or with new symbols."""
    if inferred is None:
        return value.shape
    if None not in inferred:
        return inferred  # type: ignore[return-value]
    rank = len(inferred)
    stored = value.declared and value.declared.sizes
    hints = stored if stored and len(stored) == rank else (1,) * rank
    known = value.shape if value.shape and len(value.shape) == rank else tuple(map(symbol, hints))
    return tuple(old if new is None else new for new, old in zip(inferred, known, strict=True))


def _track_elements(node: Node) -> None:
    """Follow the arithmetic that models do on shapes."""
    if node.kind in ("SHAPE", "RANK"):
        if (shape := node.x.shape) is not None:
            node.output.elements = np.array(shape if node.kind == "SHAPE" else len(shape), object)
        return
    if any(value.quantization for value in (*node.data, *node.outputs)):
        return
    if not node.op.tracks_elements or not all(map(_is_small, node.outputs)):
        return
    arrays = _tracked_operands(node)
    results = evaluate(node, arrays) if arrays else None
    for value, result in zip(node.outputs, results or (), strict=False):
        limit = 1 << (value.dtype.bits - 1)
        wraps = any(isinstance(n, int) and not -limit <= n < limit for n in result.ravel().tolist())
        if result.shape == value.shape and not wraps:
            value.elements = result.astype(object)


def _tracked_operands(node: Node) -> list[Array | None] | None:
    if not all(_is_small(value) and value.dtype in _TRACKED_TYPES for value in node.operands):
        return None
    arrays: list[Array | None] = []
    for position, value in enumerate(node.inputs):
        elements = known_elements(value) if value else None
        if elements is None and value:
            if position in node.op.index_positions or not node.op.moves_data:
                return None
            elements = np.full(value.shape, None)
        arrays.append(None if elements is None else elements.astype(object))
    return arrays


def _is_small(value: Value) -> bool:
    size: Any = product(value.shape) if is_static(value.shape) else None
    return size is not None and size <= _MAX_TRACKED_ELEMENTS
