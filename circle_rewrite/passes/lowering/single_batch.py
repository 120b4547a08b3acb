"""Fixes a dynamic batch size at 1."""

from circle_rewrite.errors import ModelError
from circle_rewrite.ops import declare, infer_model
from circle_rewrite.passes.lowering.shapes import adopt_shapes
from circle_rewrite.rewrite import Pass, Session

dynamic_batch_to_single_batch = Pass(
    "dynamic_batch_to_single_batch",
    "The first dimension of each input becomes 1 if it is dynamic.",
    changes_interface=True,
)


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
    adopt_shapes(session, trial, dynamic[0].name)
