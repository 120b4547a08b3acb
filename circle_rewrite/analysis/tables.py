"""Elementwise operators on one int8 tensor are a table of 256 entries."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from circle_rewrite.ir import Array, Node, Value
from circle_rewrite.ops import constant
from circle_rewrite.ops.int8_kernels import KERNELS, OLDER_KERNELS
from circle_rewrite.ops.micro_evaluation import (
    evaluate_on_micro,
    has_micro_evaluation,
    int8_quantization,
)

EVERY_INT8 = np.arange(-128, 128).astype(np.int8)
_MOST_NODES = 24


class Chain(NamedTuple):
    """Nodes that read only `source`, each other and constants. Only the last is read outside."""

    source: Value
    nodes: tuple[Node, ...]


def chains_to(root: Node, admits: Callable[[Node], bool] = has_micro_evaluation) -> Iterator[Chain]:
    """The chains of admitted nodes that end in `root`, shortest first."""
    nodes: list[Node] = []
    wanted: dict[Value, None] = {}
    node: Node | None = root if admits(root) else None
    while node and len(nodes) < _MOST_NODES:
        nodes.insert(0, node)
        wanted.pop(node.output, None)
        wanted.update((value, None) for value in node.operands if constant(value) is None)
        if any(value.shape is None or value.shape != root.output.shape for value in wanted):
            return
        if len(wanted) == 1 and int8_quantization(source := next(iter(wanted))):
            yield Chain(source, tuple(nodes))
        inner = (v.producer for v in wanted if not v.is_output and set(v.users) <= set(nodes))
        node = next((each for each in inner if each and admits(each)), None)


def table_on_any_micro(chain: Chain) -> Array | None:
    """None also where releases differ. Kernels changed one by one, so firmware may have any mix."""
    kinds = list(OLDER_KERNELS.keys() & {node.kind for node in chain.nodes})
    mixes = product(*((KERNELS[kind], OLDER_KERNELS[kind]) for kind in kinds))
    releases = (KERNELS | dict(zip(kinds, mix, strict=True)) for mix in mixes)
    tables = (table_of(chain, partial(evaluate_on_micro, kernels=each)) for each in releases)
    if (first := next(tables)) is None:
        return None
    return (
        first if all(each is not None and np.array_equal(each, first) for each in tables) else None
    )


def table_of(
    chain: Chain, evaluate: Callable[[Node, Sequence[Array]], Array | None]
) -> Array | None:
    """The results for -128 to 127: [256, 1], or [256, channels] if the channels differ.

    None if a constant varies along another axis than the last, or `evaluate` gives None.
    """
    known = {chain.source: EVERY_INT8[:, None]}
    for node in chain.nodes:
        for value in node.operands:
            if value not in known:
                if (row := _channel_row(value)) is None:
                    return None
                known[value] = row
        if (table := evaluate(node, [known[value] for value in node.operands])) is None:
            return None
        known[node.output] = table
    table = known[chain.nodes[-1].output]
    return table[:, :1] if (table == table[:, :1]).all() else table


def _channel_row(value: Value) -> Array | None:
    numbers = constant(value)
    if numbers is None or not numbers.size:
        return None
    rows = numbers.reshape(-1, numbers.shape[-1] if numbers.ndim else 1)
    return rows[:1] if (rows == rows[0]).all() else None
