"""Folds a new layout into the weights or options of a convolution or matrix product."""

from circle_rewrite.ir import Node, Shape, hint, product
from circle_rewrite.ops import stored_constant
from circle_rewrite.ops.index_map import IndexMap, Order
from circle_rewrite.ops.matmul import is_hybrid
from circle_rewrite.ops.shapes import shape_of
from circle_rewrite.passes.layout.plan import Plan
from circle_rewrite.rewrite import known_shape


def fully_connected_plan(node: Node, slot: int, wanted: IndexMap) -> Plan | None:
    """Rows may come in any order and shape. The order within a row goes into the weights."""
    x_shape, (units, depth), result_shape = map(shape_of, (node.x, node.filter, node.output))
    result = len(node.inputs)
    if slot not in (0, result) or node.weights_format or 0 in (*x_shape, units, depth):
        return None
    rows = product(result_shape[:-1])
    if not (parts := wanted.order.separated(rows, units if slot else depth)) or not wanted.target:
        return None
    row_order, column_order = parts
    leading: Shape = wanted.target[:-1]
    if slot:
        if wanted.target[-1] != units and column_order:
            wanted, leading = wanted._replace(target=result_shape), result_shape[:-1]
        if wanted.target[-1] != units or (weights := _outputs_moved(node, column_order)) is None:
            return None
        x_target = x_shape if len(leading) == 1 and not row_order else (*leading, depth)
        operand = IndexMap(x_shape, x_target, row_order.within(1, depth))
        layouts = {0: operand, **weights, result: wanted}
    else:
        if wanted.target[-1] != depth or (len(result_shape) == 2 and not row_order):
            leading = (rows,)
        layouts = {
            0: wanted,
            1: _inputs_moved(node, column_order),
            result: IndexMap(result_shape, (*leading, units), row_order.within(1, units)),
        }
    return Plan(layouts, {"keep_num_dims": len(leading) != 1})


def on_a_matrix(node: Node, plan: Plan) -> Plan | None:
    """A dense layer's plan with a RESHAPE before it, for the kernels that cannot flatten."""
    if node.kind != "FULLY_CONNECTED" or plan.changes["keep_num_dims"] or 0 not in plan.layouts:
        return None
    matrix = product(known_shape(node.output)[:-1]), known_shape(node.filter)[-1]
    layouts = plan.layouts | {0: plan.layouts[0]._replace(target=matrix)}
    return Plan(layouts, plan.changes) if layouts != plan.layouts else None


def convolution_plan(node: Node, slot: int, wanted: IndexMap) -> Plan | None:
    """A new order of the channels goes into the weights."""
    result, shape = len(node.inputs), wanted.source
    if slot not in (0, result) or not wanted.order or None in (node.x.shape, node.filter.shape):
        return None
    parts = wanted.order.separated(product(shape[:-1]), shape[-1])
    is_grouped = known_shape(node.x)[-1] != known_shape(node.filter)[-1]
    if not parts or parts[0] or is_grouped or not node.output.shape:
        return None
    weights = _outputs_moved(node, parts[1]) if slot else {1: _inputs_moved(node, parts[1])}
    if weights is None:
        return None
    return Plan({slot: wanted._replace(target=shape), **weights}, {})


def adjoint_plan(node: Node, slot: int, wanted: IndexMap) -> Plan | None:
    """BATCH_MATMUL reads an operand with its last two axes swapped when a flag says so."""
    shape, rank = wanted.source, len(wanted.source)
    if not node.output.shape or is_hybrid(node):
        return None
    swapped = IndexMap.transposing(shape, (*range(rank - 2), rank - 1, rank - 2))
    if not wanted.order or wanted.order != swapped.order:
        return None
    if slot < len(node.inputs):
        flag = ("adj_x", "adj_y")[slot]
        return Plan({slot: swapped}, {flag: not node.options[flag]})
    # (x y)ᵀ = yᵀ xᵀ. Runtimes pack a constant in advance, and transpose `x` for `adj_x`.
    is_cheap = node.adj_y or hint(product(shape_of(node.y))) <= swapped.elements
    if not is_cheap or any(map(stored_constant, node.data)) or node.x.dtype is not node.y.dtype:
        return None
    changes = {"x": node.y, "y": node.x, "adj_x": not node.adj_y, "adj_y": not node.adj_x}
    return Plan({slot: swapped}, changes)


def _inputs_moved(node: Node, order: Order) -> IndexMap:
    shape = known_shape(node.filter)
    return IndexMap(shape, shape, order.within(product(shape[:-1]), 1))


def _outputs_moved(node: Node, order: Order) -> dict[int, IndexMap] | None:
    shape = known_shape(node.filter)
    layouts = {1: IndexMap(shape, shape, order.within(1, product(shape[1:])))}
    if node.bias and order:
        if node.bias.shape is None or product(node.bias.shape) != shape[0]:
            return None
        layouts[2] = IndexMap(node.bias.shape, node.bias.shape, order)
    return layouts
