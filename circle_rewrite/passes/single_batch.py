"""A dynamic batch becomes a batch of one."""

from circle_rewrite.errors import ModelError
from circle_rewrite.ir import Shape, Value
from circle_rewrite.ops import declare, infer_model
from circle_rewrite.rewrite import Pass, Phase, Session

dynamic_batch_to_single_batch = Pass(
    "dynamic_batch_to_single_batch",
    "The first dimension of each input becomes 1 if it is dynamic.",
    Phase.RESOLVE,
    default=False,
    changes_interface=True,
)


@dynamic_batch_to_single_batch.model_step
def fix_batch_at_one(session: Session) -> None:
    """input[-1, ...] → input[1, ...], and every shape is inferred again"""
    model = session.model
    entries = model.entry_graphs()
    shapes: dict[Value, Shape] = {
        value: (1, *value.shape[1:])
        for graph in entries
        for value in graph.inputs
        if value.shape and not isinstance(value.shape[0], int)
    }
    if not shapes:
        return
    for value, shape in shapes.items():
        value.shape = shape
        value.declared = declare(value)
        session.note(f"input {value.name!r} now has the shape {list(shape)}")
    try:
        infer_model(model, strict=True)
    except ModelError as error:
        raise ModelError(f"the model cannot take a batch of 1: {error}") from error
    for graph in entries:
        graph.touch()
        for value in (value for node in graph for value in node.outputs):
            if value.shape is not None:
                value.declared = declare(value)
    session.record(next(iter(shapes)).name)
