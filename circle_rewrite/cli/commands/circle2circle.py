from os.path import expanduser
from pathlib import Path
from typing import Any

import click

from circle_rewrite.circle2circle import Job, read_onecc, run
from circle_rewrite.circle2circle.onecc import SECTION, Onecc
from circle_rewrite.circle2circle.switches import FLAGS, PASS_SWITCHES, SPARSIFY
from circle_rewrite.cli.summary import show_model
from circle_rewrite.cli.terminal import warn
from circle_rewrite.passes import all_passes
from circle_rewrite.report import entry_of
from circle_rewrite.version import __version__

_SHORT = {"generate_profile_data": ["-p"], "verbose": ["-V"]}


def _switches() -> list[click.Parameter]:
    passes = all_passes()
    summaries = {n: passes[n].summary if n in passes else "Not implemented." for n in PASS_SWITCHES}
    flags = [
        click.Option([name, f"--{name}", *_SHORT.get(name, ())], is_flag=True, help=text)
        for name, text in (FLAGS | summaries).items()
    ]
    return [*flags, *(click.Option([f"--{name}"], help="Not implemented.") for name in SPARSIFY)]


@click.command(params=_switches(), options_metavar="[SWITCH...]")
@click.argument("paths", metavar="IN OUT", nargs=-1)
@click.option("--change_outputs", metavar="A,B", help="End the main graph at these tensors.")
@click.option("-O", "group", type=click.Choice(["1"]), help="-O1 and -O 1 are --O1.")
@click.option("-C", "--config", type=click.Path(path_type=Path), help="A onecc file.")
@click.option("-S", "--section", default=SECTION, show_default=True, help="Its section to read.")
@click.option("-i", "--input_path", metavar="IN", help="As one-optimize spells IN.")
@click.option("-o", "--output_path", metavar="OUT", help="As one-optimize spells OUT.")
@click.version_option(__version__, "-v", "--version", prog_name="circle-rewrite")
def command(paths: tuple[str, ...], config: Path | None, section: str, **given: Any) -> None:
    """Run just the passes that circle2circle's switches name."""
    given["O1"] |= bool(given.pop("group"))
    onecc = read_onecc(config, section) if config else Onecc()
    flagged = {key: given.pop(key) for key in ("input_path", "output_path", "change_outputs")}
    texts = onecc.texts | {key: text for key, text in flagged.items() if text is not None}
    if paths and (flagged["input_path"] or flagged["output_path"]):
        raise click.UsageError("give the files either as IN OUT or with -i and -o")
    files = paths or [
        expanduser(texts[key]) for key in ("input_path", "output_path") if key in texts
    ]
    if len(files) != 2:
        raise click.UsageError("give IN and OUT, or input_path and output_path in a onecc file")
    switches = onecc.switches + [name for name, on in given.items() if on not in (None, False)]
    source, destination = map(Path, files)
    result = run(Job(source, destination, switches, texts.get("change_outputs"), onecc.turned_off))
    warnings, result.notes = onecc.notes + result.notes, []
    if "verbose" in switches:
        show_model(entry_of(result, detailed=False))
    if "mute_warnings" not in switches:
        for warning in warnings:
            warn(warning)
