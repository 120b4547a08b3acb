"""The HTML report."""

import os
import re
from collections import Counter
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from circle_rewrite.passes import all_passes
from circle_rewrite.report import charts, drawings
from circle_rewrite.report.entries import Entry, grouped
from circle_rewrite.support.sizes import format_count, format_size

_OF_CHARTS = ("HEIGHT", "WIDTH", "axis", "bytes_in_use", "curve", "operator_axis")
_LONGEST_NAME = 40


def render(report: dict[str, Any]) -> str:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        number="{:,}".format,
        size=format_size,
        count=format_count,
        score=lambda score, metric: f"{score:{'.1%' if metric == 'accuracy' else '.4g'}}",
        short_name=_short_name,
        short_names=_short_names,
    )
    environment.globals.update(
        {name: getattr(charts, name) for name in _OF_CHARTS},
        amount=_amount,
        change=_change,
        histogram=_histogram,
        lowest_snr=_lowest_snr,
        rules=_rules,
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
    budgets = [each["holds"] for entry in report["models"] for each in entry.get("budgets", ())]
    page = environment.get_template("page.html")
    return page.render(
        **report, totals=totals, unit=unit, verdicts=verdicts, budgets=budgets, folder=folder
    )


def _shared_folder(paths: list[str]) -> str:
    """With its closing slash, or empty."""
    start = os.path.commonprefix(paths)  # noqa: RUF071 - commonpath rejects mixed paths.
    return start[: start.rfind(os.sep) + 1]


def _amount(number: float, unit: str) -> str:
    if unit == "bytes":
        return format_size(number)
    if unit == "instructions":
        return format_count(number)
    return "1 point" if (number, unit) == (1, "points") else f"{round(number, 2):g} {unit}"


def _short_name(name: str) -> str:
    """Converters join the paths of all operators that they fused, and a path's end tells most."""
    if len(name) <= _LONGEST_NAME:
        return name
    first = name.partition(";")[0]
    return f"…{first[-_LONGEST_NAME:]}" if len(first) > _LONGEST_NAME else f"{first};…"


def _short_names(text: str) -> str:
    return re.sub(r"(?<!\w)'([^' ]+)'", lambda quoted: f"'{_short_name(quoted[1])}'", text)


def _lowest_snr(quality: Entry) -> float | None:
    pieces = (
        piece for output in quality["outputs"] for piece in (output, *output.get("parts", ()))
    )
    return min((piece["snr_db"] for piece in pieces if piece["snr_db"] is not None), default=None)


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
        if name != "quantize"  # It changes types, which a drawing does not show.
    ]
    return sorted(rules, key=lambda rule: -_height(rule["example"]) if rule["example"] else 0)


def _height(example: Entry) -> float:
    return max(drawings.diagram(example, side).height for side in ("before", "after"))
