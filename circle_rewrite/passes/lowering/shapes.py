"""Static shapes, for runtimes that allocate everything before the first call."""

from circle_rewrite.errors import ModelError
from circle_rewrite.ir import Model, Value, is_static
from circle_rewrite.ops import declare, infer_model
from circle_rewrite.ops.propagation import fix_sizes
from circle_rewrite.rewrite import SAME_SCALE, Builder, Pass, Session, Var, known_shape, require
from circle_rewrite.rewrite.operators import Concatenation, Reshape, Slice

fix_dynamic_shapes = Pass(
    "fix_dynamic_shapes",
    "Dynamic dimensions get the sizes that the file stores, so that the shape arithmetic folds.",
    changes_interface=True,
    includes=("fold_shape",),
)


dynamic_batch_to_single_batch = Pass(
    "dynamic_batch_to_single_batch",
    "The first dimension of each input becomes 1 if it is dynamic.",
    changes_interface=True,
)


@fix_dynamic_shapes.model_step
def use_stored_sizes(session: Session) -> None:
    """Each -1 of an input becomes its stored size, and every shape is inferred from that."""
    model = session.model
    if not any(_is_stale(value) or not is_static(value.shape) for value in model.values()):
        return
    trial = model.clone()
    values = trial.values()
    suspects = [v for v in values if _is_stale(v) or not is_static(v.shape)]
    inputs = [value for graph in trial.entry_graphs() for value in graph.inputs]
    dynamic_inputs = [value for value in inputs if not is_static(value.shape or ())]

    fix_sizes(trial, lambda node: bool(session.target) and not session.unsupported_reason(node))
    for node, twin in zip(model.nodes(), trial.nodes(), strict=True):
        if twin.pinned and not node.pinned:
            session.note(f"{node} does not fit the stored sizes: give others with --input-shape")
    changed = [v for v in (*suspects, *filter(_is_stale, values)) if is_static(v.shape)]
    for value in changed:
        value.declared = declare(value)
    if changed:
        for value in dynamic_inputs:
            session.note(f"input {value.name!r} now has the fixed shape {list(value.shape or ())}")
        _adopt_shapes(session, trial, changed[0].name)


@dynamic_batch_to_single_batch.model_step
def fix_batch_at_one(session: Session) -> None:
    """input[-1, ...] → input[1, ...], and every shape is inferred again"""
    trial = session.model.clone()
    entries = trial.entry_graphs()
    inputs = (value for graph in entries for value in graph.inputs)
    dynamic = [value for value in inputs if value.shape and not isinstance(value.shape[0], int)]
    if not dynamic:
        return
    for value in dynamic:
        value.shape = (1, *(value.shape or ())[1:])
        session.note(f"input {value.name!r} now has the shape {list(value.shape)}")
    try:
        infer_model(trial, strict=True)
    except ModelError as error:
        raise ModelError(f"the model cannot take a batch of 1: {error}") from error
    for value in (*dynamic, *(v for graph in entries for node in graph for v in node.outputs)):
        if value.shape is not None:
            value.declared = declare(value)
    _adopt_shapes(session, trial, dynamic[0].name)


def _adopt_shapes(session: Session, trial: Model, subject: str) -> None:
    """Give the model the shapes that inference found on a clone of it."""
    with session.transaction(subject) as edit:
        for value, twin in zip(session.model.values(), trial.values(), strict=True):
            edit.update(value, shape=twin.shape, declared=twin.declared, elements=twin.elements)
        for node, copy in zip(session.model.nodes(), trial.nodes(), strict=True):
            if copy.pinned and not node.pinned:
                edit.update(node, pinned=True)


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
    updated = b.DynamicUpdateSlice(items, item, begin)
    # Inference sees i + 1 + (n - i - 1) as a new size.
    updated.shape = b.result.shape
    return updated
