"""The order of the edits."""

from collections.abc import Mapping, Sequence

from circle_rewrite.edits.channels import to_channels_last
from circle_rewrite.edits.cutting import cut, keep_signature
from circle_rewrite.edits.io_type import set_io_type
from circle_rewrite.edits.naming import rename
from circle_rewrite.edits.ports import SIDES, Applied
from circle_rewrite.edits.request import Edits
from circle_rewrite.edits.sizes import resize
from circle_rewrite.errors import ModelError, RewriteError
from circle_rewrite.formats.task_metadata import TASK_METADATA
from circle_rewrite.ir import DType, Graph, Model, Value, marked, problems
from circle_rewrite.ir.walks import reachable
from circle_rewrite.passes.cleanup.dead_code import may_call_by_number


def apply_edits(model: Model, edits: Edits, *, nhwc_sides: Sequence[str] = SIDES) -> Applied:
    """Edit a model in place. After a UsageError or ModelError it may be half edited."""
    applied = Applied()
    if model.sealed and edits.asks_for_edits:
        raise ModelError(f"the model cannot be edited, because {model.sealed}")
    if not edits.changes_interface:
        return applied
    _signatures_to_interface(model, edits, applied.notes)
    before, graphs = _interface(model), list(model.graphs)
    uncalled = set(graphs) - reachable(model.entry_graphs())
    if edits.signature is not None:
        keep_signature(model, edits.signature)
    if edits.cuts:
        cut(model, edits, applied.notes)
    _expect_same_numbers(model, {graph: n for n, graph in enumerate(graphs) if graph in uncalled})
    if edits.input_shapes or edits.batch:
        resize(model, edits, applied)
    if edits.rename:
        rename(model, edits.rename)
    applied.fed = {graph: graph.inputs for graph in model.entry_graphs()}
    if edits.io_type:
        is_current = _interface(model) == before
        set_io_type(model, DType[edits.io_type.upper()], applied, _camera_input(model, edits))
        before = _interface(model) if is_current else before  # The metadata follows a type.
    if edits.channels_last:
        to_channels_last(model, nhwc_sides, applied)
    if model.find_metadata(TASK_METADATA) and _interface(model) != before:
        applied.notes.append(f"{TASK_METADATA} still describes the former inputs and outputs")
    if problem := next(problems(model), None):
        raise RewriteError(f"editing broke the graph: {problem}")
    return applied


def _camera_input(model: Model, edits: Edits) -> Value | None:
    """It ends up as uint8, whatever type the other ports get."""
    if not edits.camera:
        return None
    from circle_rewrite.edits.camera.image import image_input

    return image_input(model, edits.camera).port


def _signatures_to_interface(model: Model, edits: Edits, notes: list[str]) -> None:
    """An edit of the interface has no meaning for a signature that lies inside it."""
    for signature in (each for each in model.signatures if each.inner_tensors()):
        graph = signature.graph
        is_cut = graph is model.main or edits.signature is not None
        for value in signature.inner_tensors():
            value.is_output = value in graph.outputs
        for side in SIDES:
            keyed, ports = getattr(signature, side), getattr(graph, side)
            for key, value in keyed.items():
                neighbours = (value, *(n.output for n in value.users if n.op.converts))
                if value.producer and value.producer.op.converts:
                    neighbours += (value.producer.x,)
                if port := next((v for v in neighbours if v in ports), None):
                    keyed[key] = port
                elif not (is_cut and getattr(edits, side)):  # The cut replaces that whole side.
                    raise ModelError(
                        f"signature {signature.key!r} names the inner tensor {key!r}: "
                        f"choose the {side} with --{side}"
                    )
        notes.append(
            f"signature {signature.key!r} named inner tensors, and now names the interface"
        )


def _expect_same_numbers(model: Model, uncalled: Mapping[Graph, int]) -> None:
    """Subgraphs that no builtin operator calls may be there for a custom one."""
    moved = [
        uncalled[g] for number, g in enumerate(model.graphs) if uncalled.get(g, number) != number
    ]
    if moved and (caller := next(filter(may_call_by_number, model.nodes()), None)):
        raise ModelError(f"subgraph {moved[0]} would get another number, and {caller} may call it")


def _interface(model: Model) -> list[object]:
    sides = model.main.inputs, model.main.outputs
    return [[(value, marked(value.shape or ())) for value in side] for side in sides]
