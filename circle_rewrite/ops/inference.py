"""Shape and type inference over nodes, graphs and calls between graphs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from circle_rewrite.errors import ModelError
from circle_rewrite.ir import (
    Array,
    DType,
    Graph,
    Inferred,
    Model,
    Node,
    Shape,
    Value,
    hint,
    is_static,
    product,
    symbol,
)
from circle_rewrite.limits import MAX_RANK
from circle_rewrite.ops.evaluation import evaluate
from circle_rewrite.ops.shapes import NotInferable, ShapeError, expect, known_elements

_MAX_TRACKED_ELEMENTS = 2 * MAX_RANK
_TRACKED_TYPES = (DType.INT32, DType.INT64)
_INDEX_TYPES = (DType.INT16, *_TRACKED_TYPES)
_SIZED_BY_DATA = ("SEGMENT_SUM", "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", "SKIP_GRAM")
_CALLS = ("WHILE", "IF", "STABLEHLO_COMPOSITE")


def result_shapes(node: Node) -> list[Inferred] | None:
    """What the node's shape rule says, or None if it cannot tell. Raises ShapeError."""
    op, inputs = node.op, node.inputs
    assert op.shape
    present = inputs if op.variadic and op.pure else inputs[: op.required]
    fits = len(inputs) >= op.required and (op.variadic or len(inputs) <= len(op.operands))
    expect(fits and None not in present, "the number of operands is wrong")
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
        value.shape = _completed(value, shape)
    if node.op.pure and node.outputs[0].dtype in _TRACKED_TYPES:
        _track_elements(node)


def _completed(value: Value, inferred: Inferred) -> Shape | None:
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


def stored_shape(value: Value) -> Shape | None:
    """The file's word for a value's shape, with a new symbol for each -1 of its signature."""
    if not value.declared:
        return value.shape
    sizes, signature, has_rank = value.declared
    if not sizes:
        return () if has_rank or value.is_constant else None
    if value.is_constant:
        return sizes
    marks = signature if signature and len(signature) == len(sizes) else sizes
    pairs = zip(sizes, marks, strict=True)
    return tuple(symbol(max(size, 1)) if min(size, mark) < 0 else size for size, mark in pairs)


def infer_model(model: Model, *, strict: bool = False, specialize: bool = False) -> None:
    """Infer every shape afresh from the shapes of the inputs of each graph.

    A node that does not fit its operands is pinned and keeps its stored shapes, since another
    runtime may take it. With `strict` it raises ModelError instead. With `specialize` a called
    subgraph starts from what its callers pass, and not from the shapes that it declares.
    """
    inference = _Inference(strict, specialize)
    called = {callee for node in model.nodes() for callee in node.subgraphs}
    entry_points = set(model.entry_graphs())
    for graph in model.graphs:
        if graph in entry_points or graph not in called:
            inference.infer(graph)
    for graph in model.graphs:
        if graph not in inference.visited:
            inference.infer(graph)


class _Inference:
    def __init__(self, strict: bool, specialize: bool) -> None:
        self.strict = strict
        self.specialize = specialize
        self.visited: set[Graph] = set()

    def infer(self, graph: Graph) -> None:
        self.visited.add(graph)
        for node in graph:
            for value in node.outputs:
                value.elements = None
                # Without a signature, an old converter wrote 1 for what it did not know.
                trusted = not node.op.pure or (value.declared and value.declared.signature)
                value.shape = stored_shape(value) if trusted else None
                if node.op.is_opaque:
                    _doubt_unmarked_sizes(node, value)
            try:
                self._infer_node(node)
            except ShapeError as error:
                if self.strict and not node.pinned:
                    raise ModelError(f"{node}: {error}") from error
                node.pinned = True
                for value in node.outputs:
                    value.shape = None

    def _infer_node(self, node: Node) -> None:
        infer_node(node)
        if node.kind not in _CALLS or node.op.is_opaque:
            return
        expect(
            len(node.subgraphs) == 1 + (node.kind != "STABLEHLO_COMPOSITE"), "a subgraph is missing"
        )
        arguments = [value.shape if value else None for value in node.values]
        if node.kind == "WHILE":
            results = self._infer_loop(node.cond_subgraph, node.body_subgraph, arguments)
        else:
            first, *others = (self._call(graph, arguments) for graph in node.subgraphs)
            results = _meet_all(first, others[0]) if others else first
        expect(len(results) == len(node.outputs), "the number of results is wrong")
        for value, shape in zip(node.outputs, results, strict=True):
            # A symbol of the subgraph means another size in every call.
            value.shape = None
            value.shape = _completed(value, shape and _static_part(shape))

    def _infer_loop(
        self, condition: Graph, body: Graph, carried: list[Shape | None]
    ) -> list[Shape | None]:
        while True:
            widened = _meet_all(carried, self._call(body, carried))
            if widened == carried:
                self._call(condition, carried)
                return carried
            carried = widened

    def _call(self, graph: Graph, arguments: Sequence[Shape | None]) -> list[Shape | None]:
        """Widen the graph's inputs until they also cover these arguments, and infer it."""
        expect(len(arguments) == len(graph.inputs), "a subgraph takes another number of operands")
        is_new = graph not in self.visited
        shapes = [value.shape for value in graph.inputs]
        if is_new and self.specialize:
            shapes = list(arguments)
        elif is_new:
            # Old files do not mark scalars, and here the caller tells.
            shapes = [() if shape is None else shape for shape in shapes]
        widened = _meet_all(shapes, arguments)
        if is_new or widened != shapes:
            for value, shape in zip(graph.inputs, widened, strict=True):
                value.shape = shape
            self.infer(graph)
        return [value.shape for value in graph.outputs]


def _doubt_unmarked_sizes(node: Node, result: Value) -> None:
    """Stored sizes that follow a dynamic operand, or the data, may just not have been marked."""
    if not is_static(result.shape) or not result.declared or result.declared.signature:
        return
    dynamic = [v.shape for v in node.operands if v.shape is not None and not is_static(v.shape)]
    guesses = {1, *(hint(dim) for shape in dynamic for dim in shape if not isinstance(dim, int))}
    if dynamic or (node.kind in _SIZED_BY_DATA and not result.declared.has_rank):
        result.shape = tuple(symbol(size) if size in guesses else size for size in result.shape)


def _static_part(shape: Shape) -> Inferred:
    return tuple(dim if isinstance(dim, int) else None for dim in shape)


def _meet_all(first: Sequence[Shape | None], second: Sequence[Shape | None]) -> list[Shape | None]:
    expect(len(first) == len(second), "subgraphs disagree on the number of results")
    return list(map(_meet, first, second))


def _meet(a: Shape | None, b: Shape | None) -> Shape | None:
    """A shape that covers both. It is `a` itself if that already does."""
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(
        symbol(x) if isinstance(x, int) and x != y else x for x, y in zip(a, b, strict=True)
    )
