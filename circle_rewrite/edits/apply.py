"""The order of the edits."""

from circle_rewrite.edits.channels import to_channels_last
from circle_rewrite.edits.cutting import cut, keep_signature
from circle_rewrite.edits.io_type import set_io_type
from circle_rewrite.edits.naming import rename, strip
from circle_rewrite.edits.ports import Applied, entry_graphs, refuse_sealed
from circle_rewrite.edits.request import Edits
from circle_rewrite.edits.sizes import resize
from circle_rewrite.errors import RewriteError
from circle_rewrite.ir import DType, Model, problems

_INTERFACE_METADATA = "TFLITE_METADATA"


def apply_edits(model: Model, edits: Edits) -> Applied:
    """Edit a model in place. After a UsageError or ModelError it may be half edited."""
    applied = Applied()
    if edits.changes_interface or edits.strip:
        refuse_sealed(model)
    if not edits.changes_interface:
        return applied
    before = _interface(model)
    if edits.signature is not None:
        keep_signature(model, edits.signature)
    if edits.cuts:
        cut(model, edits, applied.notes)
    if edits.input_shapes or edits.batch:
        resize(model, edits, applied)
    applied.fed = {graph: graph.inputs for graph in entry_graphs(model)}
    if edits.io_type:
        set_io_type(model, DType[edits.io_type.upper()], applied)
    if edits.channels_last:
        to_channels_last(model, applied)
    if model.find_metadata(_INTERFACE_METADATA) and _interface(model) != before:
        applied.notes.append(f"{_INTERFACE_METADATA} still describes the former inputs and outputs")
    if edits.rename:
        rename(model, edits.rename)
    if problem := next(problems(model), None):
        raise RewriteError(f"editing broke the graph: {problem}")
    return applied


def finish_edits(model: Model, edits: Edits) -> None:
    """The part that comes after the passes, because they make names of their own."""
    if edits.strip:
        strip(model)


def _interface(model: Model) -> list[object]:
    return [
        [(v, [d if isinstance(d, int) else -1 for d in v.shape or ()]) for v in side]
        for side in (model.main.inputs, model.main.outputs)
    ]
