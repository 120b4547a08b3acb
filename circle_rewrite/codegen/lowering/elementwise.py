"""A chain of elementwise operators becomes a table, or one loop."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from circle_rewrite.analysis.tables import EVERY_INT8, Chain, chains_to, table_of
from circle_rewrite.codegen.layers import Elementwise, Filter, Lookup
from circle_rewrite.codegen.lowering.context import Lowering, natural_rows, sizes
from circle_rewrite.codegen.rows import Access, Layer, Place
from circle_rewrite.ir import Array, DType, Graph, Node
from circle_rewrite.ops import constant, stored_constant
from circle_rewrite.ops.micro_evaluation import (
    evaluate_on_micro,
    has_micro_evaluation,
    int8_quantization,
)

_MOST_NODES = 16
_QUANTIZED = (DType.INT8, DType.INT16)


class Table(NamedTuple):
    chain: Chain
    entries: Array


Group = Table | tuple[Node, ...]


def groups_of(graph: Graph) -> dict[Node, Group | None]:
    """For the last node of each chain, the chain. For its other nodes, None."""
    groups: dict[Node, Group | None] = {}
    roots = [n for n in graph if n.op.elementwise and not stored_constant(n.output)][::-1]
    for root in roots:
        if root not in groups and (table := _longest_table(root)):
            groups.update(dict.fromkeys(table.chain.nodes))
            groups[root] = table
    for root in roots:
        if root not in groups:
            nodes = _longest_loop(root, groups)
            groups.update(dict.fromkeys(nodes))
            groups[root] = nodes
    return groups


def _longest_table(root: Node) -> Table | None:
    if root.output.dtype is DType.INT8:
        for chain in reversed(list(chains_to(root, _is_tabulated))):
            if (table := table_of(chain, _evaluate)) is not None and table.shape[1] == 1:
                return Table(chain, table[:, 0])
    return None


def _is_tabulated(node: Node) -> bool:
    is_elu = node.kind == "ELU" and int8_quantization(node.x) and int8_quantization(node.output)
    return bool(is_elu) or has_micro_evaluation(node)


def _evaluate(node: Node, arrays: Sequence[Array]) -> Array | None:
    given, result = node.operands[0].quantization, node.output.quantization
    if node.kind != "ELU" or not given or not result:
        return evaluate_on_micro(node, arrays)
    # The interpreter fills a table for ELU too, in float32.
    x = given.dequantize(arrays[0])
    real = np.where(x < 0, np.exp(np.minimum(x, 0), dtype=np.float64).astype(np.float32) - 1, x)
    steps = (real * (1 / np.float32(result.scale))).astype(np.float64)
    stored = np.trunc(steps + np.copysign(0.5, steps)) + result.zero_point
    return stored.clip(-128, 127).astype(np.int8)


def _longest_loop(root: Node, taken: dict[Node, Group | None]) -> tuple[Node, ...]:
    """Quantized arithmetic on two tensors stays by itself, for which cores have tuned kernels."""

    def joins(node: Node) -> bool:
        tensors = {value for value in node.operands if constant(value) is None}
        return len(tensors) < 2 or node.output.dtype not in _QUANTIZED

    nodes = [root]
    while joins(root) and len(nodes) < _MOST_NODES:
        candidates = (
            value.producer
            for node in nodes
            for value in node.operands
            if value.producer and value.producer.op.elementwise and not value.is_output
            if value.shape == root.output.shape and not stored_constant(value)
            if value.producer not in nodes and set(value.users) <= set(nodes)
        )
        if not (found := next((n for n in candidates if n not in taken and joins(n)), None)):
            break
        nodes.insert(0, found)
    return tuple(nodes)


def add_table(lowering: Lowering, table: Table) -> None:
    (source, nodes), entries = table
    operand, result = lowering.tensor(source), nodes[-1].output
    writer = lowering.writers.get(source)
    is_only_reader = not source.is_output and set(source.users) <= set(nodes)
    if writer and is_only_reader and writer.steps == writer.output.rows and not writer.has_effects:
        for layer in writer.forms:
            _fold(entries, layer)
        writer.folded += [node.kind for node in nodes]
        lowering.tensors[result], lowering.writers[result] = operand, writer
        return
    written = lowering.new(result, operand.rows)
    layer, at_once = (
        Lookup(
            inputs=[Access.by_row(operand, rows)],
            outputs=[Access.by_row(written, rows)],
            entries=entries,
            folded=[node.kind for node in nodes[:-1]],
        )
        for rows in (operand.rows, 1)
    )
    lowering.add(layer, nodes[-1], at_once)


def _fold(entries: Array, layer: Layer) -> None:
    if isinstance(layer, Lookup):
        layer.entries = entries[layer.entries.astype(int) + 128]
    elif layer.table is not None:
        layer.table = entries[layer.table.astype(int) + 128]
    elif isinstance(layer, Filter) and (entries == EVERY_INT8.clip(*entries[[0, -1]])).all():
        layer.limits = tuple(np.clip(layer.limits, *entries[[0, -1]].tolist()).tolist())
    else:
        layer.table = entries


def add_loop(lowering: Lowering, nodes: tuple[Node, ...]) -> None:
    inner = {node.output for node in nodes}
    used = dict.fromkeys(v for node in nodes for v in node.operands if v not in inner)
    operands = tuple(v for v in used if (known := constant(v)) is None or known.size != 1)
    shape = sizes(nodes[-1].output)
    tensors = [lowering.tensor(value) for value in operands]
    axes = _merged_axes(shape, [sizes(value) for value in operands])
    computed = (t.rows for t in tensors if t.place is Place.ARENA and t.size == math.prod(shape))
    rows = next(n for n in (*computed, natural_rows(shape), 1) if _cut(axes, n) is not None)
    result = lowering.new(nodes[-1].output, rows)

    def layer(rows: int) -> Elementwise:
        outer, within = _cut(axes, rows) or ([], [])
        inputs, strides = [], []
        for number, tensor in enumerate(tensors):
            own = [axis.size if axis.varies[number] else 1 for axis in outer]
            index = np.broadcast_to(np.arange(math.prod(own)).reshape(own), [a.size for a in outer])
            inputs.append(Access(tensor, math.prod(own), index.reshape(-1, 1)))
            own = [axis.size if axis.varies[number] else 1 for axis in within]
            strides.append(tuple(math.prod(own[i + 1 :]) * (n > 1) for i, n in enumerate(own)))
        return Elementwise(
            inputs=inputs,
            outputs=[Access.by_row(result, rows)],
            nodes=nodes,
            operands=operands,
            shape=tuple(axis.size for axis in within),
            strides=tuple(strides),
            folded=[node.kind for node in nodes[:-1]],
        )

    lowering.add(layer(rows), nodes[-1], layer(1))


class _Axis(NamedTuple):
    size: int
    varies: tuple[bool, ...]
    """For each operand. One that does not is broadcast."""


def _merged_axes(shape: tuple[int, ...], operands: list[tuple[int, ...]]) -> list[_Axis]:
    aligned = [(1,) * (len(shape) - len(own)) + own for own in operands]
    axes = [_Axis(n, tuple(own[i] > 1 for own in aligned)) for i, n in enumerate(shape) if n > 1]
    alike = groupby(axes, lambda axis: axis.varies)
    return [_Axis(math.prod(axis.size for axis in group), varies) for varies, group in alike]


def _cut(axes: list[_Axis], rows: int) -> tuple[list[_Axis], list[_Axis]] | None:
    """The axes that count this many rows and those within a row, if there is such a cut."""
    for i, axis in enumerate(axes):
        if rows < axis.size and axis.size % rows == 0:
            rest = axis._replace(size=axis.size // rows)
            return [*axes[:i], axis._replace(size=rows)], [rest, *axes[i + 1 :]]
        if rows % axis.size:
            return None
        rows //= axis.size
    return (axes, []) if rows == 1 else None
