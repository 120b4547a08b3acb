"""Replaces an element-by-element CONCATENATION, as in a channel shuffle, by a TRANSPOSE."""

from circle_rewrite.ir import Node, Value, product, same_quantization
from circle_rewrite.ops.index_map import IndexMap, Order
from circle_rewrite.passes.layout.chains import has_one_reader
from circle_rewrite.passes.layout.cost import Cost, map_cost, node_cost
from circle_rewrite.passes.layout.moves import index_map_of, moved
from circle_rewrite.rewrite import ANY_SCALE, Builder, Pass, known_shape, refuse, require
from circle_rewrite.rewrite.conditions import producer_of
from circle_rewrite.rewrite.operators import Concatenation, Reshape

interleave_by_transpose = Pass(
    "interleave_by_transpose",
    "A large join of single elements becomes a join of whole tensors and a transpose.",
)


@interleave_by_transpose.rule(Reshape(Concatenation.any("join"), ...), quantized=ANY_SCALE)
def interleaved_join(b: Builder, join: Node) -> Value:
    """reshape(concat(a[..., None], b[..., None], axis=-1)) → move(concat(a, b, axis=0))"""
    require(node_cost(join).transposed, "the join is small, or copies whole rows")
    require(index_map_of(b.root) and not join.activation, "it does more than to move elements")
    for value in join.values:
        mapping = index_map_of(value.producer)
        require(mapping and not mapping.order, f"{value.name!r} does not come from a reshape")
        require(has_one_reader(value), f"{value.name!r} is also used elsewhere")
        require(
            same_quantization(value.quantization, b.result.quantization),
            "the parts are quantized differently",
        )
    reshapes = list(map(producer_of, join.values))
    parts = [node.x for node in reshapes]
    shape, count = known_shape(parts[0]), len(parts)
    require(shape and all(part.shape == shape for part in parts), "the parts differ in shape")
    order = Order.of((count, product(shape)), (1, 0))
    mapping = IndexMap((count * shape[0], *shape[1:]), known_shape(b.result), order)
    if (cost := map_cost(mapping)) is None:
        refuse("too many sizes are only known at run time")
    require(cost.operators < Cost.of([b.root, join, *reshapes]).operators, "it would add operators")
    return moved(b, b.Concatenation(*parts, axis=0), mapping)
