"""The progress bar, for a batch and for long work on one model."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

_OWNER = "CIRCLE_REWRITE_PROGRESS"
"""Set while a bar is up. The workers of a batch inherit it, so only the outermost bar is drawn."""


@contextmanager
def progress_bar(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """On standard error, if that is a terminal."""
    if not sys.stderr.isatty() or _OWNER in os.environ:
        yield lambda steps: None
        return
    os.environ[_OWNER] = label
    try:
        with click.progressbar(length=total, label=label, file=sys.stderr, show_pos=True) as bar:
            yield bar.update
    finally:
        del os.environ[_OWNER]


def clear_bar() -> None:
    """Makes room for a line of output. The next step draws the bar again below it."""
    if _OWNER in os.environ:
        click.echo("\r\033[K", nl=False, err=True)
