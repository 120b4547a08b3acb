"""Looks for ruin without the user's samples, on made-up ones."""

from pathlib import Path

from circle_rewrite.evaluation.entries import entries
from circle_rewrite.evaluation.figures import Evaluation
from circle_rewrite.evaluation.noise import compare
from circle_rewrite.evaluation.running import outputs_of
from circle_rewrite.evaluation.samples import Samples
from circle_rewrite.evaluation.sources import Stack
from circle_rewrite.ir import Model
from circle_rewrite.quantization.standards import Standard
from circle_rewrite.runtime import LiteRT, RunError
from circle_rewrite.verification.inputs import Style, draw
from circle_rewrite.verification.reference import why_not_fed

_STYLES = Style(0.5, (0, 1), is_smooth=True), Style(1.0, (0, 1), whole=(0, 255), is_smooth=True)
"""Normalized numbers, and pixels. A model that holds on either may have been made for that one."""
_CALLS = 6


def ruin_on_random_inputs(original: Model, model: Model, timeout: float) -> list[str]:
    """Raises RunError if they cannot show it."""
    faults, litert = [], LiteRT(timeout)
    for entry in entries(original):
        if problem := why_not_fed(entry):
            raise RunError(problem)
        graph, objections = entry.graph_in(original), None
        for style in _STYLES:
            calls = [list(call.values()) for call in draw(entry, style, 0, count=_CALLS).calls]
            stack = Stack(Path(), _CALLS, calls.copy)
            samples = Samples(Path(), entry, graph, [stack], range(_CALLS), are_independent=False)
            wanted = list(outputs_of(original, samples, litert))
            if any(output.not_finite for output in compare(graph.outputs, wanted, wanted)):
                continue
            outputs = compare(graph.outputs, wanted, outputs_of(model, samples, litert))
            found = Evaluation(_CALLS, "LiteRT", outputs=outputs)
            if not (objections := list(Standard(None, None).objections(found, graph))):
                break
        if objections is None:
            raise RunError("random inputs give NaN")
        faults += objections[:1]
    advice = "give real samples with --calibrate, or name the layers at fault with --keep-float"
    return [f"on random inputs, {fault}: {advice}" for fault in faults]
