"""Where a change in the last bit of a float would not stay that small."""

from collections import deque
from itertools import islice

from circle_rewrite.ir import Node, Value
from circle_rewrite.rewrite import refuse

_STEP_FUNCTIONS = frozenset({
    "CEIL", "EQUAL", "FAKE_QUANT", "FLOOR", "FLOOR_DIV", "FLOOR_MOD", "GREATER", "GREATER_EQUAL",
    "LESS", "LESS_EQUAL", "NOT_EQUAL", "QUANTIZE", "ROUND", "SIGN",
})  # fmt: skip
_MOST_NODES_TO_SEARCH = 24


def require_no_step_follows(value: Value) -> None:
    """floor(x / 49) is 1 at x = 49 and floor(x * (1 / 49)) is 0, and such inputs are common."""
    pending, budget = deque([value]), _MOST_NODES_TO_SEARCH
    while pending and budget:
        for user, _ in islice(pending.popleft().uses, budget):
            budget -= 1
            if _is_step(user):
                refuse(f"{user} would turn a change in the last bit into a whole step")
            if user.op.elementwise or user.op.moves_data:
                pending.extend(user.outputs)


def _is_step(node: Node) -> bool:
    return node.kind in _STEP_FUNCTIONS or (node.kind == "CAST" and not node.output.dtype.is_float)
