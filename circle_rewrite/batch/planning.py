"""Which files a batch reads, with which options, and where each result goes."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from circle_rewrite.batch.jobs import Job
from circle_rewrite.batch.stamps import Stamp, recipe_of
from circle_rewrite.errors import UsageError
from circle_rewrite.pipeline.config import Config, Settings
from circle_rewrite.pipeline.options import C_EXTENSIONS

_EXTENSIONS = (".tflite", ".circle")


def make_jobs(
    inputs: Sequence[Path], output: Path, config: Config, flags: Settings, force: bool
) -> list[Job]:
    """Raises UsageError before any work is done if the call is wrong."""
    jobs = []
    recipes: dict[str, str | None] = {}
    sources = _plan(inputs, output)
    for relative, source in sources.items():
        options = config.options_for(source, relative, flags).checked()
        if options.c_array not in (None, *C_EXTENSIONS) and len(sources) > 1:
            raise UsageError(f"{options.c_array}: for several models, give only the extension")
        if (key := repr(vars(options))) not in recipes:
            recipes[key] = recipe_of(options)
        name = relative.with_suffix(".c") if options.writes_c else relative
        destination = output / name
        stamp = Stamp.of(output.absolute(), name, recipe) if (recipe := recipes[key]) else None
        jobs.append(Job(source, destination, options, stamp, force))
    _refuse_shared_outputs(jobs)
    return jobs


def _refuse_shared_outputs(jobs: Sequence[Job]) -> None:
    """Through a link, or as C arrays, results with different names may be one file."""
    writers: dict[str, Job] = {}
    for job in jobs:
        for path in job.options.files_for(job.destination):
            if (other := writers.setdefault(os.path.realpath(path), job)) is not job:
                raise UsageError(f"{other.source} and {job.source} would both be written to {path}")


def _plan(inputs: Iterable[Path], output: Path) -> dict[Path, Path]:
    """The source of each result, by the result's path below `output`."""
    if output.exists() and not output.is_dir():
        raise UsageError(f"{output}: it is a file, and the results need a folder")
    sources: dict[Path, Path] = {}
    by_folded_name: dict[str, tuple[Path, str]] = {}
    for given in inputs:
        folder = given if given.is_dir() else given.parent
        root = os.path.realpath(folder)
        found = list(_walk(given, output)) if given.is_dir() else [given]
        if not found:
            raise UsageError(f"{given}: there is no .tflite or .circle file in it")
        for source in found:
            relative = source.relative_to(folder)
            # Names that differ in case alone are one file on Windows and macOS, unless they
            # already live side by side.
            folded = relative.as_posix().casefold()
            other, its_root = by_folded_name.setdefault(folded, (source, root))
            if its_root != root:
                raise UsageError(
                    f"{other} and {source} would both be written to {output / relative}"
                )
            sources[relative] = source
    _refuse_overwriting_inputs(sources, output)
    return sources


def _walk(folder: Path, output: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise UsageError(f"{error.filename}: {error.strerror}")

    results = os.path.realpath(output)
    for parent, folders, files in os.walk(folder, onerror=refuse):
        visible = (name for name in folders if not name.startswith("."))
        folders[:] = sorted(n for n in visible if os.path.realpath(Path(parent, n)) != results)
        for name in sorted(files):
            # macOS puts a "._" file of attributes beside every file that it copies.
            if name.lower().endswith(_EXTENSIONS) and not name.startswith("._"):
                yield Path(parent, name)


def _refuse_overwriting_inputs(sources: dict[Path, Path], output: Path) -> None:
    by_place = {os.path.realpath(source): source for source in sources.values()}
    for relative, source in sources.items():
        place = os.path.realpath(output / relative)
        if place in by_place and place != os.path.realpath(source):
            raise UsageError(f"the result of {source} would overwrite the input {by_place[place]}")
