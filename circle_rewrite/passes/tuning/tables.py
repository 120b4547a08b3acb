"""Computes a chain of elementwise int8 operators as one table, in the cheapest exact form."""

from functools import partial

from circle_rewrite.analysis.tables import chains_to, table_of
from circle_rewrite.ops.micro_evaluation import int8_quantization
from circle_rewrite.passes.shared.table_forms import table_forms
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
    # From the back, so that each chain is met at its full length.
    for root in reversed(list(rewriter.graph)):
        if root.graph and len(root.outputs) == 1 and (result := int8_quantization(root.output)):
            forms = (
                partial(
                    stage_rule,
                    root=root,
                    replace=form,
                    match=Match({}, chain.nodes[::-1]),
                    quantized=ANY_SCALE,
                )
                for chain in chains_to(root)
                if (table := table_of(chain)) is not None
                for form in table_forms(chain.source, table, result)
            )
            rewriter.commit_cheapest(root, forms)
