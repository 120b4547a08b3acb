"""Limits that fail a build."""

from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatchcase

from circle_rewrite.analysis.memory.model import REFERENCE
from circle_rewrite.analysis.memory.ram import declared_bytes, persistent_bytes
from circle_rewrite.analysis.memory.sizes import live_bytes, tensor_bytes
from circle_rewrite.ir import Model
from circle_rewrite.pipeline.footprint import cost_for
from circle_rewrite.pipeline.options import Options
from circle_rewrite.pipeline.result import Result


def overruns(result: Result, options: Options) -> Iterator[str]:
    sizes = {
        "file": (result.bytes_after, options.max_bytes),
        "arena": (result.arena_after, options.max_arena),
    }
    for what, (size, budget) in sizes.items():
        if size is not None and budget is not None and size > budget:
            yield f"the {what} takes {size:,} bytes, over the budget of {budget:,}"
    for kind, count in result.operators_after.items():
        if any(fnmatchcase(kind.upper(), each.upper()) for each in options.forbidden_operators):
            yield f"the operator {kind} is forbidden, and the model has {count}"


def hold_to_ram_budgets(result: Result, model: Model, options: Options) -> None:
    if (most := options.ram_budget) is None and options.max_arena is None:
        return
    memory = cost_for(model, options.loaded_target()).memory or REFERENCE
    ram = declared_bytes(model, memory)
    if options.max_arena is not None and (result.arena_after or 0) <= options.max_arena < ram:
        result.notes.append(
            f"max_arena only counts tensors, and the whole arena takes {ram:,} bytes: "
            "max_ram holds it to a budget"
        )
    if most and ram > most:
        result.failures.append(
            f"it does not fit {most:,} bytes of RAM: the least that was found is {ram:,}, of which "
            f"{persistent_bytes(model, memory):,} are the runtime's own state. "
            f"The peak holds {_peak_tensors(model, result)}. "
            f"What may help: {', '.join(_remedies(model, options))}"
        )


def _peak_tensors(model: Model, result: Result) -> str:
    """Tiles go by the name of the operator that they are a part of."""
    graph, nodes = model.main, list(model.main)
    curve = live_bytes(graph)
    step = curve.index(max(curve)) if curve else 0
    born = [*graph.inputs, *(value for node in nodes[: step + 1] for value in node.outputs)]
    needed = {
        *graph.outputs,
        *(v for node in nodes[step:] for v in (*node.operands, *node.outputs)),
    }
    held: Counter[str] = Counter()
    for value in filter(needed.__contains__, born):
        origin = list(value.producer.origin) if value.producer else []
        held[result.source_names[origin[-1]] if origin else value.name] += tensor_bytes(
            value, graph
        )
    return ", ".join(f"{name!r} ({size:,} bytes)" for name, size in held.most_common(3))


def _remedies(model: Model, options: Options) -> Iterator[str]:
    graph = model.main
    layers = [node for node in graph if node.op.macs and node.outputs]
    if any(node.output.dtype.is_float for node in layers):
        yield "--quantize int8"
    elif layers and any(value.dtype.is_float for value in (*graph.inputs, *graph.outputs)):
        yield "--io-type int8"
    yield "a smaller --input-shape"
    yield f"a --max-slowdown above {options.max_slowdown:g}"
    if options.max_bytes:
        yield "a larger max_bytes"
