"""Replaces an element-by-element CONCATENATION, as in a channel shuffle, by a TRANSPOSE."""

from circle_rewrite.ir import Node, Value, product, quantized_alike
from circle_rewrite.ops.index_map import IndexMap, Order
from circle_rewrite.passes.layout.cost import Cost, prices_for
from circle_rewrite.passes.layout.moves import index_map_of, moved
from circle_rewrite.passes.shared.values import sole_user
from circle_rewrite.rewrite import ANY_SCALE, Builder, Pass, known_shape, require
from circle_rewrite.rewrite.conditions import producer_of
from circle_rewrite.rewrite.operators import Concatenation, Reshape

interleave_by_transpose = Pass(
    "interleave_by_transpose",
    "A join of single elements becomes a join of whole tensors and a transpose.",
)


@interleave_by_transpose.rule(Reshape(Concatenation.any("join"), ...), quantized=ANY_SCALE)
def interleaved_join(b: Builder, join: Node) -> Value:
    """reshape(concat(a[..., None], b[..., None], axis=-1)) → move(concat(a, b, axis=0))"""
    is_by_elements = product(known_shape(join.output)[join.axis :]) == len(join.inputs) > 1
    require(is_by_elements, "the join copies whole rows")
    require(index_map_of(b.root) and not join.activation, "it does more than to move elements")
    for value in join.values:
        mapping = index_map_of(value.producer)
        require(mapping and not mapping.order, f"{value.name!r} does not come from a reshape")
        require(sole_user(value), f"{value.name!r} is also used elsewhere")
        require(quantized_alike(value, b.result), "the parts are quantized differently")
    reshapes = list(map(producer_of, join.values))
    parts = [node.x for node in reshapes]
    shape, count = known_shape(parts[0]), len(parts)
    require(shape and all(part.shape == shape for part in parts), "the parts differ in shape")
    order = Order.of((count, product(shape)), (1, 0))
    mapping = IndexMap((count * shape[0], *shape[1:]), known_shape(b.result), order)
    result, prices = moved(b, b.Concatenation(*parts, axis=0), mapping), prices_for(b.session)
    old = Cost.of(prices, [b.root, join, *reshapes])
    require(Cost.of(prices, b.nodes).improves_on(old), "it would add operators or time")
    return result
