"""What several clean-up rules share."""

import math
from collections.abc import Callable, Sequence

from circle_rewrite.ir import DType, Node, Origin, Shape, Value, is_static
from circle_rewrite.ops import NotInferable, ShapeError
from circle_rewrite.rewrite import Builder, Rewriter, known_shape, require, safety
from circle_rewrite.rewrite.match import Match
from circle_rewrite.rewrite.operators import (
    ExpandDims,
    Mean,
    ReduceAll,
    ReduceAny,
    ReduceMax,
    ReduceMin,
    ReduceProd,
    Reshape,
    Squeeze,
    Sum,
)
from circle_rewrite.rewrite.refusal import Refusal
from circle_rewrite.rewrite.trace import Sketch

AnyReshape = Reshape | Squeeze | ExpandDims
AnyReduction = Mean | Sum | ReduceMax | ReduceMin | ReduceProd | ReduceAny | ReduceAll

DELEGATED_TYPES = (DType.FLOAT32, DType.INT8, DType.UINT8)
"""What XNNPACK computes. An operator that it lacks cuts its part of the graph in two."""
_TINY_ELEMENTS = 256


def is_tiny(value: Value) -> bool:
    """Whether calling a kernel costs about as much as going through these elements."""
    return is_static(value.shape) and math.prod(value.shape) <= _TINY_ELEMENTS


def sole_user(value: Value) -> Node | None:
    """The one node that needs this value, if it may be rewritten."""
    if len(value.uses) != 1 or value.is_output:
        return None
    ((user, _),) = value.uses
    return None if user.has_effects else user


def reshaped(b: Builder, x: Value, shape: Shape | None = None) -> Value:
    """`x` in a shape that holds as many elements, by default that of the value being replaced."""
    shape = known_shape(b.result) if shape is None else shape
    if x.shape == shape:
        return x
    result = b.reshape(x, shape)
    result.shape = shape  # The counts are equal, so the -1 stands for this size.
    return result


def replace_together(
    rewriter: Rewriter, before: Node, nodes: Sequence[Node], build: Callable[[Builder], list[Value]]
) -> None:
    """Replace several nodes by new ones in front of `before`, with a new result for each.

    The caller answers for the size of new constants.
    """
    graph, session = rewriter.graph, rewriter.session
    b = Builder(before, Match({}, tuple(nodes)), session.objection)
    try:
        pairs = list(zip(nodes, build(b), strict=True))
        require(len({new for _, new in pairs}) == len(pairs), "two of them are the same")
        for node, new in pairs:
            safety.check_result(node.output, new)
        safety.check_kernels(b.nodes, [before, *nodes], session.objection)
    except (Refusal, ShapeError, NotInferable) as refusal:
        session.refused(before, str(refusal) or "a shape or an operand is not known")
        return
    name, sketches = nodes[0].name, Sketch.of(nodes)
    origin = Origin(before.origin, *(node.origin for node in nodes))
    rewriter.add(b.nodes, before, origin)
    producers = [value.producer for node in nodes for value in node.operands]
    for node, new in pairs:
        graph.remove(node)
        graph.redefine(node.output, new)
    graph.remove_dead(producers)
    rewriter.record(name, sketches, b.nodes, origin)
