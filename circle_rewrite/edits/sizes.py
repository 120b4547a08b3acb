"""Giving inputs other sizes, and inferring every shape again."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from circle_rewrite.edits.batch import LSTM, spread_batch
from circle_rewrite.edits.image_size import ImageSize
from circle_rewrite.edits.naming import Names
from circle_rewrite.edits.ports import Applied
from circle_rewrite.edits.request import Edits
from circle_rewrite.errors import ModelError, UsageError
from circle_rewrite.ir import Graph, Model, Node, Shape, Value, hint, is_static, symbol
from circle_rewrite.ir.rollback import restored_on_error
from circle_rewrite.ir.walks import reachable
from circle_rewrite.ops import declare, infer_model, infer_node
from circle_rewrite.ops.propagation import CALLS, pass_arguments
from circle_rewrite.rewrite import Rewriter, Session


def resize(model: Model, edits: Edits, applied: Applied) -> None:
    names = Names(model, inputs_only=True)
    shapes = {
        value: _requested(value, sizes)
        for name, sizes in edits.input_shapes.items()
        for value in names.find(name).values()
    }
    batch = edits.batch and int(edits.batch)
    batched = {graph: _batched(graph, shapes, batch) for graph in model.entry_graphs()}
    if batch and not any(batched.values()):
        cause = "the input shapes give another first size" if shapes else "no input has a size"
        raise UsageError(f"the batch cannot be {batch}: {cause}")
    for graph, inputs in batched.items():
        wanted = {
            v: shapes.get(v, v.shape or ()) for v in graph.inputs if v in shapes or v in inputs
        }
        if batch and inputs:
            _set_batch(model, graph, wanted, inputs, batch, applied)
            applied.notes += [
                f"input {value.name!r} is not taken to have a batch, and stays {list(value.shape)}"
                for value in graph.inputs
                if value.shape and value not in wanted and value.shape[0] != batch
            ]
        elif wanted:
            set_shapes(model, graph, wanted)


def _requested(value: Value, sizes: Sequence[int]) -> Shape:
    if value.shape is not None and len(sizes) != value.rank:
        raise UsageError(f"the input {value.name!r} has {value.rank} dimensions, not {len(sizes)}")
    former = value.shape or (1,) * len(sizes)
    return tuple(symbol(hint(d)) if n == -1 else int(n) for n, d in zip(sizes, former, strict=True))


def _batched(graph: Graph, shapes: Mapping[Value, Shape], batch: int | None) -> dict[Value, int]:
    """The inputs whose first size is dynamic, or else is the leading input's, and that size."""
    ruled_out = {v for v, shape in shapes.items() if _contradicts(shape[:1], (batch or 0,))}
    first = {v: v.shape[0] for v in graph.inputs if batch and v.shape and v not in ruled_out}
    if dynamic := {v: max(hint(size), 1) for v, size in first.items() if not isinstance(size, int)}:
        return dynamic
    leading = next((v for v in first if v.rank != 1), next(iter(first), None))
    return {v: hint(size) for v, size in first.items() if leading and size == first[leading]}


def _set_batch(
    model: Model,
    graph: Graph,
    shapes: Mapping[Value, Shape],
    stored: Mapping[Value, int],
    batch: int,
    applied: Applied,
) -> None:
    def with_batch(size: int) -> dict[Value, Shape]:
        return {v: (size, *shape[1:]) if v in stored else shape for v, shape in shapes.items()}

    former = next(iter(stored.values()))
    if former == batch:
        return set_shapes(model, graph, with_batch(batch))
    if any(value.shape and value.shape[0] != former for value in stored):
        # A model that calls its batch dynamic may still have the stored one in its constants.
        with suppress(ModelError):
            return set_shapes(model, graph, with_batch(batch))
    set_shapes(model, graph, with_batch(former))
    applied.batch_axes |= spread_batch(model, graph, list(stored), former, batch)
    applied.former_batch[graph] = former
    return set_shapes(model, graph, with_batch(batch))


def set_shapes(model: Model, graph: Graph, shapes: Mapping[Value, Shape]) -> None:
    """If an operator cannot take the sizes, raise ModelError and leave all as it was."""
    affected = reachable([graph])
    graphs = [each for each in model.graphs if each in affected]
    nodes = [node for each in graphs for node in each]
    before = {v: v.shape for each in graphs for v in each.values() if not v.is_constant}
    is_inferred = [
        value
        for value in before
        if (value.producer and _follows_operands(value.producer))
        or (value.is_input and value not in graph.inputs)
    ]
    try:
        with restored_on_error(model):
            # What the file says of dynamic shapes stays true as long as only those become fixed.
            if any(_contradicts(value.shape, shape) for value, shape in shapes.items()):
                for value in is_inferred:
                    value.declared = None
            for value, shape in shapes.items():
                value.shape = shape
                value.declared = declare(value)
            is_other_image = any(
                is_static(s[1:]) and _contradicts((before[v] or s)[1:], s[1:])
                for v, s in shapes.items()
            )
            image = ImageSize(Rewriter(Session(model), graph, 0), before)
            pass_arguments(model, graph, image.infer if is_other_image else infer_node)
            infer_model(model, strict=True)
            for node in nodes:
                _check(node, before)
    except ModelError as error:
        wanted = ", ".join(f"{value.name!r} as {list(shape)}" for value, shape in shapes.items())
        raise ModelError(f"the model cannot take {wanted}: {error}") from error
    for value in is_inferred:
        if value.shape is not None:
            value.declared = None
    for each in graphs:
        each.touch()


def _follows_operands(node: Node) -> bool:
    return node.op.pure or node.kind in (*CALLS, LSTM)


def _contradicts(old: Shape | None, new: Shape | None) -> bool:
    if old is None or new is None:
        return old is not None
    return len(old) != len(new) or any(
        isinstance(a, int) and a != b for a, b in zip(old, new, strict=True)
    )


def _check(node: Node, before: Mapping[Value, Shape | None]) -> None:
    """What the shape rules do not object to."""
    for value in node.outputs:
        if 0 in (value.shape or ()) and 0 not in (before[value] or ()):
            raise ModelError(f"{node}: the result would be empty, {list(value.shape or ())}")
    if node.kind == LSTM:
        state = next((v.shape for v in node.operands if v.is_variable), None)
        batch = node.x.shape[node.time_major] if node.x.shape else None
        if state and isinstance(batch, int) and len(state) == 2 and batch != state[0]:
            raise ModelError(f"{node}: its state is for a batch of {state[0]}")
        if _contradicts((before.get(node.x) or ())[-1:], (node.x.shape or ())[-1:]):
            raise ModelError(f"{node}: its weights are for another number of features")
    elif node.pinned or not _follows_operands(node):
        for value in node.operands:
            if value in before and _contradicts(before[value], value.shape):
                raise ModelError(f"{node}: it is not known to take another size of {value.name!r}")
