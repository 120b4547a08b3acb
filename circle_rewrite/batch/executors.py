"""Where the jobs of a batch run."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager

from circle_rewrite.errors import UsageError
from circle_rewrite.support.atomic import discard_staged


def usable_cores() -> int:
    # A container or a build system may allow fewer cores than the machine has.
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def process_pool(workers: int) -> Iterator[Executor]:
    pool = ProcessPoolExecutor(workers, initializer=_end_with_parent)
    try:
        yield pool
    except BaseException:
        for worker in multiprocessing.active_children():
            worker.terminate()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _end_with_parent() -> None:
    """Left alone, a worker goes on after Ctrl-C, and waits for ever for a killed parent."""
    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, _abandon)

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            _abandon()

    threading.Thread(target=watch, daemon=True).start()


def _abandon(*_: object) -> None:
    discard_staged()
    os._exit(1)


@contextmanager
def dask_cluster(address: str) -> Iterator[Executor]:
    try:
        from distributed import Client
    except ImportError as error:
        raise UsageError("a scheduler needs Dask: install circle-rewrite's `dask` extra") from error
    try:
        client = Client(address, timeout=15, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot reach the Dask scheduler at {address}: {error}") from error
    with client:
        yield client.get_executor(pure=False)
