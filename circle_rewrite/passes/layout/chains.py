"""Shortens a chain of reshapes and transposes."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from circle_rewrite.analysis.cost import CostModel
from circle_rewrite.ir import Node, Value
from circle_rewrite.ops.index_map import IndexMap
from circle_rewrite.passes.layout.cost import Cost, leeway, map_cost, prices_for
from circle_rewrite.passes.layout.moves import MOVES, index_map_of, moved, route
from circle_rewrite.passes.shared.values import sole_user
from circle_rewrite.rewrite import Pass, Rewriter
from circle_rewrite.rewrite.match import Match

remove_unnecessary_transpose = Pass(
    "remove_unnecessary_transpose",
    "A chain of reshapes and transposes becomes at most one transpose, of the lowest rank.",
)

_MAX_LENGTH = 8
"""Longer chains shrink piece by piece."""


class Chain(NamedTuple):
    start: Value
    mapping: IndexMap
    freed: tuple[Node, ...]
    """The nodes that only serve the end of the chain, the last one first."""
    shared: tuple[Node, ...] = ()


def chains_ending_at(last: Node) -> Iterator[Chain]:
    """Ever longer chains, as far as they are one index map."""
    if (mapping := index_map_of(last)) is None:
        return
    chain = Chain(last.x, mapping, (last,))
    for _ in range(_MAX_LENGTH):
        yield chain
        start, mapping, freed, shared = chain
        step = index_map_of(node := start.producer)
        if not node or not step or (longer := step.then(mapping)) is None:
            return
        if shared or not sole_user(start):
            chain = Chain(node.x, longer, freed, (*shared, node))
        else:
            chain = Chain(node.x, longer, (*freed, node))


@remove_unnecessary_transpose.graph_step
def shorten_chains(rewriter: Rewriter) -> None:
    """move(... move(x)) → reshape(transpose(reshape(x))), without the steps that do nothing"""
    saving = partial(_saving, prices_for(rewriter.session), leeway(rewriter.session))
    for last in (node for node in rewriter.graph if node.kind in MOVES):
        if savings := [(saved, c) for c in chains_ending_at(last) if (saved := saving(c))]:
            _, (start, mapping, freed, shared) = max(savings, key=lambda pair: pair[0])
            replace = partial(moved, x=start, mapping=mapping)
            rewriter.rewrite(last, replace, Match({}, freed, shared))


def _saving(prices: CostModel, tolerance: float, chain: Chain) -> tuple[int, int, int] | None:
    if not (found := map_cost(prices, chain.mapping, chain.start.dtype)):
        return None
    old, new = Cost.of(prices, chain.freed), found[0]
    old_rank = sum(node.x.rank or 0 for node in chain.freed if node.kind == "TRANSPOSE")
    new_rank = sum(len(step.perm or ()) for step in route(chain.mapping) or ())
    if new.improves_on(old, tolerance) or (new == old and new_rank < old_rank):
        return old.by_time() - new.by_time(), old_rank - new_rank, len(chain.freed)
    return None
