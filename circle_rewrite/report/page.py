"""The HTML report."""

import os
from collections import Counter
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from circle_rewrite.passes import all_passes
from circle_rewrite.report import drawings
from circle_rewrite.report.entries import Entry, grouped


def render(report: dict[str, Any]) -> str:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number="{:,}".format, size=_size)
    environment.globals.update(
        change=_change,
        histogram=_histogram,
        rules=_rules,
        curve=drawings.curve,
        bytes_in_use=drawings.bytes_in_use,
        grouped=grouped,
        raised=lambda values, by: [value + by for value in values],
        diagram=drawings.diagram,
    )
    done = [entry for entry in report["models"] if entry["status"] != "failed"]
    # Entries of the first release have neither RAM nor cost, and costs only add up in one unit.
    units = {entry["after"].get("cost_unit") for entry in done}
    unit = units.pop() if len(units) == 1 else None
    totals = {
        measure: [
            sum(entry[side].get(measure, 0) for entry in done) for side in ("before", "after")
        ]
        for measure in ("ram_bytes", "bytes", "cost", "operators")
    }
    verdicts = Counter(entry["verification"]["status"] for entry in done if entry["verification"])
    folder = _shared_folder([entry["input"] for entry in report["models"]])
    page = environment.get_template("page.html")
    return page.render(**report, totals=totals, unit=unit, verdicts=verdicts, folder=folder)


def _shared_folder(paths: list[str]) -> str:
    """With its closing slash, or empty."""
    start = os.path.commonprefix(paths)  # noqa: RUF071 - commonpath rejects mixed paths.
    return start[: start.rfind(os.sep) + 1]


def _size(count: int) -> str:
    for unit, factor in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= factor:
            return f"{count / factor:.1f} {unit}"
    return f"{count} B"


def _change(before: int, after: int) -> float:
    return round(100 * (after - before) / before, 1) if before else 0.0


def _histogram(entry: Entry) -> list[tuple[str, int, int]]:
    before, after = (Counter(entry[side]["operators_by_type"]) for side in ("before", "after"))
    return [(kind, before[kind], after[kind]) for kind, _ in (before | after).most_common()]


def _rules(entry: Entry) -> list[dict[str, Any]]:
    """Each kind of rewrite, with an example if one is small enough. Tall drawings share a row."""
    examples = {(example["pass"], example["rule"]): example for example in entry["examples"]}
    counts = Counter((rewrite["pass"], rewrite["rule"]) for rewrite in entry["rewrites"])
    passes = all_passes()
    rules = [
        {
            "pass": name,
            "rule": rule,
            "count": count,
            "marks": passes[name].marks if name in passes else [],
            "example": examples.get((name, rule)),
        }
        for (name, rule), count in counts.most_common()
    ]
    return sorted(rules, key=lambda rule: -_height(rule["example"]) if rule["example"] else 0)


def _height(example: Entry) -> float:
    return max(drawings.diagram(example, side).height for side in ("before", "after"))
