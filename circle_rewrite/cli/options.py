"""The flags that commands share. Their parameters are named like the fields of Options."""

from pathlib import Path
from typing import Any

import click
from click import option
from click.core import ParameterSource

from circle_rewrite.cli.sections import group
from circle_rewrite.pipeline.options import STATE_FORMS
from circle_rewrite.quantization.request import MODES


def given(flags: dict[str, Any]) -> dict[str, Any]:
    """Those that were typed, and so win over the configuration file."""
    source = click.get_current_context().get_parameter_source
    return {k: v for k, v in flags.items() if source(k) is ParameterSource.COMMANDLINE}


def _numbers(text: str) -> tuple[float, ...]:
    return tuple(map(float, text.split(",")))


def _percent(text: str) -> float:
    return float(str(text).removesuffix("%"))


config_option = option(
    "--config",
    type=click.Path(path_type=Path),
    help="Default: circle-rewrite.toml or pyproject.toml here.",
)
clock_option = option("--clock", metavar="80MHz", help="Estimate milliseconds at this clock.")

pass_options = group(
    option("--passes", multiple=True, metavar="A,B|none", help="Run these, not the default ones."),
    option("--enable", multiple=True, metavar="A,B", help="Also run these passes."),
    option("--disable", multiple=True, metavar="A,B", help="Do not run these passes."),
    option("--exact", is_flag=True, help="Only make rewrites that keep every bit."),
    option("--fixed-shapes", is_flag=True, help="The app never resizes a static input."),
    option("--rules", multiple=True, metavar="FILE.py", help="Also apply your own rules."),
    option(
        "--target",
        metavar="T",
        help="tflm, cortex-m4, cortex-m55, esp32-s3, ethos-u, gpu, onert or a FILE.toml.",
    ),
    option("--runtime", metavar="VERSION", help="Make it load on this TFLite release, as in 2.7."),
    heading="Target and passes",
)

budget_options = group(
    option("--max-ram", metavar="SIZE|min", help="Make the whole arena fit, as in 256KB."),
    option("--max-flash", metavar="SIZE|min", help="Make the file fit, as in 400KB."),
    option("--max-instructions", metavar="N", help="For one call, as in 2.5M."),
    option(
        "--max-slowdown", type=_percent, metavar="PERCENT", help="For less memory. Default: 15."
    ),
    clock_option,
    heading="Budgets",
)

stream_options = group(
    option(
        "--stream",
        type=click.IntRange(1),
        metavar="HOP",
        help="Take only so many new frames of a sliding window in a call.",
    ),
    option("--time-axis", multiple=True, metavar="[INPUT=]AXIS", help="For --stream. Repeatable."),
    option("--state", type=click.Choice(STATE_FORMS), help="io: as inputs and outputs."),
    heading="Streaming",
)

scaling_options = group(
    option(
        "--pixel-range",
        type=_numbers,
        metavar="LOW,HIGH",
        help="What the model takes for black and white, as in -1,1.",
    ),
    option("--mean", type=_numbers, metavar="R,G,B", help="Subtract this from the pixels."),
    option("--std", type=_numbers, metavar="R,G,B", help="Then divide them by this."),
)

accuracy_options = group(
    option("--quantize", type=click.Choice(MODES), help="int8 and int16 need samples."),
    option("--calibrate", metavar="SAMPLES", help="A .npz, a .csv, or a folder of samples."),
    option("--data", metavar="LABELLED", help="Measure accuracy on these, before and after."),
    scaling_options,
    option("--min-snr", type=float, metavar="DB", help="What each output has to keep."),
    option("--max-accuracy-loss", type=float, metavar="POINTS", help="What --data may lose."),
    option("--keep-float", multiple=True, metavar="NAME", help="Do not quantize this operator."),
    heading="Quantization and accuracy",
)

verify_options = group(
    option("--verify/--no-verify", help="Run both models, and write nothing if results differ."),
    option("--verify-data", metavar="SAMPLES", help="Verify with these samples too."),
    option("--runner", metavar="COMMAND", help="Verify on your own board or simulator too."),
    option("--strict", is_flag=True, help="Fail if unverified, or if operators stay on the CPU."),
    option(
        "--tolerance", type=float, metavar="SHARE", help="Accept this share of each output's range."
    ),
    option("--timeout", type=float, metavar="SECONDS", help="For each run of the interpreter."),
    heading="Verification",
)

run_options = group(
    option("--report", multiple=True, metavar="FILE", help="Write a .json or .html. Repeatable."),
    option(
        "--jobs", "-j", type=click.IntRange(1), metavar="N", help="Processes. Default: all cores."
    ),
    option("--scheduler", metavar="ADDRESS", help="Run a batch on this Dask cluster."),
    option("--force", is_flag=True, help="Also redo the models of a batch that are up to date."),
    config_option,
    heading="The run",
)

file_options = group(
    option("--allow-partial", is_flag=True, help="Write it even if the target cannot run it all."),
    option("--c-array", metavar="FILE.cc", help="Also write it as a C array, with a header."),
)
