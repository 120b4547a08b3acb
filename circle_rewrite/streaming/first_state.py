"""The subgraph that fills the variables as an endless stream of zeros would have.

In such a stream every hop appends the same rows, so each tensor is computed for one hop's rows
alone, and any other steady rows are repetitions of those.
"""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from circle_rewrite.analysis.memory.sizes import sizes
from circle_rewrite.errors import ModelError
from circle_rewrite.ir import Array, Graph, Model, Node, Value
from circle_rewrite.ir.cloning import Cloner
from circle_rewrite.ir.walks import upstream
from circle_rewrite.ops import Emitter
from circle_rewrite.ops.variables import assign_variable, variable_handle
from circle_rewrite.passes.lowering.initializers import (
    computed_assignments,
    contents_on,
    contents_on_target,
    set_contents,
)
from circle_rewrite.passes.shared.channels import run_of
from circle_rewrite.rewrite import Session
from circle_rewrite.runtime import LiteRT, RunError
from circle_rewrite.streaming.schedule import Schedule
from circle_rewrite.targets import Target
from circle_rewrite.targets.checks.micro_kernels import MOST_CONCATENATED


def stored_zeros(value: Value, shape: tuple[int, ...] | None = None) -> Array:
    """The real number 0 throughout, which for a quantized tensor is its zero point."""
    zero = value.quantization.zero_point if value.quantization and value.dtype.is_integer else 0
    return np.full(shape or sizes(value), zero, value.dtype.numpy)


def initializer_nodes(schedule: Schedule, names: Mapping[Value, str]) -> list[Node]:
    """They share no tensor with the main graph, only the bytes of its weights."""
    silence, flow = _Silence(schedule), schedule.flow
    b, wanted = silence.b, upstream(schedule.histories)
    for value in flow.inputs:
        silence.start(value)
    for value, step in flow.steps.items():
        motion = schedule.motions.get(value)
        if step.node in wanted and motion and len(motion.steady) >= motion.shift:
            silence.compute(value)
    contents = []
    for value, history in schedule.histories.items():
        stop = history.fresh.start
        contents.append(silence.rows(value, range(stop - history.length, stop)))
    needed = upstream(contents)
    nodes = [node for node in (*flow.graph, *b.nodes) if node in needed]
    cloner, own = Cloner({}), Emitter()
    own.nodes += map(cloner.node, nodes)
    for value, first in zip(schedule.histories, contents, strict=True):
        assign_variable(own, variable_handle(own, names[value]), cloner.value(first))
    for twin in cloner.twins.values():
        if isinstance(twin, Value):
            twin.name = ""
    return own.nodes


class _Silence:
    def __init__(self, schedule: Schedule) -> None:
        self.b, self._flow, self._motions = Emitter(), schedule.flow, schedule.motions
        self._first_rows: dict[Value, Value] = {}
        """Of each tensor, as many as it shifts by, from the first steady one."""

    def start(self, source: Value) -> None:
        shape = list(sizes(source))
        shape[self._flow.axes[source]] = self._motions[source].shift
        zeros = stored_zeros(source, tuple(shape))
        self._first_rows[source] = Value.constant(zeros, source.quantization)

    def compute(self, value: Value) -> None:
        step, motion = self._flow.steps[value], self._motions[value]
        wanted = motion.steady[: motion.shift]
        skipped = wanted.start - step.part(wanted).rows.start
        span = range(skipped, skipped + len(wanted))
        made = step.emit(self.b, wanted, self.rows)
        self._first_rows[value] = run_of(self.b, made, self._flow.axes[value], span)

    def rows(self, value: Value, rows: range) -> Value:
        motion, axis, tensor = self._motions[value], self._flow.axes[value], self._first_rows[value]
        start = (rows.start - motion.steady.start) % motion.shift
        while (copies := -(-(start + len(rows)) // sizes(tensor)[axis])) > 1:
            tensor = self.b.Concatenation(*[tensor] * min(copies, MOST_CONCATENATED), axis=axis)
        return run_of(self.b, tensor, axis, range(start, start + len(rows)))


def settle(model: Model, target: Target | None, timeout: float, *, insist: bool) -> bool:
    """Turn what initializers compute into constants. Returns whether those suit the runtime.

    Without a target, nothing says which kernels will run the model. If those at hand round the
    integers differently, an initializer stays unless the caller insists, so that each runtime
    gets its own bits.
    """
    is_certain = True
    for initializer in [node.init_subgraph for node in model.nodes() if node.kind == "CALL_ONCE"]:
        if computed_assignments(initializer):
            try:
                contents, agree = _contents(initializer, target, timeout)
            except RunError as error:
                raise ModelError(f"its first state cannot be computed: {error}") from None
            if agree or insist:
                set_contents(Session(model), initializer, contents)
            is_certain &= agree
    return is_certain


def _contents(
    initializer: Graph, target: Target | None, timeout: float
) -> tuple[list[Array], bool]:
    """Floats come from the reference kernels, whose rounding no tensor's size affects."""
    contents = contents_on_target(initializer, target, timeout)
    if target:
        return contents, True
    others = []
    for delegate in (False, True):
        runtime = LiteRT(timeout, reference_kernels=not delegate)
        with suppress(RunError):  # Then no app runs the model there.
            others.append(contents_on(initializer, runtime, delegate))
    plain = others[0] if others else contents
    chosen = [b if b.dtype.kind == "f" else a for a, b in zip(contents, plain, strict=True)]
    return chosen, _same_integers(contents, *others)


def _same_integers(*results: list[Array]) -> bool:
    integers = (each for each in zip(*results, strict=True) if each[0].dtype.kind != "f")
    return all(np.array_equal(first, other) for first, *others in integers for other in others)
