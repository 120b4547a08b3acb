"""What an optimization did."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from circle_rewrite.analysis.memory.sizes import live_bytes
from circle_rewrite.formats import stale_entries
from circle_rewrite.ir import Graph, Value, marked
from circle_rewrite.pipeline.budget import Budget, Standing
from circle_rewrite.pipeline.candidate import Candidate
from circle_rewrite.pipeline.footprint import (
    ArenaMap,
    Footprint,
    arena_map,
    cost_for,
    duration,
    uncounted_loop,
)
from circle_rewrite.pipeline.metrics import Metrics
from circle_rewrite.pipeline.options import Options
from circle_rewrite.pipeline.plan import Plan
from circle_rewrite.rewrite.trace import Miss, Rewrite
from circle_rewrite.targets import Blocker
from circle_rewrite.targets.checks.gpu_faults import WrongResult

if TYPE_CHECKING:
    from circle_rewrite.codegen import Program
    from circle_rewrite.quantization.quality import Quality
    from circle_rewrite.verification.verdict import Verification


class Figures(NamedTuple):
    """Of the model on one side of a run."""

    operators: Counter[str]
    footprint: Footprint
    live_bytes: list[int]
    """The bytes of tensors that are live while each operator of the main graph runs."""
    arena: int | None
    """What the tensors need on TFLite Micro. Only measured for a target or a budget."""

    @staticmethod
    def of(metrics: Metrics, options: Options) -> Figures:
        arena = metrics.arena if options.target or options.max_arena is not None else None
        return Figures(metrics.operators, metrics.footprint, live_bytes(metrics.model.main), arena)


class Alternative(NamedTuple):
    """One of the results that the search made."""

    ram_bytes: int
    bytes: int
    cost: int
    fits: bool
    is_taken: bool


@dataclass(kw_only=True, eq=False)
class Result:
    """What `optimize`, `optimize_file` and `compile` return."""

    figures: tuple[Figures, Figures] = field(repr=False)
    """Before and after."""
    budgets: list[Standing] = field(default_factory=list)
    alternatives: list[Alternative] = field(default_factory=list, repr=False)
    """Empty if there was no choice."""
    interface: dict[str, list[dict[str, Any]]] = field(default_factory=dict, repr=False)
    arena_map: ArenaMap | None = field(default=None, repr=False)
    rewrites: list[Rewrite] = field(default_factory=list)
    refusals: list[Miss] = field(default_factory=list)
    source_names: list[str] = field(default_factory=list)
    """The name of each operator of the input, which is what origins count."""
    notes: list[str] = field(default_factory=list)
    """What was dropped or left, and every change of numerics, interface or size."""
    tolerance: float | None = None
    """Set if a pass changed numerics: the share of an output's range that it may cost."""
    changes_interface: bool = False
    """Whether a pass did, for example by fixing dynamic sizes."""
    blockers: list[Blocker] = field(default_factory=list)
    """What the target cannot run."""
    failures: list[str] = field(default_factory=list)
    """Why the model must not be used: a failed verification, target or budget."""
    source: Path | None = None
    destination: Path | None = None
    """None if nothing was written."""
    bytes_before: int | None = None
    bytes_after: int | None = None
    verification: Verification | None = None
    """The verdict of the whole run."""
    target_verification: Verification | None = None
    """The part of it that the target's own runtime gave, where that is installed."""
    quality: list[Quality] = field(default_factory=list)
    """What the run cost in accuracy, for each signature that had samples."""
    program: Program | None = None
    """What `compile` made: the text of both files, and their figures."""

    def __post_init__(self) -> None:
        self.operators_before, self.before, _, self.arena_before = self.figures[0]
        self.operators_after, self.after, _, self.arena_after = self.figures[1]

    @property
    def rewrites_by_pass(self) -> Counter[str]:
        return Counter(rewrite.pass_name for rewrite in self.rewrites)


def result_of(best: Candidate, before: Figures, plan: Plan, options: Options) -> Result:
    model, metrics, traces = best.model, best.metrics, [each.trace for each in best.lineage]
    memory = plan.platform.memory if plan.platform.target and before.arena is not None else None
    result = Result(
        figures=(before, Figures.of(metrics, options)),
        budgets=list(options.budget.standings(best)),
        interface=interface_of(model.main),
        arena_map=arena_map(model, memory, options.budget.ram) if memory else None,
        rewrites=[rewrite for trace in traces for rewrite in trace.rewrites],
        refusals=_lasting_refusals(best),
        source_names=model.source_names,
        notes=list(dict.fromkeys(note for trace in traces for note in trace.notes)),
        tolerance=max((t.tolerance for t in traces if t.tolerance is not None), default=None),
        changes_interface=any(trace.changes_interface for trace in traces),
        blockers=metrics.blockers,
        program=best.trace.program,
    )
    result.notes += [*_consequences(result, best, plan), *_idle_requests(result, plan, options)]
    result.notes += _resizing_notes(result, best, plan, options)
    result.notes += _hop_notes(result, best)
    result.notes += _budget_notes(result, best, options)
    _hold_to_target(result, metrics, options)
    if options.max_instructions is not None or options.clock:
        _hold_loops_to_count(result, metrics, options)
    for kind, count in metrics.operators.items():
        if options.forbids(kind):
            result.failures.append(f"the operator {kind} is forbidden, and the model has {count}")
    return result


def alternatives(
    results: Collection[Candidate], best: Candidate, budget: Budget
) -> list[Alternative]:
    def figures(each: Candidate) -> Alternative:
        metrics, fits = each.metrics, not budget.missed(each)
        return Alternative(metrics.ram, metrics.flash, metrics.instructions, fits, each is best)

    return list(map(figures, results)) if len(results) > 1 else []


def interface_of(graph: Graph) -> dict[str, list[dict[str, Any]]]:
    return {
        "inputs": list(map(described, graph.inputs)),
        "outputs": list(map(described, graph.outputs)),
    }


def described(value: Value) -> dict[str, Any]:
    shape = None if value.shape is None else marked(value.shape)
    found: dict[str, Any] = {"name": value.name, "type": str(value.dtype), "shape": shape}
    if quantization := value.quantization:
        found["scale"] = list(quantization.scales)
        found["zero_point"] = list(quantization.zero_points)
    return found


def _lasting_refusals(best: Candidate) -> list[Miss]:
    """The last refusal by each rule of each node that no later stage has replaced."""
    found: dict[tuple[object, ...], Miss] = {}
    for link in best.lineage:
        if found and link.trace.rewrites:
            left = {(node.kind, node.name) for node in link.model.nodes()}
            found = {key: miss for key, miss in found.items() if (miss.kind, miss.node) in left}
        found |= {miss[:-1]: miss for miss in link.trace.refusals}
    return list(found.values())


def _consequences(result: Result, best: Candidate, plan: Plan) -> Iterator[str]:
    if best.model.sealed:
        yield f"the model is left as it is, because {best.model.sealed}"
    telling = {each.name for each in plan.passes if each.notes_refusals}
    for miss in result.refusals:
        if miss.pass_name in telling:
            yield f"{miss.kind} {miss.node!r} stays: {miss.reason}"
    for entry in stale_entries(best.model):
        yield f"dropped the metadata {entry.name}, which no longer fits the graph"


def _idle_requests(result: Result, plan: Plan, options: Options) -> Iterator[str]:
    """What the user asked for and got nothing of."""
    fired = {(rewrite.pass_name, rewrite.rule) for rewrite in result.rewrites}
    for own in options.own_passes:
        for name in dict.fromkeys(rule.name for rule in own.rules):
            if (own.name, name) not in fired:
                yield f"warning: your rule {name} never fired; `explain --pass {own.name}` says why"
    idle = options.named_passes() - set(result.rewrites_by_pass)
    for each in plan.passes:
        if each.needs_target and each.name in idle and not plan.platform.target:
            yield f"warning: {each.name} only lowers what a target lacks, so it needs --target"


def _resizing_notes(result: Result, best: Candidate, plan: Plan, options: Options) -> Iterator[str]:
    """A release is the one target that does not imply fixed shapes."""
    if options.fixed_shapes or not options.runtime:
        return
    needs_sizes = (each for each in plan.passes if each.needs_target and not each.allows_resizing)
    fired = [each.name for each in needs_sizes if each.name in result.rewrites_by_pass]
    sizes = (size for value in best.model.main.inputs for size in value.shape or ())
    if fired and any(isinstance(size, int) for size in sizes):
        yield (
            f"warning: {', '.join(fired)} may count on the stored sizes of the inputs. If your app "
            "resizes one, give -1 for that size with --input-shape; if not, give --fixed-shapes"
        )


def _hop_notes(result: Result, best: Candidate) -> Iterator[str]:
    for size in (each.trace.state_bytes for each in best.lineage):
        if size is not None:
            hop, window = result.after, result.before
            costs = f"{hop.macs:,} MACs against a window's {window.macs:,}"
            if window.macs > hop.macs > 0:
                costs += f" ({window.macs / hop.macs:.1f}x fewer)"
            if hop.unit != "operators":
                costs += f", and an estimated {hop.cost:,} {hop.unit} against {window.cost:,}"
            yield f"a hop takes {costs}; it keeps {size:,} bytes of state"
            if hop.unit != "operators" and hop.cost >= window.cost:
                yield "warning: with the copying of its state, a hop is no faster than a window"


def _budget_notes(result: Result, best: Candidate, options: Options) -> Iterator[str]:
    budget, metrics = options.budget, best.metrics
    if options.max_arena is not None and metrics.arena <= budget.arena < metrics.whole_arena:
        yield (
            f"max_arena only counts tensors, and the whole arena takes {metrics.whole_arena:,} "
            "bytes: max_ram holds it to a budget"
        )
    if best.ram_growth:
        usual = "its C does by default" if best.trace.program else "it came with"
        yield f"it takes {best.ram_growth:,.0f} bytes more RAM than {usual}"
    target = metrics.platform.target
    if target and metrics.platform.memory and (options.max_flash is not None or options.c_array):
        from circle_rewrite.targets.kernel_code import code_note

        yield code_note(best.model, target)
    if options.clock:
        yield duration(result.after.cost, options.clock)


def _hold_loops_to_count(result: Result, metrics: Metrics, options: Options) -> None:
    if reason := uncounted_loop(metrics.model, cost_for(metrics.model, metrics.platform.target)):
        if options.max_instructions is None:
            result.notes.append(f"warning: {reason}")
        else:
            result.failures.append(
                f"max_instructions cannot be shown to hold: {reason}. Drop it, and measure with "
                "profile --runner"
            )


def _hold_to_target(result: Result, metrics: Metrics, options: Options) -> None:
    target = metrics.platform.target
    for blocker in result.blockers:
        assert target
        is_too_new = blocker.culprit and target.too_new(blocker.culprit)
        if target.falls_back and not (is_too_new or isinstance(blocker.reason, WrongResult)):
            messages = result.failures if options.strict else result.notes
            messages.append(f"stays on the CPU: {blocker}")
        else:
            messages = result.notes if options.allow_partial else result.failures
            messages.append(f"{target.name} cannot run {blocker}" if blocker.kind else str(blocker))
