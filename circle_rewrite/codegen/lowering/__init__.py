"""Turns a model's operators into layers that work row by row."""

from collections.abc import Callable
from typing import NamedTuple

from circle_rewrite.analysis.memory.decoding import DECODE, is_decode
from circle_rewrite.analysis.packed_weights import decoded
from circle_rewrite.codegen.lowering import control, folds, indexing, linear, moves, recurrent
from circle_rewrite.codegen.lowering.context import (
    Lowering,
    NotCompilable,
    Refusal,
    blaming,
    natural_rows,
    refuse,
    sizes,
)
from circle_rewrite.codegen.lowering.elementwise import Table, add_loop, add_table, groups_of
from circle_rewrite.codegen.lowering.margins import with_margins
from circle_rewrite.codegen.lowering.rings import with_adjacent_rows
from circle_rewrite.codegen.rows import Layer, Place, Tensor
from circle_rewrite.ir import Graph, Model, Node, Value
from circle_rewrite.ops import stored_constant

_LOWERINGS: dict[str, Callable[[Lowering, Node], None]] = {
    kind: lower
    for kinds, lower in {
        "CONV_2D DEPTHWISE_CONV_2D": linear.convolution,
        "TRANSPOSE_CONV": linear.transpose_convolution,
        "FULLY_CONNECTED": linear.dense,
        "BATCH_MATMUL": linear.matrix_product,
        "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D": folds.pool,
        "MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_ALL REDUCE_ANY": folds.reduction,
        "SOFTMAX LOG_SOFTMAX L2_NORMALIZATION ARG_MAX ARG_MIN CUMSUM": folds.along_axis,
        "GATHER GATHER_ND EMBEDDING_LOOKUP": indexing.gather,
        "SLICE DYNAMIC_UPDATE_SLICE": indexing.block,
        "RESIZE_BILINEAR": indexing.bilinear,
        "UNIDIRECTIONAL_SEQUENCE_LSTM": recurrent.lstm,
        "SVDF": recurrent.svdf,
        "VAR_HANDLE": control.variable_handle,
        "READ_VARIABLE": control.read_variable,
        "ASSIGN_VARIABLE": control.assign_variable,
        "CALL_ONCE": control.call_once,
        "WHILE": control.loop,
        "IF": control.branch,
        "SHAPE": control.shape,
    }.items()
    for kind in kinds.split()
}
"""Besides the moves and the elementwise operators, which their descriptions tell."""
_MOST_NESTED = 32


class Network(NamedTuple):
    layers: list[Layer]
    inputs: list[Tensor]
    outputs: list[Tensor]
    graph: Graph


def lower(model: Model) -> Network:
    """The main graph, with its loops and branches in line. Raises NotCompilable."""
    if model.sealed:
        raise NotCompilable(f"the model cannot be compiled, because {model.sealed}")
    model = _with_decoded_weights(model)
    lowering, graph = Lowering(model, _lower_graph, moves.settle), model.main
    try:
        inputs = [lowering.new(v, natural_rows(sizes(v)), is_dense=True) for v in graph.inputs]
        lowering.lower_graph(graph)
        outputs = [_output(lowering, value) for value in graph.outputs]
    except Refusal as refusal:
        raise NotCompilable(f"cannot compile the interface: {refusal}") from None
    return Network(with_margins(with_adjacent_rows(lowering.layers)), inputs, outputs, graph)


def _with_decoded_weights(model: Model) -> Model:
    """The C has its own ways to pack them."""
    if DECODE not in model.operator_counts():
        return model
    model = model.clone()
    for graph, node in [(g, n) for g in model.graphs for n in g if n.kind == DECODE]:
        pairs = zip(node.operands[::2], node.operands[1::2], node.outputs, strict=False)
        arrays = [decoded(*each) for each in pairs] if is_decode(node) else [None]
        for value, numbers in zip(node.outputs, arrays, strict=False):
            if numbers is None:
                raise NotCompilable(f"cannot compile {DECODE} {node.name!r}: its form is unknown")
            graph.replace_uses(value, Value.constant(numbers, value.quantization))
        graph.remove(node)
    return model


def _output(lowering: Lowering, value: Value) -> Tensor:
    tensor = lowering.tensor(value)
    if tensor.place is not Place.ARENA:
        source, tensor = tensor, lowering.like(value)
        lowering.add(moves.copy(source, tensor, "COPY"))
    tensor.is_dense = True
    return tensor


def _lower_graph(lowering: Lowering, graph: Graph) -> None:
    if graph in lowering.entered or len(lowering.entered) > _MOST_NESTED:
        refuse("its subgraphs call each other without end")
    lowering.entered.append(graph)
    lowering.done.difference_update(graph)
    groups = groups_of(graph)
    for node in graph:
        with blaming(node):
            if node not in groups:
                _lower_node(lowering, node)
            elif isinstance(group := groups[node], Table):
                add_table(lowering, group)
            elif group:
                add_loop(lowering, group)
        if (group := groups.get(node, (node,))) is not None:
            lowering.done.update(group.chain.nodes if isinstance(group, Table) else group)
    lowering.entered.pop()


def _lower_node(lowering: Lowering, node: Node) -> None:
    if node.op.is_custom:
        control.custom(lowering, node)
    elif node.outputs and stored_constant(node.output):
        return  # Its readers unpack it.
    elif moves.is_static_move(node):
        moves.move(lowering, node)
    elif node.kind in _LOWERINGS:
        _LOWERINGS[node.kind](lowering, node)
    elif node.op.moves_data:
        refuse("its positions are only known at run time")
    else:
        refuse("there is no kernel for this operator")
