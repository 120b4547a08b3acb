"""A .circle model that runs on Samsung's runtime still does after the default passes."""

from collections.abc import Collection

from circle_rewrite.ir import Node
from circle_rewrite.rewrite import Session
from circle_rewrite.targets.loading import load_target
from circle_rewrite.targets.target import blockers


def stay_within_onert(session: Session, named: Collection[str]) -> None:
    """Keep passes from making what onert cannot run, unless the user has named them."""
    if session.model.format != "circle":
        return
    onert = load_target("onert")
    if blockers(session.model, onert):
        return

    def objection(node: Node) -> str | None:
        running = session.step[0]
        if not running.default or running.name in named:
            return None
        if reason := onert.objection(node):
            session.note(
                f"{running.name} made no {node.kind} that onert cannot run; "
                f"--enable {running.name} lifts that limit"
            )
        return reason

    session.objection = objection
