"""Says what streaming gained, and what stands in the way of more."""

from collections.abc import Iterator

from circle_rewrite.analysis.memory.sizes import sizes
from circle_rewrite.ir import Model, Node
from circle_rewrite.ops import mac_count
from circle_rewrite.streaming.flow import Flow
from circle_rewrite.streaming.schedule import Schedule
from circle_rewrite.streaming.tradeoffs import fastest

_SMALL_GAIN = 1.5
_FAR_BETTER = 1.5
"""How many times less work for each frame, or less state, makes another hop worth a mention."""


def interface_notes(model: Model, flow: Flow, hop: int) -> Iterator[str]:
    shapes = {value.name: list(sizes(value)) for value in model.main.inputs}
    for value in flow.inputs:
        size = flow.frame_rows(value)
        frames = f"{hop} of {flow.frames(value)} frames" + f" of {size} numbers" * (size > 1)
        yield (
            f"input {value.name!r} now takes the newest {frames}, along axis {flow.axes[value]}: "
            f"its shape is {shapes[value.name]}"
        )


def advice(schedule: Schedule, hop: int) -> Iterator[str]:
    """For the schedule with the least work."""
    flow = schedule.flow
    if flow.window_macs < _SMALL_GAIN * schedule.macs:
        gain = "little" if schedule.macs < flow.window_macs else "nothing"
        yield f"warning: streaming gains {gain}, because {_obstacle(schedule, hop)}"
    yield from _better_hop(schedule, hop)


def _obstacle(schedule: Schedule, hop: int) -> str:
    flow = schedule.flow
    if 2 * flow.other_macs >= schedule.macs and flow.barriers:
        node = max(flow.barriers, key=_macs_from)
        return f"{node} {flow.barriers[node]}, and all after it is computed at every hop"
    frames = flow.frames(flow.inputs[0])
    if 2 * hop >= frames:
        return f"a hop of {hop} replaces most of the {frames} frames"
    for value, motion in schedule.motions.items():
        if value in flow.steps and len(motion.steady) <= motion.shift:
            return (
                f"padding reaches {len(flow.rows(value)) - len(motion.steady)} of the "
                f"{len(flow.rows(value))} rows of {value.producer}, which change at every hop"
            )
    return "the outputs need few rows that an earlier hop has computed"


def _macs_from(start: Node) -> int:
    assert start.graph
    reached, total = set(start.outputs), 0
    for node in start.graph:
        if node is start or not reached.isdisjoint(node.operands):
            reached.update(node.outputs)
            total += mac_count(node)
    return total


def _better_hop(schedule: Schedule, hop: int) -> Iterator[str]:
    """After a stride that does not divide the hop, rows only come back every few hops."""
    flow = schedule.flow
    motions = flow.motions(1)
    repeating = [v for v in flow.steps if v in motions and len(motions[v].steady) > 1]
    if not (last := max(repeating, key=lambda value: motions[value].period, default=None)):
        return
    stride = motions[last].period
    if hop % stride == 0:
        return
    nearest = {hop // stride * stride, -(-hop // stride) * stride}
    for other in sorted(n for n in nearest if 0 < n < min(map(flow.frames, flow.inputs))):
        trial = fastest(flow, other)
        is_faster = _FAR_BETTER * trial.macs / other < schedule.macs / hop
        if is_faster or _FAR_BETTER * trial.state_bytes < schedule.state_bytes:
            yield (
                f"the strides up to {last.producer} come to {stride} frames, which {hop} is no "
                f"multiple of: a hop of {other} takes {round(trial.macs):,} MACs and "
                f"{trial.state_bytes:,} bytes of state"
            )
            return
