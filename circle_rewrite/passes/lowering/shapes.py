"""Static shapes, for runtimes that allocate everything before the first call."""

from collections.abc import Callable

from circle_rewrite.ir import Model, Node, Value, is_static
from circle_rewrite.ops import declare, infer_model
from circle_rewrite.rewrite import (
    SAME_SCALE,
    Builder,
    Pass,
    Phase,
    Session,
    Var,
    known_shape,
    require,
)
from circle_rewrite.rewrite.operators import Concatenation, Reshape, Slice

fix_dynamic_shapes = Pass(
    "fix_dynamic_shapes",
    "Dynamic dimensions get the sizes that the file stores, so that the shape arithmetic folds.",
    Phase.RESOLVE,
    default=False,
    changes_interface=True,
    includes=("fold_shape",),
)


def fix_sizes(model: Model, runs: Callable[[Node], bool]) -> None:
    """Take the file's word for the inputs, and infer the rest.

    A result without a shape rule gets its stored size only if the target `runs` the node, since
    the target has no other. Elsewhere, as in a tokenizer, the size may depend on the data.
    """
    called = {callee for node in model.nodes() for callee in node.subgraphs}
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


@fix_dynamic_shapes.model_step
def use_stored_sizes(session: Session) -> None:
    """Each -1 of an input becomes its stored size, and every shape is inferred from that."""
    model, objection = session.model, session.objection
    values = [value for graph in model.graphs for value in graph.values()]
    if not any(_is_stale(value) or not is_static(value.shape) for value in values):
        return
    dynamic = [value for value in values if value.shape and not is_static(value.shape)]
    stale = list(filter(_is_stale, values))
    pinned = {node for node in model.nodes() if node.pinned}
    inputs = [value for graph in model.entry_graphs() for value in graph.inputs]
    dynamic_inputs = [value for value in inputs if not is_static(value.shape or ())]

    fix_sizes(model, lambda node: objection is not None and not objection(node))
    for node in model.nodes():
        if node.pinned and node not in pinned:
            session.note(f"{node} does not fit the stored sizes: give others with --input-shape")
    changed = [v for v in (*dynamic, *stale, *filter(_is_stale, values)) if is_static(v.shape)]
    if not changed:
        return
    for value in changed:
        value.declared = declare(value)
    for graph in model.graphs:
        graph.touch()
    for value in dynamic_inputs:
        session.note(f"input {value.name!r} now has the fixed shape {list(value.shape or ())}")
    session.record(changed[0].name)


def _is_stale(value: Value) -> bool:
    """Whether the file would state another shape than the static one that is known."""
    is_inner = value.producer and value.producer.graph and value.producer.graph.revision
    if not (value.declared and is_static(value.shape)) or (is_inner and not value.is_output):
        return False
    return (value.declared.sizes or ()) != value.shape or -1 in (value.declared.signature or ())


items, item, index = Var("items"), Var("item"), Var("index")
_this, _next = Reshape(index, ...).kept(), Reshape((index + 1).kept(), ...).kept()
_before = Slice(items, 0, _this | Concatenation(_this, -1).kept())
_after = Slice(items, _next | Concatenation(_next, 0).kept(), -1)


@fix_dynamic_shapes.rule(Concatenation(_before, item, _after), quantized=SAME_SCALE)
def update_list_in_place(b: Builder, items: Value, item: Value, index: Value) -> Value:
    """concat(items[:i], item, items[i + 1:]) → DYNAMIC_UPDATE_SLICE(items, item, [i, 0, ...])

    This is how the converter writes a TensorList in a loop. Both slices change size on each turn.
    `fuse_list_update` needs a constant bound for i, which a loop over a dynamic length lacks.
    """
    shape = known_shape(items)
    require(index.shape in ((), (1,)), "the index is not one number")
    require(known_shape(item) == (1, *shape[1:]), "the item is not one row of the list")
    begin = b.Reshape(index, [1])
    if shape[1:]:
        begin = b.Concatenation(begin, [0] * len(shape[1:]))
    updated: Value = b.DynamicUpdateSlice(items, item, begin)
    # Inference sees i + 1 + (n - i - 1) as a new size.
    updated.shape = b.result.shape
    return updated
