"""Several models in one call."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path

from circle_rewrite.batch.executors import dask_cluster, usable_cores
from circle_rewrite.batch.planning import make_jobs
from circle_rewrite.batch.running import run_in_processes, run_jobs
from circle_rewrite.batch.stamps import leftovers
from circle_rewrite.cli import summary
from circle_rewrite.cli.terminal import say, warn
from circle_rewrite.pipeline.config import Config, Settings
from circle_rewrite.report import Entry
from circle_rewrite.support.progress import clear_bar, progress_bar


def run_many(
    sources: Sequence[Path],
    output: Path,
    config: Config,
    flags: Settings,
    run: Settings,
    force: bool,
) -> list[Entry]:
    jobs = make_jobs(sources, output, config, flags, force)
    workers = min(run.get("jobs") or usable_cores(), len(jobs))
    numbers = count(1)
    with progress_bar("models", len(jobs)) as advance:

        def show(entry: Entry) -> None:
            first, *others = summary.model_lines(entry)
            clear_bar()
            for line in (f"[{next(numbers)}/{len(jobs)}] {first}", *others):
                say(line)
            advance(1)

        if "scheduler" in run:
            with dask_cluster(run["scheduler"]) as cluster:
                entries = run_jobs(jobs, cluster, show)
        elif workers > 1:
            entries = run_in_processes(jobs, workers, show)
        else:
            entries = run_jobs(jobs, None, show)
    summary.show_totals(entries)
    for line in leftovers(output, {job.destination for job in jobs}):
        warn(line)
    return entries
