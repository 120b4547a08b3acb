"""Near misses: where a rule almost applies, and why it does not."""

from collections.abc import Sequence

from circle_rewrite.ir import Model, Node
from circle_rewrite.rewrite.rules import Pass, Rule
from circle_rewrite.rewrite.trace import Miss


def near_misses(model: Model, refusals: Sequence[Miss], passes: Sequence[Pass]) -> list[Miss]:
    """After a run: what these passes refused, and what is one detail away from their patterns."""
    names = {owner.name for owner in passes}
    refused = [miss for miss in refusals if miss.pass_name in names]
    explained = {(miss.rule, miss.subgraph, miss.kind, miss.node) for miss in refused}
    return refused + [
        Miss(owner.name, rule.name, number, node.kind, node.name, complaint)
        for number, graph in enumerate(model.graphs)
        for node in graph
        for owner in passes
        for rule in owner.rules
        if (rule.name, number, node.kind, node.name) not in explained
        if (complaint := _nearest_complaint(rule, node))
    ]


def _nearest_complaint(rule: Rule, node: Node) -> str | None:
    near = [match for match in rule.matches(node, max_mismatches=1) if match.complaints]
    if not near:
        return None
    return max(near, key=lambda match: len(match.nodes) + len(match.leaves)).complaints[0]
