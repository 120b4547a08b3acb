"""WHILE and IF for a target without control flow, where constants decide what they do."""

from collections.abc import Sequence

from circle_rewrite.analysis.memory.sizes import elements
from circle_rewrite.ir import Array, Graph, Node, Value
from circle_rewrite.ops import constant, evaluate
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
_COUNTER_ELEMENTS = 64

Known = list[Array | None]


@unroll_loops.model_step
def unroll_control_flow(session: Session) -> None:
    """while(cond, body) → body(body(...)) with shared weights, and if(true, a, b) → a"""
    inline_calls(session, ["WHILE", "IF"], _unroll)


def _unroll(edit: Transaction, call: Node) -> None:
    if call.kind == "IF":
        is_taken = _truth(constant(call.condition))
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
    condition, body = loop.cond_subgraph, loop.body_subgraph
    require(not any(node.has_effects for node in condition), "its condition has effects")
    known = list(map(_counter, loop.values))
    for steps in range(MOST_OPERATORS // max(len(body), 1) + 1):
        if not _truth(_evaluated(condition, known)[0]):
            return steps
        known = _evaluated(body, known)
    return refuse(f"it would take more than {MOST_OPERATORS:,} operators")


def _truth(condition: Array | None) -> bool:
    if condition is None or condition.size != 1:
        refuse("its condition is only known at run time")
    return bool(condition.item())


def _counter(value: Value) -> Array | None:
    is_small = elements(value) <= _COUNTER_ELEMENTS and not value.quantization
    return _numbers(value) if is_small else None


def _numbers(value: Value) -> Array | None:
    if value.elements is not None and all(isinstance(n, int) for n in value.elements.flat):
        return value.elements.astype(value.dtype.numpy)
    return constant(value)


def _evaluated(graph: Graph, arguments: Sequence[Array | None]) -> Known:
    """Those of its results that follow from the known arguments. Floats are left to the kernels."""
    known = dict(zip(graph.inputs, arguments, strict=True))

    def numbers(value: Value) -> Array | None:
        return known[value] if known.get(value) is not None else _counter(value)

    for node in graph:
        operands = [numbers(value) if value else None for value in node.inputs]
        is_known = sum(each is not None for each in operands) == len(node.operands)
        if is_known and node.op.pure and not any(v.dtype.is_float for v in node.outputs):
            known.update(zip(node.outputs, evaluate(node, operands) or (), strict=False))
    return list(map(numbers, graph.outputs))
