"""Layers that share a filter. Changing it for one would store it twice, so all change together."""

from functools import partial

from circle_rewrite.ir import Buffer, Node
from circle_rewrite.ops import stored_constant
from circle_rewrite.passes.linear.behind import fuse_mul_with_conv, fuse_mul_with_fullyconnected
from circle_rewrite.passes.linear.matmul import replace_batch_matmul_with_fc
from circle_rewrite.passes.linear.parallel import fuse_parallel_layers
from circle_rewrite.passes.linear.weights import LAYER
from circle_rewrite.rewrite import Pass, Phase, Rewriter, Rule, require, safety
from circle_rewrite.rewrite.joint import JointRewrite
from circle_rewrite.rewrite.match import Match
from circle_rewrite.rewrite.operators import BatchMatMul

fuse_into_shared_weights = Pass(
    "fuse_into_shared_weights",
    "Layers that share a filter take the same scale, or the same neighbour, all at once.",
    Phase.FUSE,
)

_PASSES = (
    fuse_mul_with_conv,
    fuse_mul_with_fullyconnected,
    fuse_parallel_layers,
    replace_batch_matmul_with_fc,
)
_WEIGHTED = LAYER | BatchMatMul


@fuse_into_shared_weights.graph_step
def shared_filter(rewriter: Rewriter) -> None:
    """layer(x, w) * c and layer(y, w) * c → layer(x, v) and layer(y, v), with one v = w * c"""
    filters = [buffer for node in rewriter.graph if (buffer := _filter_of(node))]
    if len(set(filters)) == len(filters):
        return
    for rule in (rule for each in _PASSES for rule in each.rules):
        groups: dict[tuple[Buffer, ...], dict[Node, Match]] = {}
        roots = {op for root, _ in rule.roots for op in root.ops}
        for node in rewriter.graph:
            if node.op in roots and (match := next(rule.matches(node), None)):
                key = tuple(filter(None, map(_filter_of, match.nodes)))
                groups.setdefault(key, {})[node] = match
        for group in groups.values():
            if len(group) > 1 and all(n.graph for match in group.values() for n in match.nodes):
                JointRewrite(rewriter).attempt(next(iter(group)), partial(_all, rule, group))


def _filter_of(node: Node) -> Buffer | None:
    stored = stored_constant(node.inputs[1]) if _WEIGHTED.matches(node) else None
    return stored.buffer if stored else None


def _all(rule: Rule, group: dict[Node, Match], rewrite: JointRewrite) -> None:
    nodes = [node for match in group.values() for node in match.nodes]
    require(len(set(nodes)) == len(nodes), "the places overlap")
    for root, match in group.items():
        safety.check_outside_users(root, match)
        safety.check_quantization(match, rule.quantized)
        rewrite.replace(root.output, rule.replace(rewrite.builder(*match.nodes), match))
