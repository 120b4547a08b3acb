"""Decides which axis of the inputs is time, or asks for it."""

from collections.abc import Sequence

from circle_rewrite.analysis.memory.sizes import sizes
from circle_rewrite.errors import ModelError, UsageError
from circle_rewrite.ir import Model, Value, hint, is_static
from circle_rewrite.streaming.flow import Flow
from circle_rewrite.streaming.schedule import Schedule
from circle_rewrite.support.spelling import unknown


def require_window(model: Model) -> None:
    """For the model as it came: a file stores 1 for a size that it leaves open."""
    for value in model.main.inputs:
        if any(not isinstance(size, int) and hint(size) <= 1 for size in (value.shape or ())[1:]):
            raise UsageError(f"input {value.name!r} has no fixed window: give it --input-shape")


def flow_for(model: Model, hop: int, named: Sequence[str]) -> Flow:
    """`named` holds "AXIS" for all inputs, or "INPUT=AXIS" for each that is to be streamed."""
    graph = model.main
    if len(model.entry_graphs()) > 1:
        raise UsageError("only a model of one graph can be streamed: choose it with --signature")
    if not graph.inputs:
        raise ModelError("the model has no input to stream")
    for value in graph.inputs:
        if not is_static(value.shape) or not value.dtype.has_numpy:
            raise UsageError(f"input {value.name!r} has no fixed shape: give it --input-shape")
    flow = Flow(graph, _named_axes(model, named)) if named else _likeliest(model)
    for value in flow.inputs:
        if hop >= (frames := flow.frames(value)):
            raise UsageError(
                f"a hop of {hop} leaves nothing to keep: the window of {value.name!r} has "
                f"{frames} frame{'s' * (frames > 1)}, along axis {flow.axes[value]}"
            )
        if value.is_output:
            raise ModelError(f"input {value.name!r} is an output too, and so cannot be streamed")
    return flow


def _named_axes(model: Model, named: Sequence[str]) -> dict[Value, int]:
    inputs = {value.name: value for value in model.main.inputs}
    inputs |= {key: value for each in model.signatures for key, value in each.inputs.items()}
    axes = {}
    for word in named:
        name, _, number = word.rpartition("=")
        if name and name not in inputs:
            raise UsageError(unknown("input", name, inputs))
        for value in [inputs[name]] if name else model.main.inputs:
            shape, axis = sizes(value), int(number)
            if not -len(shape) <= axis < len(shape):
                raise UsageError(f"input {value.name!r} is {list(shape)}, and has no axis {axis}")
            axes[value] = axis % len(shape)
    return axes


def _likeliest(model: Model) -> Flow:
    """The only axis that a filter slides along, or else the first one if it is also the longest."""
    graph = model.main
    shapes = [sizes(value) for value in graph.inputs]
    common = enumerate(zip(*shapes, strict=False))
    lengths = {axis: own[0] for axis, own in common if min(own) == max(own) > 1}
    flows = {axis: Flow(graph, dict.fromkeys(graph.inputs, axis)) for axis in lengths}
    if len(graph.inputs) > 1:  # A side input of the same length is not thereby a stream.
        flows = {axis: flow for axis, flow in flows.items() if _joins_inputs(flow)}
    sliding = [axis for axis, flow in flows.items() if _slides(flow)]
    saving = [axis for axis, flow in flows.items() if _saves_macs(flow)]
    if axes := sliding or saving or list(flows):
        first, *others = axes
        if all(lengths[first] > lengths[axis] for axis in others):
            return flows[first]
        either = " or ".join(f"axis {axis} ({lengths[axis]} long)" for axis in axes)
        raise UsageError(f"time could be {either}: name it with --time-axis")
    listed = ", ".join(f"{value.name!r} {list(sizes(value))}" for value in graph.inputs)
    if len(graph.inputs) == 1:
        raise UsageError(f"the input has no axis to slide along: {listed}")
    raise UsageError(f"name the inputs to stream with --time-axis INPUT=AXIS: they are {listed}")


def _slides(flow: Flow) -> bool:
    windowed = (step for step in flow.steps.values() if step.rows > 1 and not step.regroups)
    return any((read.span or 0) > 1 for step in windowed for _, read in step.reads)


def _saves_macs(flow: Flow) -> bool:
    schedule = Schedule(flow, flow.motions(1), {})
    return schedule.macs < flow.window_macs


def _joins_inputs(flow: Flow) -> bool:
    """Whether some step reads all inputs row by row, which proves that they share their time."""
    sources = {value: {value} for value in flow.inputs}
    for value, step in flow.steps.items():
        sources[value] = set().union(*(sources[operand] for operand, _ in step.reads))
    return set(flow.inputs) in sources.values()
