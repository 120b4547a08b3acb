"""WHILE and IF for a target without control flow, where constants decide what they do."""

from circle_rewrite.analysis.loops import trip_count, truth
from circle_rewrite.ir import Node
from circle_rewrite.ops import constant
from circle_rewrite.passes.lowering.inlining import Inliner, inline_calls
from circle_rewrite.passes.lowering.repairs import overwritten_too_early
from circle_rewrite.rewrite import Pass, Session, refuse, require
from circle_rewrite.rewrite.transaction import Transaction

unroll_loops = Pass(
    "unroll_loops",
    "A WHILE with a known number of steps, or an IF on a constant, becomes plain operators.",
    grows_file=True,
    needs_target=True,
    notes_refusals=True,
)

MOST_OPERATORS = 4096
"""For one loop, over all of its steps."""
_AT_RUN_TIME = "its condition is only known at run time"


@unroll_loops.model_step
def unroll_control_flow(session: Session) -> None:
    """while(cond, body) → body(body(...)) with shared weights, and if(true, a, b) → a"""
    inline_calls(session, ["WHILE", "IF"], _unroll)


def _unroll(edit: Transaction, call: Node) -> None:
    if call.kind == "IF":
        is_taken = truth(constant(call.condition))
        require(is_taken is not None, _AT_RUN_TIME)
        body, steps = call.then_subgraph if is_taken else call.else_subgraph, 1
    else:
        body, steps = call.body_subgraph, _trip_count(call)
        require(
            not overwritten_too_early(body),
            "it hands a variable on, which LiteRT overwrites too early, so the results would "
            "change; --enable repair_model makes it compute what the graph says",
        )
    require(not any(v.is_variable for v in body.values()), "its body has state")
    inliner, values = Inliner(edit, call, body), call.values
    for _ in range(steps):
        values = inliner.copy(values)
    inliner.finish(values)


def _trip_count(loop: Node) -> int:
    require(not any(node.has_effects for node in loop.cond_subgraph), "its condition has effects")
    most = MOST_OPERATORS // max(len(loop.body_subgraph), 1)
    if (steps := trip_count(loop, most)) is None:
        refuse(_AT_RUN_TIME)
    require(steps <= most, f"it would take more than {MOST_OPERATORS:,} operators")
    return steps
