"""Moves one TRANSPOSE or RESHAPE after the operator that reads it."""

from circle_rewrite.ir import Node, Value
from circle_rewrite.ops import stored_constant
from circle_rewrite.ops.index_map import IndexMap
from circle_rewrite.passes.layout.cost import Cost, prices_for
from circle_rewrite.passes.layout.moves import index_map_of, moved, moved_constant
from circle_rewrite.passes.layout.propagation import follow
from circle_rewrite.passes.layout.rebuild import switched
from circle_rewrite.passes.shared.patterns import Elementwise
from circle_rewrite.rewrite import (
    ANY,
    ANY_SCALE,
    Builder,
    Operator,
    Pass,
    Pattern,
    Var,
    known_shape,
    refuse,
    require,
)
from circle_rewrite.rewrite.operators import Mean, Reshape, Transpose

forward_transpose_op = Pass(
    "forward_transpose_op",
    "TRANSPOSE moves after elementwise operators, also where that saves nothing.",
    includes=("choose_layouts",),
)
forward_reshape_to_unaryop = Pass(
    "forward_reshape_to_unaryop",
    "RESHAPE moves after elementwise operators and MEAN, also where that saves nothing.",
)
fuse_transpose_with_mean = Pass(
    "fuse_transpose_with_mean", "MEAN reads the operand of a TRANSPOSE directly."
)


def _after(operator: Operator, move: Operator) -> Pattern:
    first, second, other = move.any("first"), move.any("second"), Var("other")
    options = {"options": ANY, "activation": ANY}
    return (
        operator(first, second, **options)
        | operator(first, ..., **options)
        | operator(other, first, **options)
    )


@forward_transpose_op.rule(_after(Elementwise, Transpose), quantized=ANY_SCALE)
@forward_reshape_to_unaryop.rule(_after(Elementwise | Mean, Reshape), quantized=ANY_SCALE)
def forward_move(b: Builder, first: Node) -> Value:
    """f(move(x)) → move(f(x)), where any other operand is a constant or moved alike"""
    result, back = _before(b, first)
    result = moved(b, result, back)
    prices = prices_for(b.session)
    old = Cost.of(prices, b.match.nodes)
    new = Cost.of(prices, (node for node in b.nodes if not stored_constant(node.output)))
    require(new == old or new.improves_on(old), "more elements would be moved")
    return result


@fuse_transpose_with_mean.rule(
    Mean(Transpose.any("first").kept(), ..., keep_dims=ANY), quantized=ANY_SCALE
)
def mean_of_transpose(b: Builder, first: Node) -> Value:
    """mean(transpose(x), axes) → mean(x, perm[axes]), if the other axes keep their order"""
    result, back = _before(b, first)
    require(back.is_identity, "the result would need a transpose or a reshape")
    return result


def _before(b: Builder, move: Node) -> tuple[Value, IndexMap]:
    """The root's work on what `move` reads, and the map from there to the root's result."""
    node, mapping = b.root, index_map_of(move)
    slot = node.inputs.index(move.output)
    plan = mapping and follow(node, slot, mapping.inverse, move.kind == "TRANSPOSE")
    if not plan or slot not in plan.layouts:
        refuse(f"{node.kind} cannot work in the layout of {move.x.name!r}")
    operands = list(node.inputs)
    for position, value in enumerate(node.inputs):
        if not value or not (layout := plan.layouts.get(position)):
            continue
        if value.producer in b.match.nodes and index_map_of(value.producer) == layout.inverse:
            operands[position] = value.producer.x
        else:
            require(stored_constant(value), f"{value.name!r} would have to be moved too")
            operands[position] = moved_constant(b, value, layout)
    shape = known_shape(b.result)
    layout = plan.layouts.get(len(node.inputs), IndexMap(shape, shape))
    return switched(b, node, plan, operands).output, layout.inverse
