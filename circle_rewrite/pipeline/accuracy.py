"""Measures the finished model on the samples that nothing was fitted to or chosen on."""

from dataclasses import replace

from circle_rewrite.analysis.memory.decoding import DECODE
from circle_rewrite.evaluation.noise import lowest_snr
from circle_rewrite.evaluation.scaling import PixelScaling
from circle_rewrite.ir import Model
from circle_rewrite.pipeline.budget import Standing
from circle_rewrite.pipeline.candidate import Candidate, Contract
from circle_rewrite.pipeline.options import Options
from circle_rewrite.pipeline.result import Result
from circle_rewrite.quantization.judge import Judge
from circle_rewrite.quantization.quality import Quality


def _unpacked(result: Candidate) -> Candidate:
    """It has the same bits, and also runs where only LiteRT is installed."""
    links = reversed(result.lineage)
    return next((link for link in links if DECODE not in link.metrics.operators), result)


def _before_camera(result: Candidate, options: Options) -> tuple[Model, PixelScaling]:
    from circle_rewrite.edits.camera.image import image_input, scaling_for

    camera = next(e for e in result.lineage if e.stage and e.stage.contract is Contract.PIXELS)
    assert camera.parent
    model = camera.parent.model
    scaling = scaling_for(model, image_input(model, options.camera), options.scaling)
    return model, replace(scaling, camera=())


def add_accuracy(result: Result, best: Candidate, options: Options) -> None:
    """A run without a lossy stage gets the same figures, on all of its `data`."""
    judge, faults = best.judge, []
    if not judge:
        judge = Judge(best.as_edited.model, options, options.loaded_target(), options.timeout)
        faults = judge.sample_faults()
    model = _unpacked(best.windowed).model
    found = judge.measure(model, "report")
    if options.camera:
        found = judge.with_camera_cost(found, model, *_before_camera(best, options))
    worst = [layer for link in best.lineage for layer in link.trace.worst_layers]
    result.quality = [Quality(each, worst) for each in found]
    objections = best.objections or judge.objections(found) or judge.rare_errors(model, "report")
    if options.min_snr is not None:
        snr = lowest_snr(output for each in found for output in each.outputs)
        result.budgets.append(
            Standing("signal to noise", options.min_snr, snr, "dB", not objections)
        )
    losses = [-100 * each.change.value for each in found if each.change]
    if losses and (most := options.max_accuracy_loss) is not None:
        result.budgets.append(
            Standing("accuracy lost", most, max(losses) or 0, "points", not objections)
        )
    if judge.vetoes and not objections:
        result.notes.append(
            "a cheaper result was over the budget on the reporting samples and gave way to this "
            "one, so its figure may be a little kind: `evaluate` it on other data"
        )
    if not best.objections:  # Those have failed the run already.
        result.failures += faults or objections
