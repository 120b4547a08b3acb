"""Passes that turn what a target lacks into what it has. A target's data file names them."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from circle_rewrite.ir import Node, Quantization, Value
from circle_rewrite.ops import DESCRIBED
from circle_rewrite.rewrite import Builder, Operator, Pass, Pattern, Phase, Session, require
from circle_rewrite.rewrite.rules import NEVER, Function, Quantized

ANY_PURE = Operator(frozenset(op for op in DESCRIBED.values() if op.pure))
MOST_CONCATENATED = 10
"""The operands that TFLite Micro's CONCATENATION takes."""

decompose_operators = Pass(
    "decompose_operators",
    "An operator that the target lacks becomes simpler ones that it has.",
    Phase.LOWER,
    default=False,
    grows_file=True,
)


def require_objection(b: Builder) -> None:
    """Lowering never pays for itself, so a node that the target runs is left alone."""
    require(b.objection(b.root), "there is no target that lacks it")


def target_lacks(session: Session, node: Node) -> bool:
    return bool(session.objection and session.objection(node))


def lowering(
    pattern: Pattern, *, into: Pass = decompose_operators, quantized: Quantized = NEVER
) -> Callable[[Function], Function]:
    """Add a rule that applies only where the target objects to the root."""

    def add(function: Function) -> Function:
        @wraps(function)
        def if_lacking(b: Builder, **labels: Any) -> Any:
            require_objection(b)
            return function(b, **labels)

        into.rule(pattern, quantized=quantized)(if_lacking)
        return function

    return add


def with_data(node: Node, convert: Callable[[Value], Value]) -> list[Value | None]:
    """The node's operands, with all but its axes, sizes and indices converted."""
    indices = node.op.index_positions
    return [convert(v) if v and i not in indices else v for i, v in enumerate(node.inputs)]


def relabelled(b: Builder, x: Value, quantization: Quantization | None) -> Value:
    """The same stored integers under another quantization."""
    if x.quantization != quantization:
        x = b.identity(x)
        x.quantization = quantization
    return x
