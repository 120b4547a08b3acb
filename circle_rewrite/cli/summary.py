"""What `optimize` prints of its results."""

from collections import Counter
from collections.abc import Sequence

from circle_rewrite.cli.terminal import complain, say, show_table
from circle_rewrite.report import Entry, summarize


def show_model(entry: Entry) -> None:
    """The before/after table of one model."""
    before, after = entry["before"], entry["after"]
    was, now = (Counter(side["operators_by_type"]) for side in (before, after))
    kinds = sorted(was | now, key=lambda kind: (now[kind] - was[kind], kind))
    totals = {"all operators": "operators", "bytes": "bytes", "arena bytes": "arena_bytes"}
    say(f"{entry['input']} -> {entry['output'] or 'nothing written'}")
    say()
    show_table(
        ["operator", "before", "after", "change"],
        (_row(kind, was[kind], now[kind]) for kind in kinds),
        (
            _row(title, before[key], after[key])
            for title, key in totals.items()
            if after[key] is not None
        ),
        numeric=3,
    )
    if entry["passes"]:
        say()
        show_table(["pass", "rewrites"], entry["passes"].items(), numeric=1)
    remarks = _remarks(entry)
    for line in ["", *remarks] if remarks else ():
        say(line)


def model_lines(entry: Entry) -> list[str]:
    """One model of a batch."""
    name = entry["input"]
    if entry["status"] == "failed":
        return [f"{name}: failed"]
    if entry["status"] == "unchanged":
        return [f"{name}: unchanged, skipped"]
    before, after = entry["before"], entry["after"]
    changes = (f"{before[key]:,} -> {after[key]:,} {key}" for key in ("operators", "bytes"))
    return [f"{name}: {', '.join(changes)}", *(f"  {remark}" for remark in _remarks(entry))]


def show_totals(entries: Sequence[Entry]) -> None:
    counts = ", ".join(f"{count} {status}" for status, count in summarize(entries).items())
    say(f"{len(entries)} model{'s' if len(entries) != 1 else ''}: {counts}")
    for title, status in (("not verified", "unverified"), ("failed", "failed")):
        names = [entry["input"] for entry in entries if status in _statuses(entry)]
        if names:
            say(f"{title}: {', '.join(names)}")


def show_errors(entries: Sequence[Entry]) -> None:
    for entry in entries:
        for error in entry["errors"]:
            complain(error)


def _statuses(entry: Entry) -> tuple[str, str | None]:
    return entry["status"], (entry.get("verification") or {}).get("status")


def _remarks(entry: Entry) -> list[str]:
    remarks = [f"note: {note}" for note in entry["notes"]]
    if entry["verification"]:
        remarks.append(f"verification: {entry['verification']['message']}")
    if entry["target_verification"]:
        remarks.append(f"on the target: {entry['target_verification']['message']}")
    return remarks


def _row(title: str, before: int, after: int) -> tuple[str, int, int, str]:
    return title, before, after, f"{after - before:+,}" if after != before else ""
