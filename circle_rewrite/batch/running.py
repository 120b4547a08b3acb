"""Running the jobs of a batch so that each can only fail alone."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, as_completed
from contextlib import nullcontext, suppress
from itertools import islice

from circle_rewrite.batch.executors import process_pool
from circle_rewrite.batch.jobs import Job
from circle_rewrite.report import Entry, failed_entry

OnDone = Callable[[Entry], None]


def run_jobs(
    jobs: Sequence[Job], executor: Executor | None, on_done: OnDone = lambda _: None
) -> list[Entry]:
    """The entries in the order of the jobs, whatever order they finish in."""
    return _collected(_finished(dict(enumerate(jobs)), executor), on_done)


def run_in_processes(jobs: Sequence[Job], workers: int, on_done: OnDone) -> list[Entry]:
    """As `run_jobs`, and a process that is killed, say for its memory, fails its own file alone."""

    def finished() -> Iterator[tuple[int, Entry]]:
        waiting, suspects = dict(enumerate(jobs)), 0
        while waiting:
            # One dead process breaks a whole pool. The jobs that were running go again, singly.
            batch = dict(islice(waiting.items(), 1 if suspects else None))
            with process_pool(min(workers, len(batch))) as pool:
                for index, entry in _finished(batch, pool, retry=len(batch) > 1):
                    del waiting[index]
                    yield index, entry
            suspects = suspects - 1 if suspects else workers

    return _collected(finished(), on_done)


def _collected(finished: Iterable[tuple[int, Entry]], on_done: OnDone) -> list[Entry]:
    entries = {}
    for index, entry in finished:
        entries[index] = entry
        on_done(entry)
    return [entries[index] for index in sorted(entries)]


def _finished(
    jobs: dict[int, Job], executor: Executor | None, retry: bool = False
) -> Iterator[tuple[int, Entry]]:
    """With `retry`, the jobs that a broken executor lost are left out."""
    if executor is None:
        yield from ((index, job.run()) for index, job in jobs.items())
        return
    futures = {}
    try:
        with suppress(BrokenExecutor) if retry else nullcontext():
            for index, job in jobs.items():
                futures[executor.submit(job.run)] = index
        for future in as_completed(futures):
            index, error = futures[future], future.exception()
            if error is None:
                yield index, future.result()
            elif not (retry and isinstance(error, BrokenExecutor)):
                source = jobs[index].source
                yield index, failed_entry(source, f"{source}: its worker failed: {error!r}")
    finally:
        for future in futures:
            future.cancel()
