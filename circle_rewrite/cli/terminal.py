"""Printing. Names come from files, so nothing printed may act as markup or as an escape code."""

from collections.abc import Iterable, Sequence
from itertools import chain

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

    A row is always one line, for grep.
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
