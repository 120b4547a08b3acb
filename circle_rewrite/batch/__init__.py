"""Many models in one call."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable
from concurrent.futures import Executor
from pathlib import Path
from typing import TYPE_CHECKING

from circle_rewrite.batch.planning import make_jobs
from circle_rewrite.batch.running import run_jobs
from circle_rewrite.batch.stamps import leftovers
from circle_rewrite.formats import StrPath
from circle_rewrite.pipeline.config import NO_CONFIG, load_config
from circle_rewrite.report import Entry

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from circle_rewrite.pipeline.keywords import BatchKeywords


def optimize_all(
    inputs: StrPath | Iterable[StrPath],
    output: StrPath,
    *,
    executor: Executor | None = None,
    config: StrPath | None = None,
    force: bool = False,
    **options: Unpack[BatchKeywords],
) -> list[Entry]:
    """Optimize files and folders into the folder `output`, and return each model's report entry.

    The work runs on `executor`, or here if there is none. A bad file fails alone, and one that
    was already done with the same options is skipped unless `force` is set.
    """
    paths = [Path(inputs)] if isinstance(inputs, str | os.PathLike) else list(map(Path, inputs))
    settings = load_config(Path(config)) if config else NO_CONFIG
    jobs = make_jobs(paths, Path(output), settings, dict(options), force)
    destinations = {job.destination for job in jobs}
    for line in (*settings.unused_overrides(), *leftovers(Path(output), destinations)):
        warnings.warn(line, stacklevel=2)
    return run_jobs(jobs, executor)
