"""What a report says of one model. `schema/report.schema.json` describes it."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from circle_rewrite.pipeline.result import Figures, Result
from circle_rewrite.rewrite.trace import NodeSnapshot, Rewrite

if TYPE_CHECKING:
    from circle_rewrite.quantization.quality import Quality
    from circle_rewrite.verification.verdict import Verification

Entry = dict[str, Any]

_ORIGIN_EFFORT = 512
_MOST_DRAWN_NODES = 16
_MANY_NOTES = 2


def failed_entry(source: Path, error: str) -> Entry:
    return {"input": str(source), "output": None, "status": "failed", "errors": [error]}


def entry_of(result: Result, *, detailed: bool = True) -> Entry:
    """Without `detailed`, the lists that grow with the model are left out."""
    entry = {
        "input": str(result.source),
        "output": result.destination and str(result.destination),
        "status": "failed" if result.failures else "written",
        "errors": [f"{result.source}: {failure}" for failure in result.failures],
        "before": _side(result.figures[0], result.bytes_before),
        "after": _side(result.figures[1], result.bytes_after),
        "budgets": [each._asdict() for each in result.budgets],
        "passes": dict(result.rewrites_by_pass.most_common()),
        "verification": _verification(result.verification),
        "target_verification": _verification(result.target_verification),
        "notes": [*(line for each in result.quality for line in each.lines()), *result.notes],
        "quantization": list(map(_quality, result.quality)),
    }
    return entry | _details(result) if detailed else entry


def grouped(notes: Sequence[str]) -> Iterator[str]:
    """One line for many that differ only in the names that they quote."""
    alike = defaultdict(list)
    for note in notes:
        alike[re.sub(r"^.*?subgraph \d+: |(?<!\w)'.*'|\d+", "", note)].append(note)
    for first, *others in alike.values():
        is_many = len(others) >= _MANY_NOTES
        yield from [f"{first} (and {len(others):,} more like it)"] if is_many else [first, *others]


def _side(figures: Figures, size: int | None) -> Entry:
    counts, footprint, live_bytes, arena = figures
    return {
        "ram_bytes": footprint.ram_bytes,
        "macs": footprint.macs,
        "cost": footprint.cost,
        "cost_unit": footprint.unit,
        "costs": footprint.costs,
        "weight_bytes": footprint.weight_bytes,
        "operators": counts.total(),
        "operators_by_type": dict(sorted(counts.items())),
        "bytes": size,
        "arena_bytes": arena,
        "live_bytes": live_bytes,
    }


def _verification(verification: Verification | None) -> Entry | None:
    if verification is None:
        return None
    error, fault = verification.error, verification.fault
    return {
        "status": verification.status,
        "message": str(verification),
        "error": error if error is not None and math.isfinite(error) else None,
        "fault": fault and _renamed(asdict(fault)),
    }


def _details(result: Result) -> Entry:
    arena, examples = result.arena_map, dict[tuple[str, str], Rewrite]()
    for rewrite in result.rewrites:
        if 0 < len(rewrite.before) + len(rewrite.after) <= 2 * _MOST_DRAWN_NODES:
            examples.setdefault((rewrite.pass_name, rewrite.rule), rewrite)
    return {
        "interface": result.interface,
        "candidates": [each._asdict() for each in result.alternatives],
        "arena": arena and arena._asdict() | {"blocks": list(map(list, arena.blocks))},
        "rewrites": list(map(_rewrite, result.rewrites)),
        "source_operators": result.source_names,
        "examples": [
            {"pass": name, "rule": rule, "before": _nodes(each.before), "after": _nodes(each.after)}
            for (name, rule), each in examples.items()
        ],
        "refused": [_renamed(miss._asdict()) for miss in result.refusals],
    }


def _rewrite(rewrite: Rewrite) -> Entry:
    origins, is_complete = rewrite.origin.numbers(_ORIGIN_EFFORT)
    return {
        "pass": rewrite.pass_name,
        "rule": rewrite.rule,
        "subgraph": rewrite.subgraph,
        "node": rewrite.node,
        "matched": [node.kind for node in rewrite.before],
        "created": [node.kind for node in rewrite.after],
        "origins": origins,
        "origins_complete": is_complete,
    }


def _nodes(snapshots: Sequence[NodeSnapshot]) -> list[Entry]:
    return [
        {"operator": s.kind, "inputs": list(s.inputs), "outputs": list(s.outputs)}
        for s in snapshots
    ]


def _renamed(fields: Entry) -> Entry:
    names = {"pass_name": "pass", "kind": "operator"}
    return {names.get(name, name): value for name, value in fields.items()}


def _quality(quality: Quality) -> Entry:
    return {
        "outputs": [],
        **quality.evaluation.as_json(),
        "lines": list(quality.lines()),
        "worst_layers": [{"name": name, "snr_db": snr} for name, snr in quality.worst_layers],
    }
