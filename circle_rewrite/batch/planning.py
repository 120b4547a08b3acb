"""Which files a batch reads, and where each result goes."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from circle_rewrite.errors import UsageError

_EXTENSIONS = (".tflite", ".circle")


def plan(inputs: Iterable[Path], output: Path) -> dict[Path, Path]:
    """The source of each result, by the result's path below `output`."""
    if output.exists() and not output.is_dir():
        raise UsageError(f"{output}: it is a file, and the results need a folder")
    sources: dict[Path, Path] = {}
    by_folded_name: dict[str, tuple[Path, str]] = {}
    for given in inputs:
        found = list(_walk(given, output)) if given.is_dir() else [given]
        if not found:
            raise UsageError(f"{given}: there is no .tflite or .circle file in it")
        for source in found:
            relative = source.relative_to(given) if given.is_dir() else Path(source.name)
            # Names that differ in case alone are one file on Windows and macOS, unless they
            # already live side by side.
            root = os.path.realpath(given if given.is_dir() else given.parent)
            other, its_root = by_folded_name.setdefault(
                relative.as_posix().casefold(), (source, root)
            )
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
