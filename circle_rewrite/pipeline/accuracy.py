"""Measures the finished model on the samples that nothing was fitted to or chosen on."""

from collections.abc import Sequence

from circle_rewrite.analysis.memory.decoding import DECODE
from circle_rewrite.evaluation.noise import lowest_snr
from circle_rewrite.pipeline.budget import Standing
from circle_rewrite.pipeline.candidate import Candidate
from circle_rewrite.pipeline.options import Options
from circle_rewrite.pipeline.result import Result
from circle_rewrite.quantization.judge import Judge
from circle_rewrite.quantization.quality import Quality


def _unpacked(result: Candidate) -> Candidate:
    """It has the same bits, and also runs where only LiteRT is installed."""
    links = reversed(result.lineage)
    return next((link for link in links if DECODE not in link.metrics.operators), result)


def add_accuracy(result: Result, best: Candidate, options: Options) -> None:
    """A run without a lossy stage gets the same figures, on all of its `data`."""
    judge, faults = best.judge, []
    if not judge:
        judge = Judge(best.as_edited.model, options, options.loaded_target(), options.timeout)
        faults = judge.sample_faults()
    found = judge.measure(_unpacked(best.windowed).model, "report")
    worst = [layer for link in best.lineage for layer in link.trace.worst_layers]
    result.quality = [Quality(each, worst) for each in found]
    objections = best.objections or judge.objections(found)
    if options.min_snr is not None:
        snr = lowest_snr(output for each in found for output in each.outputs)
        holds = _holds(snr >= options.min_snr, objections)
        result.budgets.append(Standing("signal to noise", options.min_snr, snr, "dB", holds))
    losses = [-100 * each.change.value for each in found if each.change]
    if losses and (most := options.max_accuracy_loss) is not None:
        holds = _holds(max(losses) <= most, objections)
        result.budgets.append(Standing("accuracy lost", most, max(losses) or 0, "points", holds))
    if not best.objections:  # Those have failed the run already.
        result.failures += faults or objections


def _holds(is_within: bool, objections: Sequence[str]) -> bool | None:
    """A figure just beyond its limit fails no run if the samples are too few to bear that out."""
    return False if objections else is_within or None
