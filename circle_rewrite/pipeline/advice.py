"""Says how near a run came to a budget that it missed, and what would help."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from circle_rewrite.analysis.memory.arena import PLAN_METADATA, current_plan
from circle_rewrite.analysis.memory.ram import persistent_bytes
from circle_rewrite.analysis.memory.sizes import live_bytes, tensor_bytes
from circle_rewrite.edits.naming import strip
from circle_rewrite.errors import Error
from circle_rewrite.ir import Graph, Model, Value, hint
from circle_rewrite.pipeline.budget import LEAST, Budget, Limit
from circle_rewrite.pipeline.candidate import Candidate, Contract
from circle_rewrite.pipeline.options import Options
from circle_rewrite.pipeline.plan import plan_for
from circle_rewrite.pipeline.search import Search

SINGLE_BATCH = "the batch that the file stores is the obstacle: add --batch 1"
FRESH_PLAN = (
    "the file's memory plan is the obstacle, as a new one only works in place where it did: "
    "first run optimize with --passes remove_memory_plan"
)
_LARGE_SLOWDOWN = 2.0
_LARGE_RAM, _DECODING_SLOWDOWN = 1 << 30, 20.0
"""Enough to pack every filter. A dense layer takes far longer to decode than to run."""
_MOST_OBJECTIONS = 3


def misses(search: Search, budget: Budget, best: Candidate) -> list[str]:
    """One line for each limit that is missed. The last ends in the remedies."""
    missed = budget.missed(best)
    nearest = dict.fromkeys(missed, best)
    if Limit.RAM in missed and len(missed) > 1:
        # The others are out of reach whatever the RAM, which may be within reach without them.
        alone = Budget(ram=budget.ram, slowdown=budget.slowdown)
        nearest[Limit.RAM] = search.best(alone)
        if not alone.missed(nearest[Limit.RAM]):
            del nearest[Limit.RAM]
    *lines, last = (_miss(limit, budget, each) for limit, each in nearest.items())
    remedies = [*_tried_remedies(search, budget, best), *_model_remedies(budget, best)]
    return [*lines, f"{last}. What would help: {'; '.join(remedies)}" if remedies else last]


def is_cured_by_single_batch(model: Model, options: Options, c_stem: str | None = None) -> bool:
    """Whether the file stores a larger batch, and the model runs and fits at a batch of 1."""
    firsts = [hint(v.shape[0]) for v in model.main.inputs if v.shape and v.shape[1:]]
    if options.batch or options.quantize or max(firsts, default=1) <= 1:
        return False
    return _succeeds(model, replace(options, batch=1), c_stem)


def is_cured_by_fresh_plan(model: Model, options: Options) -> bool:
    """Whether it would fit without its memory plan, which no later plan may be bolder than."""
    if options.quantize or model.sealed or not current_plan(model):
        return False
    bare = model.clone()
    bare.metadata = [entry for entry in bare.metadata if entry.name != PLAN_METADATA]
    return _succeeds(bare, options)


def _succeeds(model: Model, options: Options, c_stem: str | None = None) -> bool:
    try:
        best = Search(plan_for(model, options, None, c_stem), model).best(options.budget)
    except Error:
        return False
    return not (best.metrics.blockers or options.budget.missed(best))


def _miss(limit: Limit, budget: Budget, best: Candidate) -> str:
    metrics = best.metrics
    if limit is Limit.ACCURACY:
        return "; ".join(best.objections[:_MOST_OBJECTIONS])
    if limit is not Limit.RAM:
        what = {
            Limit.FLASH: f"the {'code' if _is_c(best) else 'file'} takes {{:,}} bytes",
            Limit.ARENA: "the arena takes {:,} bytes",
            Limit.INSTRUCTIONS: "a call takes about {:,} instructions",
        }[limit].format(getattr(metrics, limit.value))
        return f"{what}, over the budget of {getattr(budget, limit.value):,}"
    line = (
        f"it does not fit {budget.ram:,} bytes of RAM: the least that was found is {metrics.ram:,}"
    )
    if not (memory := metrics.platform.memory):
        return f"{line}, by Vela's count" if metrics.compiled else line
    held: Counter[str] = Counter()
    for value in _at_peak(best.model.main):
        # Tiles go by the name of the operator that they are a part of.
        origin = list(value.producer.origin) if value.producer else []
        name = best.model.source_names[origin[-1]] if origin else value.name
        held[name] += tensor_bytes(value, best.model.main)
    largest = ", ".join(f"{name!r} ({size:,} bytes)" for name, size in held.most_common(3))
    state = persistent_bytes(best.model, memory)
    return f"{line}, of which {state:,} are the runtime's own state. The peak holds {largest}"


def _is_c(best: Candidate) -> bool:
    return bool(best.stage and best.stage.contract is Contract.GENERATED)


def _at_peak(graph: Graph) -> list[Value]:
    nodes, curve = list(graph), live_bytes(graph)
    step = curve.index(max(curve)) if curve else 0
    born = [*graph.inputs, *(value for node in nodes[: step + 1] for value in node.outputs)]
    needed = {*graph.outputs, *(v for n in nodes[step:] for v in (*n.operands, *n.outputs))}
    return [value for value in born if value in needed]


def _tried_remedies(search: Search, budget: Budget, best: Candidate) -> Iterator[str]:
    """A looser limit is only advised if the search then meets all the others."""
    missed, platform = budget.missed(best), best.metrics.platform
    if not platform.strip and LEAST < budget.flash < math.inf and not _is_c(best):
        unlimited = search.best(replace(budget, flash=math.inf))
        for each in (best, unlimited):
            fits = replace(platform, strip=strip).file_bytes(each.model) <= budget.flash
            if fits and set(budget.missed(each)) <= {Limit.FLASH}:
                yield "--strip"
                break
    for limit in (Limit.RAM, Limit.FLASH, Limit.INSTRUCTIONS):
        if limit not in missed and LEAST < getattr(budget, limit.value) < math.inf:
            looser = replace(budget, **{limit.value: math.inf})
            if not looser.missed(found := search.best(looser)):
                yield f"--max-{limit.value} {getattr(found.metrics, limit.value)}"
    # Last, since the search keeps these results, and no rank tells that they are too slow.
    if platform.memory and Limit.RAM in missed and budget.slowdown < _LARGE_SLOWDOWN:
        slower = search.best(replace(budget, slowdown=_LARGE_SLOWDOWN))
        if not budget.missed(slower) and slower.baseline:
            yield f"--max-slowdown {_slowdown_percent(slower)}"
    elif (platform.memory or _is_c(best)) and missed == [Limit.FLASH]:
        yield from _room_for_packing(search, budget, best)


def _room_for_packing(search: Search, budget: Budget, best: Candidate) -> Iterator[str]:
    slowdown = max(budget.slowdown, _DECODING_SLOWDOWN)
    for ram in (3 * best.metrics.ram, _LARGE_RAM):  # Less RAM takes filters in more parts.
        roomy = replace(budget, ram=ram, slowdown=slowdown)
        if not roomy.missed(packed := search.best(roomy)) and packed.baseline:
            percent = _slowdown_percent(packed)
            slower = f" --max-slowdown {percent}" if percent > 100 * budget.slowdown else ""
            yield f"--max-ram {packed.metrics.ram if ram == _LARGE_RAM else ram}{slower}"
            return


def _slowdown_percent(found: Candidate) -> int:
    base, footprint = found.baseline, found.metrics.footprint
    assert base
    share = max(footprint.cost / max(base.cost, 1), footprint.macs / max(base.macs, 1)) - 1
    return math.ceil(100 * share) + 1


def _model_remedies(budget: Budget, best: Candidate) -> Iterator[str]:
    graph, missed = best.model.main, set(budget.missed(best))
    if missed == {Limit.ACCURACY}:
        is_mendable = not any(each.trace.objections for each in best.lineage)
        if is_mendable and any(value.quantization for value in (*graph.inputs, *graph.outputs)):
            yield "float inputs and outputs, without --io-type"
        return
    layers = [node for node in graph if node.op.macs and node.outputs]
    at_peak = _at_peak(graph) if missed & {Limit.RAM, Limit.ARENA} else []
    if any(node.output.dtype.is_float for node in layers):
        if not best.judge:
            yield "--quantize int8"
    elif layers and any(v.dtype.is_float and (v.is_input or v.is_output) for v in at_peak):
        yield "--io-type int8"
    memory = best.metrics.platform.memory
    state = min(persistent_bytes(each.model, memory) for each in best.lineage) if memory else 0
    has_room = state < (budget.ram or math.inf)
    has_windows = any(node.op.has_window for node in layers)
    if has_windows and has_room and Limit.FLASH not in missed:
        yield "a smaller --input-shape"
