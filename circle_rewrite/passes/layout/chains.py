"""A chain of reshapes and transposes in its cheapest form."""

from collections.abc import Iterator
from typing import NamedTuple

from circle_rewrite.ir import Node, Value
from circle_rewrite.passes.layout.index_map import IndexMap
from circle_rewrite.passes.layout.moves import Cost, cost_of, index_map_of, moved, route
from circle_rewrite.rewrite import ANY_SCALE, Builder, Pass, Phase, require
from circle_rewrite.rewrite.operators import ExpandDims, Reshape, Squeeze, Transpose

remove_unnecessary_transpose = Pass(
    "remove_unnecessary_transpose",
    "A chain of reshapes and transposes becomes at most one transpose, of the lowest rank.",
    Phase.LAYOUT,
)

Move = Reshape | Transpose | Squeeze | ExpandDims
_MAX_LENGTH = 8
"""Longer chains shrink piece by piece."""


class Chain(NamedTuple):
    start: Value
    mapping: IndexMap
    freed: list[Node]
    """The nodes that only serve the end of the chain."""


def chains_ending_at(last: Node) -> Iterator[Chain]:
    """Ever longer chains, as far as they are one index map."""
    node, mapping, freed = last, index_map_of(last), [last]
    for _ in range(_MAX_LENGTH):
        if mapping is None:
            return
        start = node.x
        yield Chain(start, mapping, freed)
        if (step := index_map_of(start.producer)) is None:
            return
        if freed[-1] is node and len(start.uses) == 1 and not start.is_output:
            freed = [*freed, start.producer]
        node, mapping = start.producer, step.then(mapping)


@remove_unnecessary_transpose.rule(Move.any("last"), quantized=ANY_SCALE)
def shorten_chain(b: Builder, last: Node) -> Value:
    """move(... move(x)) → reshape(transpose(reshape(x))), without the steps that do nothing"""
    savings = [(saving, chain) for chain in chains_ending_at(last) if (saving := _saving(chain))]
    require(savings, "no cheaper chain rearranges the elements so")
    _, best = max(savings, key=lambda pair: pair[0])
    return moved(b, best.start, best.mapping)


def _saving(chain: Chain) -> tuple[int, int] | None:
    old, new = Cost.of(chain.freed), cost_of(chain.mapping)
    if new is None:
        return None
    old_rank = sum(node.x.rank for node in chain.freed if node.kind == "TRANSPOSE")
    new_rank = sum(len(step.perm or ()) for step in route(chain.mapping) or ())
    if new.improves_on(old) or (new == old and new_rank < old_rank):
        return old.by_elements() - new.by_elements(), old_rank - new_rank
    return None
