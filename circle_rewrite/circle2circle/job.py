"""Running the switches on one file."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from circle_rewrite.circle2circle.switches import O1, PASS_SWITCHES, SPARSIFY
from circle_rewrite.conversion import convert, format_named_by
from circle_rewrite.edits import Edits, apply_edits
from circle_rewrite.edits.channels import to_channels_last
from circle_rewrite.errors import RewriteError, UsageError
from circle_rewrite.formats import add_profile_data, load, save
from circle_rewrite.formats.files import naming
from circle_rewrite.ir import Model
from circle_rewrite.options import Options
from circle_rewrite.passes import all_passes, select_passes
from circle_rewrite.pipeline import rewrite_model
from circle_rewrite.result import Result

_SIDES = {"nchw_to_nhwc_input_shape": "inputs", "nchw_to_nhwc_output_shape": "outputs"}


@dataclass(frozen=True)
class Job:
    source: Path
    destination: Path
    switches: Collection[str]
    """The names of those that are on."""
    change_outputs: str | None = None
    """Tensor names with commas between them."""

    def __post_init__(self) -> None:
        for name in self.switches:
            if name in SPARSIFY or (name in PASS_SWITCHES and name not in all_passes()):
                raise UsageError(f"--{name} is not implemented")
            if name in _SIDES and "convert_nchw_to_nhwc" not in self.switches:
                raise UsageError(f"--{name} needs --convert_nchw_to_nhwc")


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
    notes = convert(model, wanted) if wanted and wanted != format_named_by(job.source) else []
    passes = _passes(job.switches, model.format, notes)
    outputs = () if job.change_outputs is None else job.change_outputs.split(",")
    applied = apply_edits(model, Edits(outputs=outputs))
    if sides := [side for name, side in _SIDES.items() if name in job.switches]:
        to_channels_last(model, applied, sides)
    result = rewrite_model(model, Options(passes=passes))
    if "generate_profile_data" in job.switches:
        add_profile_data(model)
    result.operators_before, result.notes = before, [*notes, *applied.notes, *result.notes]
    return result


def _passes(switches: Collection[str], format_name: str, notes: list[str]) -> list[str]:
    chosen = []
    for name in PASS_SWITCHES:
        if name not in switches and not ("O1" in switches and name in O1):
            continue
        if (only := all_passes()[name].only_format) in (None, format_name):
            chosen.append(name)
        elif name in switches:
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
