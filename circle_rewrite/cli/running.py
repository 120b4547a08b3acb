"""Takes the models of one call through the pipeline, alone or as a batch."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from circle_rewrite.cli import summary
from circle_rewrite.cli.edit_options import edit_options
from circle_rewrite.cli.options import (
    accuracy_options,
    budget_options,
    pass_options,
    run_options,
    stream_options,
    verify_options,
)
from circle_rewrite.cli.sections import group
from circle_rewrite.cli.terminal import EXIT_FAILED, EXIT_UNUSABLE, complain, warn
from circle_rewrite.errors import OUT_OF_MEMORY, ModelError, RewriteError
from circle_rewrite.pipeline.config import Config, Settings, config_at
from circle_rewrite.pipeline.options import Options
from circle_rewrite.pipeline.result import Result
from circle_rewrite.pipeline.run import rewrite_file
from circle_rewrite.report import Entry, check_report_name, entry_of, failed_entry, write_report
from circle_rewrite.report.entries import grouped

Rewrite = Callable[[Path, Path, Options], Result]

model_options = group(
    pass_options,
    budget_options,
    accuracy_options,
    edit_options,
    stream_options,
    verify_options,
    run_options,
)
pipeline_options = group(
    click.argument(
        "sources",
        metavar="IN...",
        nargs=-1,
        required=True,
        type=click.Path(path_type=Path, readable=False),
    ),
    click.option(
        "-o", "--output", metavar="OUT", required=True, help="A file, or a folder for several."
    ),
    model_options,
)


def run_models(
    sources: Sequence[Path],
    output: str,
    force: bool = False,
    config: Path | None = None,
    kind: type[Options] = Options,
    rewrite: Rewrite = rewrite_file,
    **flags: Any,
) -> None:
    if not output:
        raise click.BadParameter("it is empty", param_hint="-o")
    if flags.get("verify") is False:
        flags["verify_data"] = flags["runner"] = None
    settings = replace(config_at(config), kind=kind)
    run = settings.run | {k: flags.pop(k) for k in ("jobs", "scheduler", "report") if k in flags}
    reports = run.get("report", ())
    for report in reports:
        check_report_name(report)

    is_one_file = len(sources) == 1 and not sources[0].is_dir()
    if is_one_file and not (output.endswith(("/", os.sep)) or Path(output).is_dir()):
        entries = [_run_one(sources[0], Path(output), settings, flags, rewrite, bool(reports))]
    else:
        from circle_rewrite.cli.batches import run_many

        entries = run_many(sources, Path(output), settings, flags, run, force)
    for line in settings.unused_overrides():
        warn(line)
    for entry in entries:
        for error in grouped(entry["errors"]):
            complain(error)
    for report in reports:
        write_report(entries, report)
    if any(entry["status"] == "failed" for entry in entries):
        raise SystemExit(
            EXIT_UNUSABLE if is_one_file and "before" not in entries[0] else EXIT_FAILED
        )


def _run_one(
    source: Path, output: Path, config: Config, flags: Settings, rewrite: Rewrite, detailed: bool
) -> Entry:
    options = config.options_for(source, Path(source.name), flags).checked()
    try:
        entry = entry_of(rewrite(source, output, options), detailed=detailed)
    except (ModelError, RewriteError) as error:
        return failed_entry(source, str(error))
    except MemoryError:
        return failed_entry(source, f"{source}: {OUT_OF_MEMORY}")
    summary.show_model(entry)
    return entry
