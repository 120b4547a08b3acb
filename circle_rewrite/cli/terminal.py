"""Printing. Names come from files, so nothing printed may act as markup or as an escape code."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, count

import click

EXIT_FAILED = 1
EXIT_UNUSABLE = 2
_LONGEST_RULE = 60


def printable(text: str) -> str:
    return (
        text
        if text.isprintable()
        else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    )


def say(line: str = "") -> None:
    click.echo(printable(line))


def complain(line: str) -> None:
    click.echo(f"error: {printable(line)}", err=True)


def warn(line: str) -> None:
    click.echo(f"warning: {printable(line)}", err=True)


def show_table(
    headers: Sequence[str], *sections: Iterable[Sequence[object]], numeric: int = 0
) -> None:
    """Print rows, with a rule above each section. The last `numeric` columns are right-aligned.

    A row is always one line, for grep. Rich would fold it, and add a tenth to a run's time.
    """
    blocks = [[list(map(_cell, row)) for row in rows] for rows in ([headers], *sections)]
    widths = [max(map(len, column)) for column in zip(*chain(*blocks), strict=True)]
    sides = "<" * (len(headers) - numeric) + ">" * numeric
    lines = []
    for number, block in enumerate(blocks):
        if number:
            lines.append("  ".join("-" * min(width, _LONGEST_RULE) for width in widths))
        for row in block:
            cells = zip(row, sides, widths, strict=True)
            lines.append("  ".join(f"{cell:{side}{width}}" for cell, side, width in cells).rstrip())
    click.echo("\n".join(lines))


def _cell(content: object) -> str:
    return f"{content:,}" if isinstance(content, int) else printable(str(content))


@contextmanager
def progress(total: int) -> Iterator[Callable[[Sequence[str]], None]]:
    """Gives a function to call with the lines of each finished item. A terminal also gets a bar."""
    numbers = count(1)
    if not sys.stdout.isatty():

        def print_plainly(lines: Sequence[str]) -> None:
            for line in (f"[{next(numbers)}/{total}] {lines[0]}", *lines[1:]):
                say(line)

        yield print_plainly
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
    # No refresh thread, since worker processes are forked while the bar is up.
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, auto_refresh=False) as bar:
        task = bar.add_task("optimizing", total=total)

        def print_above_bar(lines: Sequence[str]) -> None:
            console.print("\n".join(map(printable, lines)))
            bar.update(task, advance=1, refresh=True)

        yield print_above_bar
