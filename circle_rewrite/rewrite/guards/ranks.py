"""Ranks that XNNPACK loses.

It runs a chain of 8-bit operators with single numbers as one function of the tensor, so the rank
of those numbers is lost. A RESHAPE further on hides that, and looks needless to the rules.
"""

from circle_rewrite.ir import Node
from circle_rewrite.ops import Emitter, ShapeError
from circle_rewrite.rewrite.rewriter import Rewriter, Session
from circle_rewrite.rewrite.rules import Pass, Phase
from circle_rewrite.rewrite.safety import takes_rank_from_number

_GUARD = Pass("guard_ranks", "No rank comes from a single number alone.", Phase.FINISH)


def raise_operand_ranks(session: Session) -> None:
    """In each edited graph, give the computed operand the full rank. No rule may undo that."""
    session.step = _GUARD, raise_operand_ranks.__name__
    for number, graph in enumerate(session.model.graphs):
        rewriter = Rewriter(session, graph, number)
        for node in filter(_loses_rank, graph) if graph.revision else ():
            position, b = int(node.x.is_constant), Emitter()
            try:
                raised = b.reshape(node.operands[position], node.output.shape or ())
            except ShapeError:
                continue  # It has several dynamic sizes.
            rewriter.add(b.nodes, node, node.origin)
            graph.set_input(node, position, raised)
            rewriter.record(node.name, (), b.nodes, node.origin)


def _loses_rank(node: Node) -> bool:
    return takes_rank_from_number(node) and (
        node.activation or any(user.op.elementwise for user, _ in node.output.uses)
    )
