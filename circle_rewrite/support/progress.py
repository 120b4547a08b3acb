"""A progress bar for long work on one model."""

import multiprocessing
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click


@contextmanager
def progress_bar(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Only on a terminal, and not from the workers of a batch, which has a bar of its own."""
    is_hidden = not sys.stderr.isatty() or multiprocessing.parent_process() is not None
    with click.progressbar(length=total, label=label, file=sys.stderr, hidden=is_hidden) as bar:
        yield bar.update
