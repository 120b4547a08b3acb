"""Running the switches on one file."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from circle_rewrite.circle2circle.switches import O1, PASS_SWITCHES, SPARSIFY
from circle_rewrite.edits.apply import apply_edits
from circle_rewrite.edits.request import Edits
from circle_rewrite.errors import RewriteError, UsageError
from circle_rewrite.formats import add_profile_data, load, save
from circle_rewrite.formats.files import format_named_by, naming
from circle_rewrite.ir import Model
from circle_rewrite.passes import all_passes, select_passes
from circle_rewrite.passes.circle.conversion import convert
from circle_rewrite.pipeline.options import Options
from circle_rewrite.pipeline.result import Result
from circle_rewrite.pipeline.run import rewrite_model

_SIDES = {"nchw_to_nhwc_input_shape": "inputs", "nchw_to_nhwc_output_shape": "outputs"}


@dataclass(frozen=True)
class Job:
    source: Path
    destination: Path
    switches: Collection[str]
    """The names of those that are on."""
    change_outputs: str | None = None
    """Tensor names with commas between them."""
    turned_off: Collection[str] = ()
    """Members of O1 that are not to run with it."""

    def __post_init__(self) -> None:
        for name in self.switches:
            if name in SPARSIFY or (name in PASS_SWITCHES and name not in all_passes()):
                raise UsageError(f"--{name} is not implemented")


def run(job: Job) -> Result:
    model = load(job.source)
    try:
        with naming(job.source):
            result = _rewrite(model, job)
    except (RewriteError, UsageError) as error:
        raise type(error)(f"{job.source}: {error}") from error
    result.source, result.bytes_before = job.source, model.source.size if model.source else None
    save(model, job.destination)
    result.destination, result.bytes_after = job.destination, job.destination.stat().st_size
    return result


def _rewrite(model: Model, job: Job) -> Result:
    before, wanted = model.operator_counts(), format_named_by(job.destination)
    outputs = () if job.change_outputs is None else job.change_outputs.removesuffix(",").split(",")
    notes: list[str] = []
    sides = _nhwc_sides(job.switches, notes)
    edits = Edits(outputs=outputs, channels_last=bool(sides))
    notes += apply_edits(model, edits, nhwc_sides=sides).notes
    if wanted and wanted != format_named_by(job.source):
        notes += convert(model, wanted)
    passes = _passes(job, model.format, notes)
    result = rewrite_model(model, Options(passes=passes, fixed_shapes=True))
    if "generate_profile_data" in job.switches:
        add_profile_data(model)
    figures = result.figures[0]._replace(operators=before), result.figures[1]
    return replace(result, figures=figures, notes=[*notes, *result.notes])


def _nhwc_sides(switches: Collection[str], notes: list[str]) -> list[str]:
    named = [name for name in _SIDES if name in switches]
    if "convert_nchw_to_nhwc" in switches:
        return [_SIDES[name] for name in named]
    notes += [f"{name} has no effect without convert_nchw_to_nhwc" for name in named]
    return []


def _passes(job: Job, format_name: str, notes: list[str]) -> list[str]:
    group = set(O1).difference(job.turned_off) if "O1" in job.switches else ()
    chosen = []
    for name in PASS_SWITCHES:
        if name not in job.switches and name not in group:
            continue
        if (only := all_passes()[name].only_format) in (None, format_name):
            chosen.append(name)
        elif name in job.switches:
            raise UsageError(
                f"--{name} needs .{only} output: .{format_name} cannot hold its result"
            )
        else:
            notes.append(f"O1 runs without {name}, which needs .{only} output")
    selected = {each.name for each in select_passes(chosen)}
    for name in (name for name in chosen if name not in selected):
        rivals = ", ".join(sorted(n for n in selected if name in all_passes()[n].excludes))
        notes.append(f"{name} is left out, because it would undo {rivals}")
    return chosen
