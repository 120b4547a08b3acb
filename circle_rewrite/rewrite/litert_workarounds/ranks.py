"""Ranks that XNNPACK loses.

It runs a chain of 8-bit operators with single numbers as one function of the tensor, so the rank
of those numbers is lost. A RESHAPE further on hides that, and looks needless to the rules.
"""

from circle_rewrite.ir import Node, Shape, Value, marked
from circle_rewrite.ops import Emitter
from circle_rewrite.rewrite.rewriter import Session
from circle_rewrite.rewrite.rules import Pass, Phase
from circle_rewrite.rewrite.safety import takes_rank_from_number

_GUARD = Pass("guard_ranks", "No rank comes from a single number alone.", Phase.FINISH)


def raise_operand_ranks(session: Session) -> None:
    """In each edited graph, give the computed operand the full rank. No rule may undo that."""
    session.step = _GUARD, raise_operand_ranks.__name__
    for rewriter in session.rewriters(all_graphs=True):
        for node in filter(_loses_rank, rewriter.graph) if rewriter.graph.revision else ():
            position, b = int(node.x.is_constant), Emitter()
            with rewriter.transaction(node, forced=True) as edit:
                raised = _at_rank_of(b, node.operands[position], node.output.shape or ())
                edit.insert(b.nodes, node)
                edit.set_operand(node, position, raised)


def _at_rank_of(b: Emitter, x: Value, shape: Shape) -> Value:
    if marked(shape).count(-1) <= 1:
        return b.reshape(x, shape)
    while x.rank != len(shape):
        x = b.ExpandDims(x, 0)
    return x


def _loses_rank(node: Node) -> bool:
    return takes_rank_from_number(node) and (
        bool(node.activation) or any(user.op.elementwise for user, _ in node.output.uses)
    )
