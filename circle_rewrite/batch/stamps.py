"""Records of finished work, so that a second run can skip it."""

import hashlib
import json
import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cache, partial
from pathlib import Path

from circle_rewrite.evaluation.sources import sample_files
from circle_rewrite.pipeline.options import SAMPLE_OPTIONS, Options
from circle_rewrite.pipeline.user_rules import file_of
from circle_rewrite.report import Entry
from circle_rewrite.rewrite import Pass, Rule
from circle_rewrite.support.atomic import write_text

FOLDER_NAME = ".circle-rewrite"


@dataclass(frozen=True)
class Stamp:
    """One that is missing, damaged or from another version only means that the work is redone."""

    path: Path
    recipe: str
    """A hash of the options, of the files that they name, and of this program."""

    @staticmethod
    def of(output: Path, relative: Path, recipe: str) -> "Stamp":
        return Stamp(output / FOLDER_NAME / f"{_digest(bytes(relative))[:24]}.stamp", recipe)

    def finished_entry(
        self, source_digest: str, outputs: list[Path], in_place: bool
    ) -> Entry | None:
        try:
            stamp = json.loads(self.path.read_bytes())
            made_from = stamp["recipe"], stamp["outputs"][0] if in_place else stamp["input"]
            is_current = made_from == (self.recipe, source_digest)
            if is_current and stamp["outputs"] == list(map(file_digest, outputs)):
                return stamp["entry"]
        except (OSError, ValueError, KeyError, TypeError):
            pass
        return None

    def write(self, source: Path, source_digest: str, outputs: list[Path], entry: Entry) -> None:
        stamp = {
            "recipe": self.recipe,
            "source": os.path.abspath(source),
            "output": os.path.relpath(outputs[0], self.path.parent.parent),
            "input": source_digest,
            "outputs": list(map(file_digest, outputs)),
        }
        write_text(self.path, json.dumps(stamp | {"entry": entry}))


def leftovers(output: Path, current: Collection[Path]) -> Iterator[str]:
    """A line for each earlier result whose model is gone. A build would still pick it up."""
    for path in sorted((output / FOLDER_NAME).glob("*.stamp")):
        with suppress(OSError, ValueError, KeyError, TypeError):
            stamp = json.loads(path.read_bytes())
            written, source = output / stamp["output"], stamp["source"]
            if written not in current and written.exists() and not os.path.exists(source):
                yield f"{written} is left from {stamp['entry']['input']}, which is gone"


def recipe_of(options: Options) -> str | None:
    """None for rules or a metric given as objects, since nothing tells whether they changed."""
    if options.metric or any(isinstance(source, Rule | Pass) for source in options.rules):
        return None
    settings = {each.name: getattr(options, each.name) for each in fields(options)}
    contents = [file_digest(path) for path in _named_files(options) if path.is_file()]
    return _digest(json.dumps([settings, contents, _program_digest()], default=str).encode())


def _named_files(options: Options) -> Iterator[Path]:
    for source in options.rules:
        if isinstance(source, str | Path):
            yield from sorted(file_of(source).parent.glob("*.py"))  # It may import its neighbours.
    if options.target:
        yield Path(options.target)
    for samples in filter(None, (getattr(options, name) for name in SAMPLE_OPTIONS)):
        yield from sample_files(samples)


@cache
def _program_digest() -> str:
    """The version number is not enough, since an install from git keeps it between commits."""
    files = sorted(Path(__file__).parent.parent.rglob("*"))
    return _digest(
        b"".join(f.read_bytes() for f in files if f.suffix in (".py", ".json", ".toml", ".c", ".h"))
    )


def file_digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        for block in iter(partial(file.read, 1 << 20), b""):
            digest.update(block)
    return digest.hexdigest()


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
