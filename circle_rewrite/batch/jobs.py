"""The work on one file of a batch. It may run in another process or on another machine."""

from dataclasses import dataclass, field
from pathlib import Path

from circle_rewrite.atomic import remove_partials
from circle_rewrite.batch.stamps import Stamp, file_digest
from circle_rewrite.errors import Error
from circle_rewrite.formats.files import naming
from circle_rewrite.options import Options
from circle_rewrite.pipeline.files import rewrite_file
from circle_rewrite.report import Entry, entry_of, failed_entry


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
        except Exception as error:
            return failed_entry(self.source, f"{self.source}: {type(error).__name__}: {error}")

    def _run(self) -> Entry:
        base = Path() if Path.cwd() == self.folder else self.folder
        source, destination, stamp = base / self.source, base / self.destination, self.stamp
        with naming(source):
            digest = file_digest(source)
        in_place = source.resolve() == destination.resolve()
        may_skip = not self.force and not self._lacks_c_files(destination)
        if stamp and may_skip and (entry := stamp.finished_entry(digest, destination, in_place)):
            return entry | {"input": str(source), "output": str(destination), "status": "unchanged"}
        remove_partials(destination)
        entry = entry_of(rewrite_file(source, destination, self.options))
        if stamp and entry["status"] == "written":
            try:
                stamp.write(digest, destination, entry)
            except OSError as error:
                entry["notes"].append(f"the next run redoes it: {stamp.path}: {error.strerror}")
        return entry

    def _lacks_c_files(self, destination: Path) -> bool:
        c_array = self.options.c_array_for(destination)
        return bool(c_array and not (c_array.exists() and c_array.with_suffix(".h").exists()))
