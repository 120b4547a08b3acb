"""Printing. Names come from files, so nothing printed may act as markup or as an escape code."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count

import click
from rich import box
from rich.console import Console
from rich.table import Table

EXIT_FAILED = 1
EXIT_UNUSABLE = 2
_WIDTH_OFF_TERMINAL = 160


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


def show_table(
    headers: Sequence[str], *sections: Iterable[Sequence[object]], numeric: int = 0
) -> None:
    """Print rows, with a gap between sections. The last `numeric` columns are right-aligned."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for position, header in enumerate(headers):
        is_number = position >= len(headers) - numeric
        table.add_column(header, justify="right" if is_number else "left", overflow="fold")
    for rows in sections:
        for row in rows:
            table.add_row(
                *(f"{cell:,}" if isinstance(cell, int) else printable(str(cell)) for cell in row)
            )
        table.add_section()
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = _WIDTH_OFF_TERMINAL
    console.print(table)


@contextmanager
def progress(total: int) -> Iterator[Callable[[Sequence[str]], None]]:
    """Gives a function to call with the lines of each finished item. A terminal also gets a bar."""
    console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
    numbers = count(1)
    if not console.is_terminal:

        def print_plainly(lines: Sequence[str]) -> None:
            for line in (f"[{next(numbers)}/{total}] {lines[0]}", *lines[1:]):
                say(line)

        yield print_plainly
        return
    from rich.progress import MofNCompleteColumn, Progress  # Slow to import, and seldom needed.

    # No refresh thread, since worker processes are forked while the bar is up.
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, auto_refresh=False) as bar:
        task = bar.add_task("optimizing", total=total)

        def print_above_bar(lines: Sequence[str]) -> None:
            console.print("\n".join(map(printable, lines)))
            bar.update(task, advance=1, refresh=True)

        yield print_above_bar
