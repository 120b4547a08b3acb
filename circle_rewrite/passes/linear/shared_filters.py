"""Layers that share a filter. Changing it for one would store it twice, so all change together."""

from functools import partial

from circle_rewrite.ir import Buffer, Node
from circle_rewrite.ops import stored_constant
from circle_rewrite.passes.linear.fold_output_affine import (
    fuse_mul_with_conv,
    fuse_mul_with_fullyconnected,
)
from circle_rewrite.passes.linear.matmul import replace_batch_matmul_with_fc
from circle_rewrite.passes.linear.merge_parallel import fuse_parallel_layers
from circle_rewrite.passes.shared.patterns import AnyLayer, nodes_of
from circle_rewrite.rewrite import Operator, Rewriter, Rule, require
from circle_rewrite.rewrite.match import Match
from circle_rewrite.rewrite.operators import BatchMatMul
from circle_rewrite.rewrite.rewriter import stage_rule
from circle_rewrite.rewrite.transaction import Transaction

_Weighted = AnyLayer | BatchMatMul


@fuse_mul_with_conv.graph_step
@fuse_mul_with_fullyconnected.graph_step
@fuse_parallel_layers.graph_step
@replace_batch_matmul_with_fc.graph_step
def shared_filter(rewriter: Rewriter) -> None:
    """The same for all layers that share a filter, at once, so that they still share the new one"""
    filters = list(filter(None, map(_filter_of, nodes_of(_Weighted, rewriter.graph))))
    if len(set(filters)) == len(filters):
        return
    running, _ = rewriter.session.step
    for rule in running.rules:
        groups: dict[tuple[Buffer, ...], dict[Node, Match]] = {}
        roots = Operator(frozenset(op for root, _ in rule.roots for op in root.ops))
        for node in nodes_of(roots, rewriter.graph):
            if match := next(rule.matches(node), None):
                key = tuple(filter(None, map(_filter_of, match.nodes)))
                groups.setdefault(key, {})[node] = match
        for group in groups.values():
            if len(group) > 1 and all(n.graph for match in group.values() for n in match.nodes):
                with rewriter.transaction(next(iter(group))) as edit:
                    _apply_to_all(rule, group, edit)


def _filter_of(node: Node) -> Buffer | None:
    stored = stored_constant(node.inputs[1]) if _Weighted.matches(node) else None
    return stored.buffer if stored else None


def _apply_to_all(rule: Rule, group: dict[Node, Match], edit: Transaction) -> None:
    nodes = [node for match in group.values() for node in match.nodes]
    require(len(set(nodes)) == len(nodes), "the places overlap")
    for root, match in group.items():
        stage_rule(edit, root, partial(rule.replace, match=match), match, rule.quantized)
