"""`optimize` for several models."""

from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from circle_rewrite.batch import executors, make_jobs, run_jobs
from circle_rewrite.cli import summary
from circle_rewrite.cli.terminal import progress
from circle_rewrite.config import Config, Settings
from circle_rewrite.report import Entry


def optimize_many(
    sources: Sequence[Path],
    output: Path,
    config: Config,
    flags: Settings,
    run: Settings,
    force: bool,
) -> list[Entry]:
    jobs = make_jobs(sources, output, config, flags, force)
    with _executor(run, len(jobs)) as executor, progress(len(jobs)) as advance:
        entries = run_jobs(jobs, executor, lambda entry: advance(summary.model_lines(entry)))
    summary.show_totals(entries)
    return entries


def _executor(run: Settings, job_count: int) -> AbstractContextManager[Executor | None]:
    if "scheduler" in run:
        return executors.dask_cluster(run["scheduler"])
    workers = min(run.get("jobs") or executors.usable_cores(), job_count)
    return executors.process_pool(workers) if workers > 1 else nullcontext()
