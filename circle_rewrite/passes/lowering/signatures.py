"""Drops signatures that TFLite Micro never runs, if they keep it from loading the file."""

from circle_rewrite.rewrite import Pass, Session
from circle_rewrite.targets.checks.micro_files import asks_for_scratch, uncalled_graphs

drop_other_signatures = Pass(
    "drop_other_signatures",
    "Signatures other than the main graph's go, if they keep TFLite Micro from loading the file.",
    changes_interface=True,
    needs_target=True,
)


@drop_other_signatures.model_step
def drop_unloadable_graphs(session: Session) -> None:
    """Graphs that the main one never calls → nothing, if the target cannot load one of them"""
    model = session.model
    dropped = set(uncalled_graphs(model))
    nodes = (node for graph in dropped for node in graph)
    is_unloadable = any(
        asks_for_scratch(node) or session.unsupported_reason(node) for node in nodes
    )
    if not (session.target and is_unloadable):
        return
    for signature in model.signatures:
        if signature.graph in dropped:
            session.note(
                f"dropped the signature {signature.key!r}: the target runs only the main graph,"
                " which --signature chooses"
            )
    with session.transaction(model.main.name) as edit:
        edit.update(model, signatures=[s for s in model.signatures if s.graph not in dropped])
        edit.set_graphs([graph for graph in model.graphs if graph not in dropped])
