"""A run that quantizes: float rewrites, the quantization, and then rewrites for the target."""

from dataclasses import fields, replace

from circle_rewrite.edits.request import Edits
from circle_rewrite.errors import ModelError
from circle_rewrite.ir import Model
from circle_rewrite.pipeline.footprint import footprint
from circle_rewrite.pipeline.models import arena_of, rewrite_model
from circle_rewrite.pipeline.options import Options, pass_names
from circle_rewrite.pipeline.result import Result, Stage
from circle_rewrite.quantization.preparation import HARMFUL
from circle_rewrite.quantization.quality import lowest_snr
from circle_rewrite.quantization.quantizer import quantize
from circle_rewrite.rewrite import Session


def run_stages(model: Model, options: Options, format_name: str | None = None) -> Result:
    if not options.quantize:
        return rewrite_model(model, options, format_name=format_name)
    if model.sealed:
        raise ModelError(f"the model cannot be quantized, because {model.sealed}")
    target, (early, late) = options.loaded_target(), _split(options)
    before, arena = footprint(model, target), arena_of(model, options)
    first = rewrite_model(model, early, format_name=format_name)
    floats, session = model.clone(), Session(model, options=options)
    qualities = quantize(session, options, target, early.selected_passes(model), options.io_type)
    quantized, last = model.clone(), rewrite_model(model, late)
    result = replace(
        last,
        operators_before=first.operators_before,
        before=before,
        arena_before=arena,
        live_bytes_before=first.live_bytes_before,
        source_names=first.source_names,
        rewrites=[*first.rewrites, *session.rewrites, *last.rewrites],
        notes=[*first.notes, *session.notes, *last.notes],
        failures=[*first.failures, *last.failures],
        quality=qualities,
        stages=[Stage(early, first, floats), Stage(late, last, quantized)],
    )
    if "quantize" not in result.rewrites_by_pass:
        result.notes.append("warning: there was nothing to quantize")
    reached = lowest_snr(output for each in qualities for output in each.outputs)
    if options.min_snr is not None and reached < options.min_snr:
        result.failures.append(
            f"an output keeps {reached:.1f} dB at best, under the min_snr of {options.min_snr:g}"
        )
    return result


def _split(options: Options) -> tuple[Options, Options]:
    """Samples are for the edited model, but with the types that it came with."""
    early = replace(
        options,
        target=None,
        runtime=None,
        max_ram=None,
        max_arena=None,
        runner=None,
        io_type=None,
        strip=False,
        disable=[*pass_names(options.disable), *set(HARMFUL) - options.named_passes()],
    )
    unedited = {each.name: getattr(Edits(), each.name) for each in fields(Edits)}
    unedited |= {"io_type": options.io_type, "strip": options.strip}
    samples = None if early.changes_interface else options.verify_data
    return early, replace(options, **unedited, rules=(), verify_data=samples)
