import os
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from circle_rewrite.cli import summary
from circle_rewrite.cli.batches import optimize_many
from circle_rewrite.cli.edit_options import edit_options
from circle_rewrite.cli.terminal import EXIT_FAILED, EXIT_UNUSABLE, warn
from circle_rewrite.errors import OUT_OF_MEMORY, ModelError, RewriteError
from circle_rewrite.pipeline.config import Config, Settings, find_config, load_config
from circle_rewrite.pipeline.run import rewrite_file
from circle_rewrite.quantization.request import MODES
from circle_rewrite.report import Entry, check_report_name, entry_of, failed_entry, write_report


@click.command()
@click.argument(
    "sources",
    metavar="IN...",
    nargs=-1,
    required=True,
    type=click.Path(path_type=Path, readable=False),
)
@click.option(
    "-o", "--output", metavar="OUT", required=True, help="A file, or a folder for several."
)
@click.option(
    "--passes", multiple=True, metavar="A,B|none", help="Run these instead of the default passes."
)
@click.option("--enable", multiple=True, metavar="A,B", help="Also run these passes.")
@click.option("--disable", multiple=True, metavar="A,B", help="Do not run these passes.")
@click.option("--exact", is_flag=True, help="Only make rewrites that keep every bit.")
@click.option("--fixed-shapes", is_flag=True, help="The app never resizes a static input.")
@click.option("--rules", multiple=True, metavar="FILE.py", help="Also apply your own rules.")
@click.option(
    "--target",
    metavar="T",
    help="Make it run on tflm, cortex-m4, cortex-m55, ethos-u, gpu, or your FILE.toml.",
)
@click.option(
    "--runtime", metavar="VERSION", help="Make it load on this TFLite release, as in 2.7."
)
@click.option(
    "--allow-partial", is_flag=True, help="Write it even if the target cannot run all of it."
)
@click.option(
    "--max-ram", metavar="SIZE|min", help="Tile it until the whole arena fits, as in 256KB."
)
@click.option(
    "--max-slowdown",
    type=lambda text: float(str(text).removesuffix("%")),
    metavar="PERCENT",
    help="What tiling may cost. Default: 15.",
)
@click.option("--quantize", type=click.Choice(MODES), help="int8 and int16 need --calibrate.")
@click.option("--calibrate", metavar="SAMPLES", help="As for --verify-data, or a folder of images.")
@click.option(
    "--pixel-range",
    type=lambda text: tuple(map(float, text.split(","))),
    metavar="LOW,HIGH",
    help="What the model takes for black and white, as in -1,1.",
)
@click.option("--min-snr", type=float, metavar="DB", help="Use 16 bits where needed to keep this.")
@click.option("--c-array", metavar="FILE.cc", help="Also write it as a C array, with a header.")
@click.option("--verify/--no-verify", help="Run both models, and write nothing if results differ.")
@click.option(
    "--verify-data",
    metavar="PATH",
    help="Verify with these samples too (.npz, or a folder of .npy).",
)
@click.option("--runner", metavar="COMMAND", help="Verify on your own board or simulator too.")
@click.option("--strict", is_flag=True, help="Fail if unverified, or if operators stay on the CPU.")
@click.option("--tolerance", type=float, help="Accept this share of each output's range.")
@click.option("--timeout", type=float, metavar="SECONDS", help="For each run of the interpreter.")
@click.option(
    "--report", multiple=True, metavar="FILE", help="Write a .json or .html report. Repeatable."
)
@click.option(
    "--jobs", "-j", type=click.IntRange(1), help="Processes for a batch. Default: all cores."
)
@click.option("--scheduler", metavar="ADDRESS", help="Run a batch on this Dask cluster.")
@click.option("--force", is_flag=True, help="Also redo the models of a batch that are up to date.")
@click.option(
    "--config",
    type=click.Path(path_type=Path),
    help="Default: circle-rewrite.toml or pyproject.toml here.",
)
@edit_options
@click.pass_context
def command(
    context: click.Context,
    /,
    sources: tuple[Path, ...],
    output: str,
    force: bool,
    config: Path | None,
    **flags: Any,
) -> None:
    """Rewrite models: fewer operators, the same results.

    With several inputs, a folder, or an OUT that ends in a slash, OUT is a folder.
    """
    given = {
        k: v
        for k, v in flags.items()
        if context.get_parameter_source(k) is ParameterSource.COMMANDLINE
    }
    if not output:
        raise click.BadParameter("it is empty", param_hint="-o")
    if given.get("verify") is False:
        given["verify_data"] = given["runner"] = None
    settings = load_config(config) if config else find_config(Path())
    run = settings.run | {
        key: given.pop(key) for key in ("jobs", "scheduler", "report") if key in given
    }
    reports = run.get("report", ())
    for report in reports:
        check_report_name(report)

    is_one_file = len(sources) == 1 and not sources[0].is_dir()
    if is_one_file and not (output.endswith(("/", os.sep)) or Path(output).is_dir()):
        entries = [_optimize_one(sources[0], Path(output), settings, given, detailed=bool(reports))]
    else:
        entries = optimize_many(sources, Path(output), settings, given, run, force)
    for globs in settings.unused_overrides():
        warn(f"the [[override]] for {', '.join(globs)} matches no model")
    summary.show_errors(entries)
    for report in reports:
        write_report(entries, report)
    if any(entry["status"] == "failed" for entry in entries):
        context.exit(EXIT_UNUSABLE if is_one_file and "before" not in entries[0] else EXIT_FAILED)


def _optimize_one(
    source: Path, output: Path, config: Config, flags: Settings, detailed: bool
) -> Entry:
    options = config.options_for(source, Path(source.name), flags).checked()
    try:
        entry = entry_of(rewrite_file(source, output, options), detailed=detailed)
    except (ModelError, RewriteError) as error:
        return failed_entry(source, str(error))
    except MemoryError:
        return failed_entry(source, f"{source}: {OUT_OF_MEMORY}")
    summary.show_model(entry)
    return entry
