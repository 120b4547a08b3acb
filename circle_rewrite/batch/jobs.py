"""The work on one file of a batch. It may run in another process or on another machine."""

from dataclasses import dataclass, field
from pathlib import Path

from circle_rewrite.batch.stamps import Stamp, file_digest
from circle_rewrite.errors import OUT_OF_MEMORY, Error, ModelError
from circle_rewrite.formats.files import naming
from circle_rewrite.pipeline.options import Options
from circle_rewrite.pipeline.run import rewrite_file
from circle_rewrite.report import Entry, entry_of, failed_entry
from circle_rewrite.support.atomic import remove_partials


@dataclass(frozen=True)
class Job:
    source: Path
    destination: Path
    options: Options
    stamp: Stamp | None
    force: bool
    folder: Path = field(default_factory=Path.cwd)
    """What relative paths start from. A worker may have another working directory."""

    def run(self) -> Entry:
        """Whatever goes wrong fails this file alone."""
        try:
            return self._run()
        except Error as error:
            return failed_entry(self.source, str(error))
        except MemoryError:
            return failed_entry(self.source, f"{self.source}: {OUT_OF_MEMORY}; try fewer --jobs")
        except Exception as error:
            return failed_entry(self.source, f"{self.source}: {type(error).__name__}: {error}")

    def _run(self) -> Entry:
        base = Path() if Path.cwd() == self.folder else self.folder
        source, destination, stamp = base / self.source, base / self.destination, self.stamp
        with naming(source):
            if source.exists() and not source.is_file():
                raise ModelError("it is not a regular file")
            digest = file_digest(source)
        in_place = source.resolve() == destination.resolve()
        outputs = self.options.files_for(destination)
        if stamp and not self.force and (entry := stamp.finished_entry(digest, outputs, in_place)):
            return entry | {"input": str(source), "output": str(destination), "status": "unchanged"}
        remove_partials(destination)
        entry = entry_of(rewrite_file(source, destination, self.options))
        if stamp and entry["status"] == "written":
            try:
                stamp.write(source, digest, outputs, entry)
            except OSError as error:
                entry["notes"].append(f"the next run redoes it: {stamp.path}: {error.strerror}")
        return entry
