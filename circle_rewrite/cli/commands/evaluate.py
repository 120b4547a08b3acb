import json
from typing import Any

import click

from circle_rewrite.cli.options import scaling_options
from circle_rewrite.cli.terminal import EXIT_FAILED, complain, say, show_table
from circle_rewrite.evaluation.evaluate import evaluate
from circle_rewrite.evaluation.figures import Evaluation
from circle_rewrite.support.limits import DEFAULT_TIMEOUT

_MOST_ROWS = 20


@click.command()
@click.argument("model", metavar="MODEL")
@click.argument("other", metavar="[OTHER]", required=False)
@click.option(
    "--data",
    metavar="LABELLED",
    required=True,
    help="A .npz, FILE.npz:KEY, a .csv, or a folder with one for each class.",
)
@click.option("--target", metavar="T", help="Run on this target's runtime. Default: LiteRT.")
@click.option("--runner", metavar="COMMAND", help="Run on your own board or simulator.")
@scaling_options
@click.option(
    "--timeout", type=float, default=DEFAULT_TIMEOUT, help="Seconds for each batch of samples."
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(model: str, other: str | None, as_json: bool, **options: Any) -> None:
    """Measure accuracy on samples, of one model or of two.

    Intervals are for 95% confidence. The exit status is 1 if an output is not finite, or if MODEL
    does no better than chance.
    """
    found = evaluate(model, other, **{k: v for k, v in options.items() if v is not None})
    if as_json:
        click.echo(json.dumps(found.as_json(), indent=2))
    else:
        _show(found)
    for failure in found.failures:
        complain(failure)
    if found.failures:
        raise SystemExit(EXIT_FAILED)


def _show(found: Evaluation) -> None:
    if found.classes:
        titles = ["accuracy"] if len(found.scores) == 1 else ["MODEL", "OTHER"]
        rows = ([name, count, *map(found.shown, scores)] for name, count, scores in found.classes)
        show_table(["class", "samples", *titles], rows, numeric=1 + len(titles))
        say()
    if found.changed:
        changes = (
            [each.name, "" if each.label is None else each.label, each.before, each.after]
            for each in found.changed[:_MOST_ROWS]
        )
        show_table(["changed sample", "label", "MODEL", "OTHER"], changes, numeric=3)
        if (more := len(found.changed) - _MOST_ROWS) > 0:
            say(f"and {more:,} more, which --json lists")
        say()
    for line in found.lines():
        say(line)
