import click

from circle_rewrite.cli.terminal import say
from circle_rewrite.formats import FORMATS, load, save, stale_entries
from circle_rewrite.formats.files import format_named_by, naming
from circle_rewrite.passes.circle.conversion import convert


@click.command()
@click.argument("source", metavar="IN")
@click.argument("destination", metavar="OUT")
def command(source: str, destination: str) -> None:
    """Convert between .tflite and .circle.

    The extension of OUT names the format. Without one, it is the format that IN does not have.
    """
    model = load(source)
    before = model.format
    after = format_named_by(destination) or next(name for name in FORMATS if name != before)
    with naming(source):
        notes = convert(model, after)
    save(model, destination)
    say(f"{source} ({before}) -> {destination} ({after})")
    notes += [f"dropped the stale metadata {entry.name}" for entry in stale_entries(model)]
    for note in notes:
        say(f"note: {note}")
