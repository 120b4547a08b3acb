"""What `optimize` prints of its results."""

from collections import Counter
from collections.abc import Sequence

from circle_rewrite.cli.terminal import say, show_table
from circle_rewrite.report import Entry, summarize
from circle_rewrite.report.entries import grouped


def show_model(entry: Entry) -> None:
    """The before/after table of one model."""
    before, after = entry["before"], entry["after"]
    was, now = (Counter(side["operators_by_type"]) for side in (before, after))
    kinds = sorted(was | now, key=lambda kind: (now[kind] - was[kind], kind))
    say(f"{entry['input']} -> {entry['output'] or 'nothing written'}")
    say()
    show_table(
        ["", "before", "after", "change"],
        (_total(title, before[key], after[key]) for title, key in _measures(entry).items()),
        [
            _row("all operators", before["operators"], after["operators"]),
            *(_row(kind, was[kind], now[kind]) for kind in kinds),
        ],
        numeric=3,
    )
    if entry["passes"]:
        say()
        show_table(["pass", "rewrites"], entry["passes"].items(), numeric=1)
    if remarks := _remarks(entry):
        for line in ("", *remarks):
            say(line)


def model_lines(entry: Entry) -> list[str]:
    """One model of a batch."""
    name = entry["input"]
    if entry["status"] == "failed":
        return [f"{name}: failed"]
    if entry["status"] == "unchanged":
        return [f"{name}: unchanged, skipped"]
    before, after = entry["before"], entry["after"]
    measures = _measures(entry) | {"operators": "operators"}
    changes = (
        f"{before[key]:,} -> {after[key]:,} {title}"
        for title, key in measures.items()
        if key != "arena_bytes"
    )
    return [f"{name}: {', '.join(changes)}", *(f"  {remark}" for remark in _remarks(entry))]


def show_totals(entries: Sequence[Entry]) -> None:
    counts = ", ".join(f"{count} {status}" for status, count in summarize(entries).items())
    say(f"{len(entries)} model{'s' if len(entries) != 1 else ''}: {counts}")
    for title, status in (("not verified", "unverified"), ("failed", "failed")):
        names = [entry["input"] for entry in entries if status in _statuses(entry)]
        if names:
            say(f"{title}: {', '.join(names)}")


def _statuses(entry: Entry) -> tuple[str, str | None]:
    return entry["status"], (entry.get("verification") or {}).get("status")


def _remarks(entry: Entry) -> list[str]:
    notes = grouped(entry["notes"])
    remarks = [note if note.startswith("warning: ") else f"note: {note}" for note in notes]
    if entry["verification"]:
        remarks.append(f"verification: {entry['verification']['message']}")
    return remarks


def _measures(entry: Entry) -> dict[str, str]:
    """What the user pays in, by title."""
    after = entry["after"]
    found = {
        "RAM bytes": "ram_bytes",
        "  tensor arena bytes": "arena_bytes",
        "flash bytes": "bytes",
    }
    if after["cost_unit"] != "operators":
        found[f"estimated {after['cost_unit']}"] = "cost"
    return {title: key for title, key in found.items() if after[key] is not None}


def _total(title: str, before: int, after: int) -> tuple[str, int, int, str]:
    return title, before, after, f"{after / before - 1:+.1%}" if 0 != before != after else ""


def _row(title: str, before: int, after: int) -> tuple[str, int, int, str]:
    return title, before, after, f"{after - before:+,}" if after != before else ""
