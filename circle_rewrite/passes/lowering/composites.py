"""Composite operators become the subgraphs that define them."""

from circle_rewrite.ir import Node
from circle_rewrite.passes.lowering.inlining import Inliner, inline_calls
from circle_rewrite.rewrite import Pass, Session
from circle_rewrite.rewrite.transaction import Transaction

inline_composites = Pass(
    "inline_composites",
    "A STABLEHLO_COMPOSITE that the target lacks becomes the operators of its decomposition.",
    grows_file=True,
    needs_target=True,
)


@inline_composites.model_step
def inline_decompositions(session: Session) -> None:
    """COMPOSITE(x, ...) → its decomposition of x, ..., which then leaves the file"""
    inline_calls(session, ["STABLEHLO_COMPOSITE"], _inline)


def _inline(edit: Transaction, call: Node) -> None:
    inliner = Inliner(edit, call, call.decomposition_subgraph)
    inliner.finish(inliner.copy(call.values))
