"""What `profile` tells about a model, as plain data."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from circle_rewrite.analysis.cost import INSTRUCTIONS, CostModel
from circle_rewrite.analysis.memory.arena import arena_bytes
from circle_rewrite.analysis.memory.ram import declared_bytes
from circle_rewrite.analysis.memory.sizes import live_bytes
from circle_rewrite.formats import StrPath, to_bytes
from circle_rewrite.ir import Model
from circle_rewrite.ops import mac_count, stored_constant
from circle_rewrite.pipeline.footprint import (
    cost_for,
    duration,
    file_bytes,
    footprint,
    require_instructions,
    uncounted_loop,
    weight_bytes,
)
from circle_rewrite.rewrite.editor import require_model
from circle_rewrite.runtime import LiteRT, Tensors
from circle_rewrite.runtime.base import RunError
from circle_rewrite.runtime.runner import Runner
from circle_rewrite.support.limits import DEFAULT_TIMEOUT
from circle_rewrite.targets import blockers, load_target
from circle_rewrite.targets.target import PORTABLE_KERNELS
from circle_rewrite.verification.inputs import SIGNED_STYLES, draw, main_entry
from circle_rewrite.verification.reference import why_not_fed


def profile(
    model: Model,
    target: StrPath | None = None,
    *,
    clock: int | str | None = None,
    runner: str | None = None,
    compiled: bool = True,
    timeout: float = DEFAULT_TIMEOUT,
) -> dict[str, Any]:
    """What the model and each operator cost on a target, ready for `json.dumps`.

    Without a target, the model is also timed on LiteRT. With a `runner`, it is measured there.
    For a core with kernels of its own, its generated C is profiled too, unless `compiled` is off.
    """
    require_model(model, "profile")
    loaded = load_target(target) if target else None
    cost, total = cost_for(model, loaded), footprint(model, loaded)
    facts: dict[str, Any] = {
        "target": loaded.name if loaded else None,
        "macs": total.macs,
        "flash_bytes": file_bytes(model),
        "ram_bytes": total.ram_bytes,
        "cost": total.cost,
        "cost_unit": total.unit,
        "operators": list(_operators(model, cost, total.cost)),
        "notes": [],
    }
    if loaded:
        facts["notes"] += (f"{loaded.name} cannot run {each}" for each in blockers(model, loaded))
    if cost.memory:
        facts["tensor_arena_bytes"] = arena_bytes(model, cost.memory)
        facts["loading_bytes"] = declared_bytes(model, cost.memory)
    if cost.unit == INSTRUCTIONS:
        facts["instructions"] = total.cost
    if cost.memory and (reason := uncounted_loop(model, cost)):
        facts["notes"].append(reason)
    if clock is not None:
        require_instructions(loaded)
        facts["notes"].append(duration(total.cost, clock))
    if runner:
        _add_measured(facts, model, Runner(timeout, command=runner))
    elif not loaded and model.format == "tflite":
        _add_latency(facts, model, LiteRT(timeout))
    if compiled and target and loaded and loaded.generated_kernels != PORTABLE_KERNELS:
        from circle_rewrite.queries.compiled import add_compiled

        add_compiled(facts, model, str(target), timeout)
    return facts


def _operators(model: Model, cost: CostModel, total: int) -> Iterator[dict[str, Any]]:
    for graph, times in cost.rounds(model).items():
        live = live_bytes(graph)
        if cost.memory:
            scratch = map(cost.memory.scratch_bytes, graph)
            live = [size + sum(extra) for size, extra in zip(live, scratch, strict=True)]
        peak = max(live, default=0) if graph is model.main else None
        for index, node in enumerate(graph):
            estimate = cost.estimate(node)
            yield {
                "subgraph": model.graphs.index(graph),
                "index": index,
                "operator": node.kind,
                "name": node.name,
                "macs": times * mac_count(node),
                "weight_bytes": weight_bytes(node),
                "live_bytes": live[index],
                "is_peak": live[index] == peak,
                "cost": times * round(estimate.cost),
                "share": round(times * estimate.cost / (total or 1), 4),
                "kernel": estimate.kernel,
                "slow_path": estimate.slow_path,
            }


def _inputs(model: Model) -> Tensors:
    entry = main_entry(model)
    if problem := why_not_fed(entry):
        raise RunError(problem)
    # Plain integers are often indices, and every table has a row 0.
    return draw(entry, SIGNED_STYLES[0]._replace(integers=(0, 0)), seed=0, count=1).calls[0]


def _add_measured(facts: dict[str, Any], model: Model, runner: Runner) -> None:
    _, measured = runner.measure(to_bytes(model), [_inputs(model)] * 2)
    facts["measured"] = {"arena_bytes": measured.arena_bytes, "ticks": measured.ticks}
    if len(ticks := measured.operator_ticks or ()) == len(model.main):
        for operator, count in zip(facts["operators"], ticks, strict=False):
            operator["ticks"] = count


def _add_latency(facts: dict[str, Any], model: Model, runtime: LiteRT) -> None:
    try:
        timing = runtime.time(to_bytes(model), _inputs(model))
    except RunError as error:
        facts["notes"].append(f"LiteRT could not time it: {error}")
        return
    nodes = list(model.main)
    # XNNPACK unpacks compressed weights itself, although it does not list them as its own.
    left_out = [
        i for i in timing.left_out if not (nodes[i].outputs and stored_constant(nodes[i].output))
    ]
    facts["latency_ms"] = round(1000 * timing.median, 4)
    facts["left_out_by_xnnpack"] = dict(Counter(nodes[i].kind for i in left_out).most_common())
    for index in left_out:
        facts["operators"][index]["slow_path"] = "XNNPACK leaves it out: builtin kernel"
