"""Inferring the shapes of a whole model, through its calls and loops."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product

from circle_rewrite.errors import ModelError
from circle_rewrite.ir import (
    Dim,
    DType,
    Graph,
    Inferred,
    Model,
    Node,
    Shape,
    Value,
    hint,
    is_static,
    symbol,
    unresized,
    unresized_shape,
)
from circle_rewrite.ir.dims import resizable, unrelated
from circle_rewrite.ops.declared import declare, stored_shape
from circle_rewrite.ops.inference import completed, infer_node
from circle_rewrite.ops.shapes import ShapeError, expect

_SIZED_BY_DATA = ("SEGMENT_SUM", "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", "SKIP_GRAM")
PLAIN_CALLS = ("IF", "STABLEHLO_COMPOSITE")
"""These have the effects of their subgraphs and no others. A WHILE might also never end."""
CALLS = ("WHILE", *PLAIN_CALLS)


def infer_model(model: Model, *, strict: bool = False, specialize: bool = False) -> None:
    """Infer every shape afresh from the shapes of the inputs of each graph.

    A node that does not fit its operands is pinned and keeps its stored shapes, since another
    runtime may take it. With `strict` it raises ModelError instead. With `specialize` a called
    subgraph starts from what its callers pass, and not from the shapes that it declares.
    """
    inputs = (value for graph in model.entry_graphs() for value in graph.inputs)
    may_resize = any(v.shape and v.shape != unresized_shape(v.shape) for v in inputs)
    _Inference(strict, specialize, may_resize).infer_all(model)
    writes = (node for node in model.nodes() if node.kind == "ASSIGN_VARIABLE")
    if may_resize and any(map(_has_unknown_sizes, writes)):
        _Inference(strict, specialize, may_resize, resizes_variables=True).infer_all(model)


def fix_sizes(model: Model, runs: Callable[[Node], bool]) -> None:
    """Give the inputs the sizes that the file stores, and infer the rest.

    A result without a shape rule gets its stored size only if the target `runs` the node, since
    the target has no other. Elsewhere, as in a tokenizer, the size may depend on the data.
    """
    called = model.callers()
    given = [value for graph in model.graphs if graph not in called for value in graph.inputs]
    for node in model.nodes():
        given += [value for value in node.operands if value.is_variable]
        if (node.op.is_opaque or node.kind in ("READ_VARIABLE", "VAR_HANDLE")) and runs(node):
            given += node.outputs
    for value in given:
        if not is_static(value.shape):
            sizes = (value.declared or declare(value)).sizes or ()
            value.shape = tuple(1 if size < 0 else size for size in sizes)
        value.declared = declare(value)
    infer_model(model, specialize=True)


def handovers(call: Node) -> Iterator[tuple[Value, Value]]:
    """Each tensor that a loop, a branch or a composite hands on, with the one that gets it."""
    if call.kind == "WHILE":
        givers = call.values, call.body_subgraph.outputs
        sides = list(product(givers, [call.outputs, *(each.inputs for each in call.subgraphs)]))
    else:
        sides = [(call.values, each.inputs) for each in call.subgraphs]
        sides += [(each.outputs, call.outputs) for each in call.subgraphs]
    for given, taken in sides:
        yield from zip(given, taken, strict=False)


@dataclass(eq=False, repr=False)
class _Inference:
    """One walk through a model."""

    strict: bool
    specialize: bool
    may_resize: bool
    """Whether inputs have resizable sizes, of which the file's stored shapes know nothing."""
    resizes_variables: bool = False
    has_read_sizes: bool = False
    """Whether numbers computed from such sizes may be about, and may set any later shape."""
    visited: set[Graph] = field(default_factory=set)

    def infer_all(self, model: Model) -> None:
        called, entry_points = model.callers(), set(model.entry_graphs())
        for graph in model.graphs:
            if graph in entry_points or graph not in called:
                self.infer(graph)
        for graph in model.graphs:
            if graph not in self.visited:
                self.infer(graph)

    def infer(self, graph: Graph) -> None:
        self.visited.add(graph)
        for node in graph:
            is_resized = self.may_resize and self._follows_resizing(node)
            for value in node.outputs:
                value.elements = None
                if is_resized:
                    stored = None if node.op.pure else stored_shape(value)
                    value.shape = stored and tuple(map(unrelated, stored))
                    continue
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

    def _follows_resizing(self, node: Node) -> bool:
        if node.kind in ("READ_VARIABLE", "VAR_HANDLE"):
            return self.resizes_variables and node.kind == "READ_VARIABLE"
        is_open = _has_unknown_sizes(node)
        self.has_read_sizes |= is_open and node.kind == "SHAPE"
        return is_open or self.has_read_sizes

    def _infer_node(self, node: Node) -> None:
        infer_node(node)
        if node.kind not in CALLS or node.op.is_opaque:
            return
        needed = 1 if node.kind == "STABLEHLO_COMPOSITE" else 2
        expect(len(node.subgraphs) == needed, "a subgraph is missing")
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
            value.shape = completed(value, shape and _static_part(shape))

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
            # Sizes that are equal in this call, or in a loop's first round, need not stay so.
            shapes = [shape and tuple(map(_unrelated, shape)) for shape in arguments]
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


def _has_unknown_sizes(node: Node) -> bool:
    return not all(is_static(v.shape) or v.dtype is DType.RESOURCE for v in node.operands)


def _unrelated(dim: Dim) -> Dim:
    return dim if isinstance(dim, int) else unrelated(dim)


def _static_part(shape: Shape) -> Inferred:
    return tuple(_unrelated(dim) if isinstance(unresized(dim), int) else None for dim in shape)


def _meet_all(first: Sequence[Shape | None], second: Sequence[Shape | None]) -> list[Shape | None]:
    expect(len(first) == len(second), "subgraphs disagree on the number of results")
    return list(map(_meet, first, second))


def _meet(a: Shape | None, b: Shape | None) -> Shape | None:
    """A shape that covers both. It is `a` itself if that already does."""
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(map(_meet_sizes, a, b))


def _meet_sizes(a: Dim, b: Dim) -> Dim:
    size = unresized(a)
    if a == b or not isinstance(size, int):
        return a
    if size != unresized(b):
        return symbol(size)
    return resizable(a) if isinstance(a, int) else a


def pass_arguments(model: Model, graph: Graph) -> None:
    """Start each subgraph at its caller's new shapes. Inference can only widen them from there."""
    callers = model.callers()
    for node in graph:
        for value in node.outputs:
            value.elements = None
            value.shape = None if node.op.pure else value.shape
        with suppress(ShapeError):
            infer_node(node)
        if node.kind not in CALLS or node.pinned:
            continue
        for callee in node.subgraphs:
            if callers[callee] == 1:
                for parameter, argument in zip(callee.inputs, node.values, strict=True):
                    pass_shape(argument, parameter)
                pass_arguments(model, callee)
            if len(callee.outputs) == len(node.outputs):
                for result, returned in zip(node.outputs, callee.outputs, strict=True):
                    result.shape = returned.shape


def pass_shape(argument: Value, parameter: Value) -> None:
    if (shape := argument.shape) is not None:
        parameter.shape = tuple(dim if isinstance(dim, int) else symbol(hint(dim)) for dim in shape)
