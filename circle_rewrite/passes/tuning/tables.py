"""Computes a chain of elementwise int8 operators as one table, in the cheapest exact form."""

from collections.abc import Iterator
from functools import partial

from circle_rewrite.analysis.tables import Chain, chains_to, table_on_any_micro
from circle_rewrite.ir import Node, Quantization
from circle_rewrite.ops.micro_evaluation import int8_quantization
from circle_rewrite.passes.shared.table_forms import Form, table_forms
from circle_rewrite.passes.tuning.broadcasts import without_broadcasting
from circle_rewrite.rewrite import ANY_SCALE, Pass, Rewriter
from circle_rewrite.rewrite.match import Match
from circle_rewrite.rewrite.rewriter import stage_rule

tabulate_int8 = Pass(
    "tabulate_int8",
    "Elementwise int8 operators on one tensor become a clamp, 1x1 depthwise filters or a lookup.",
    grows_file=True,
    needs_target=True,
)


@tabulate_int8.graph_step
def tabulate_chains(rewriter: Rewriter) -> None:
    """f(g(x)) on int8 → the form that costs least of those that give all 256 results"""
    cost = rewriter.session.pricing.cost

    def dearest(root: Node) -> float:
        return max((cost.total(chain.nodes) for chain in chains_to(root)), default=0)

    # RAM goes where it saves most. A chain costs more than its parts, so it is met at full length.
    for root in sorted(rewriter.graph, key=dearest, reverse=True):
        if root.graph and len(root.outputs) == 1 and (result := int8_quantization(root.output)):
            stage = partial(stage_rule, root=root, quantized=ANY_SCALE)
            forms = (
                partial(stage, replace=form, match=Match({}, chain.nodes[::-1]))
                for chain in chains_to(root)
                for form in _forms(chain, result)
            )
            rewriter.commit_cheapest(root, forms)


def _forms(chain: Chain, result: Quantization) -> Iterator[Form]:
    if (table := table_on_any_micro(chain)) is not None:
        # The chain's own fast kernels can beat any table.
        yield partial(without_broadcasting, nodes=chain.nodes)
        yield from table_forms(chain.source, table, result)
