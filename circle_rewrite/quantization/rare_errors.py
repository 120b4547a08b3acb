"""Near a pole, a few samples hold most of the error, and other samples give another ratio."""

import math
from collections.abc import Iterator

from circle_rewrite.analysis.memory.sizes import elements
from circle_rewrite.evaluation.classes import is_probability
from circle_rewrite.evaluation.figures import Evaluation
from circle_rewrite.ir import Graph, Node, Value
from circle_rewrite.ir.walks import upstream
from circle_rewrite.ops import real_constant
from circle_rewrite.quantization.ranges import FEW_ELEMENTS

_WIDEST_DB = 2.2
"""To each side of a ratio. An interval from few large errors is too narrow, so this is under 3."""
_FLOAT_DB = 90
"""Above this, a ratio only says that the model is as good as float."""


def exposed_outputs(graph: Graph) -> dict[Value, Node]:
    """Those with few numbers that come through a pole, each with the last such operator.

    Probabilities only move where a classifier is in doubt, so their errors are always rare.
    """
    found = {}
    for port in graph.outputs:
        if elements(port) < FEW_ELEMENTS and not is_probability(port):
            sources = upstream([port])
            if poles := [node for node in graph if node in sources and _may_meet_pole(node)]:
                found[port] = poles[-1]
    return found


def _may_meet_pole(node: Node) -> bool:
    return node.op.pole is not None and real_constant(node.operands[node.op.pole]) is None


def rare_errors(found: Evaluation, graph: Graph, reporting: int) -> Iterator[str]:
    """For each ratio that so many `reporting` samples cannot pin down, by those of `found`."""
    poles = exposed_outputs(graph)
    for port, output in zip(graph.outputs, found.outputs, strict=False):
        low, high = output.snr_interval or (_FLOAT_DB, _FLOAT_DB)
        reach = (high - low) / 2 * math.sqrt(found.samples / reporting)
        if port in poles and low < _FLOAT_DB and reach > _WIDEST_DB:
            yield (
                f"output {output.name!r} comes through {poles[port]}, and a few samples have most "
                f"of its error, so {reporting} cannot bound it ({low:.1f} to {high:.1f} dB): give "
                "more samples, or say what is enough with --min-snr"
            )
