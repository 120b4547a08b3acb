"""Passes that turn what a target lacks into what it has. A target's data file names them."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from circle_rewrite.ir import Node, Quantization, Value
from circle_rewrite.passes.shared.patterns import operators_where
from circle_rewrite.rewrite import Builder, Operator, Pass, Pattern, require
from circle_rewrite.rewrite.rules import NEVER, Function, Quantized

ANY_PURE = operators_where(lambda each: each.pure)
_MOST_MOVES = 8

decompose_operators = Pass(
    "decompose_operators",
    "An operator that the target lacks becomes simpler ones that it has.",
    grows_file=True,
)


def require_unsupported(b: Builder) -> None:
    """Lowering never pays for itself, so a node that the target runs is left alone.

    A root in no graph is one that another rule would make, and that a check has refused.
    """
    require(not b.root.graph or b.unsupported_reason(b.root), "there is no target that lacks it")


def require_supported(b: Builder, otherwise: str) -> None:
    """The target has to run the node that was built last."""
    require(not b.unsupported_reason(b.nodes[-1]), otherwise)


def lowering(
    root: Pattern | Operator, *, into: Pass = decompose_operators, quantized: Quantized = NEVER
) -> Callable[[Function], Function]:
    """Add a rule that applies only where the target cannot run the root.

    A bare operator stands for any such node, which the rule gets as `node`.
    """
    pattern = root.any("node") if isinstance(root, Operator) else root

    def add(function: Function) -> Function:
        @wraps(function)
        def if_lacking(b: Builder, **labels: Any) -> Any:
            require_unsupported(b)
            return function(b, **labels)

        into.needs_target = True
        into.rule(pattern, quantized=quantized)(if_lacking)
        return function

    return add


def relabelled(b: Builder, x: Value, quantization: Quantization | None) -> Value:
    """The same stored integers under another quantization."""
    if x.quantization != quantization:
        x = b.identity(x)
        x.quantization = quantization
    return x


def makers(value: Value) -> list[Node]:
    """The operators that moved these numbers, last first, and then the one that computed them."""
    found: list[Node] = []
    while (node := value.producer) and not node.pinned and len(found) < _MOST_MOVES:
        found.append(node)
        if not (node.op.moves_data and len(node.data) == len(node.outputs) == 1):
            break
        (value,) = node.data
    return found


def moved_alike(b: Builder, x: Value, moves: list[Node]) -> Value:
    """Another tensor through the moves that `makers` found."""
    for move in reversed(moves):
        x = b.like(move, *(x if value in move.data else value for value in move.inputs))
    return x
