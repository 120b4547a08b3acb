"""Printing. Names come from files, so nothing printed may act as markup or as an escape code."""

from collections.abc import Iterable, Sequence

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
