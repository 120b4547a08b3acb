"""Many models in one call."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, as_completed
from pathlib import Path
from typing import Any

from circle_rewrite.batch.jobs import Job
from circle_rewrite.batch.planning import plan
from circle_rewrite.batch.stamps import Stamp, recipe_of
from circle_rewrite.config import Config, Settings, load_config
from circle_rewrite.errors import UsageError
from circle_rewrite.formats import StrPath
from circle_rewrite.options import C_EXTENSIONS
from circle_rewrite.report import Entry, failed_entry


def optimize_all(
    inputs: StrPath | Iterable[StrPath],
    output: StrPath,
    *,
    executor: Executor | None = None,
    config: StrPath | None = None,
    force: bool = False,
    **options: Any,
) -> list[Entry]:
    """Optimize files and folders into the folder `output`, and return each model's report entry.

    The work runs on `executor`, or here if there is none. A bad file fails alone, and one that
    was already done with the same options is skipped unless `force` is set.
    """
    paths = [Path(inputs)] if isinstance(inputs, str | os.PathLike) else list(map(Path, inputs))
    settings = load_config(Path(config)) if config else Config()
    return run_jobs(make_jobs(paths, Path(output), settings, options, force), executor)


def make_jobs(
    inputs: Sequence[Path], output: Path, config: Config, flags: Settings, force: bool
) -> list[Job]:
    """Raises UsageError before any work is done if the call is wrong."""
    jobs = []
    recipes: dict[str, str | None] = {}
    sources = plan(inputs, output)
    for relative, source in sources.items():
        options = config.options_for(source, relative, flags).checked()
        if options.c_array not in (None, *C_EXTENSIONS) and len(sources) > 1:
            raise UsageError(f"{options.c_array}: for several models, give only the extension")
        if (key := repr(options)) not in recipes:
            recipes[key] = recipe_of(options)
        stamp = Stamp.of(output.absolute(), relative, recipe) if (recipe := recipes[key]) else None
        jobs.append(Job(source, output / relative, options, stamp, force))
    return jobs


def run_jobs(
    jobs: Sequence[Job],
    executor: Executor | None,
    on_done: Callable[[Entry], None] = lambda _: None,
) -> list[Entry]:
    """The entries in the order of the jobs, whatever order they finish in."""
    entries = {}
    for index, entry in _finished(jobs, executor):
        entries[index] = entry
        on_done(entry)
    return [entries[index] for index in range(len(jobs))]


def _finished(jobs: Sequence[Job], executor: Executor | None) -> Iterator[tuple[int, Entry]]:
    if executor is None:
        yield from enumerate(job.run() for job in jobs)
        return
    futures = {executor.submit(job.run): index for index, job in enumerate(jobs)}
    try:
        for future in as_completed(futures):
            source = jobs[futures[future]].source
            error = future.exception()
            lost = f"{source}: its worker failed: {type(error).__name__}: {error}"
            yield futures[future], failed_entry(source, lost) if error else future.result()
    finally:
        for future in futures:
            future.cancel()
