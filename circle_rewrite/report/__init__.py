"""Reports for people and for CI."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from circle_rewrite.errors import UsageError
from circle_rewrite.formats import StrPath
from circle_rewrite.formats.files import naming
from circle_rewrite.report.entries import Entry, entry_of, failed_entry
from circle_rewrite.support.atomic import refuse_to_replace, write_text
from circle_rewrite.version import __version__

__all__ = ["Entry", "check_report_name", "entry_of", "failed_entry", "summarize", "write_report"]

FORMAT_VERSION = 1


def check_report_name(path: StrPath) -> None:
    if Path(path).suffix.lower() not in (".json", ".html", ".htm"):
        raise UsageError(f"{path}: the name of a report has to end in .json or .html")


def summarize(entries: Sequence[Entry]) -> dict[str, int]:
    statuses = Counter(entry["status"] for entry in entries)
    return {status: statuses[status] for status in ("written", "unchanged", "failed")}


def write_report(entries: Sequence[Entry], path: StrPath) -> None:
    """Write what `optimize_all` returned as JSON or as one HTML page, by the name's ending."""
    check_report_name(path)
    models = (entry[side] for entry in entries for side in ("input", "output") if entry[side])
    refuse_to_replace(models, Path(path))
    report = {
        "format_version": FORMAT_VERSION,
        "tool_version": __version__,
        "summary": summarize(entries),
        "models": entries,
    }
    if Path(path).suffix.lower() == ".json":
        text = json.dumps(report, indent=1) + "\n"
    else:
        from circle_rewrite.report.page import render  # Its templates take long to load.

        text = render(report)
    with naming(path):
        write_text(Path(path), text)
