"""Makes the model take one hop at a time, and puts its state where the user asked."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from circle_rewrite.errors import RewriteError
from circle_rewrite.formats.task_metadata import TASK_METADATA
from circle_rewrite.ir import Model, problems
from circle_rewrite.pipeline.budget import LEAST, Budget, Limit
from circle_rewrite.pipeline.candidate import Candidate, Choice, Contract, Stage, Trace
from circle_rewrite.pipeline.metrics import Platform
from circle_rewrite.pipeline.options import Options
from circle_rewrite.rewrite import Session
from circle_rewrite.rewrite.driver import run_passes
from circle_rewrite.streaming import advice, first_state
from circle_rewrite.streaming.building import build
from circle_rewrite.streaming.schedule import Keep, Schedule
from circle_rewrite.streaming.state_io import state_to_ports
from circle_rewrite.streaming.time_axis import flow_for, require_window
from circle_rewrite.streaming.tradeoffs import fastest, leaner_than

_MOST_CHOICES = 8
_FIRST_STATE_COMPUTED = (
    "runtimes round its first state differently, so the first call computes it: --target saves that"
)
_FIRST_STATE_OF_LITERT = (
    "warning: runtimes round its first state differently, and it has that of LiteRT's builtin "
    "kernels: for TFLite Micro's bits during the first window too, give --target"
)
_UNROLL = "unroll_unidirseqlstm"

Keeps = tuple[tuple[int, Keep], ...]
"""A schedule's `keeps` by the number of the step, which is the same in every clone."""


@dataclass(frozen=True, eq=False)
class Stream(Stage):
    """Its choices go from the least work to the least state."""

    options: Options

    contract = Contract.STREAM

    def choices(
        self, parent: Candidate, aim: Budget, siblings: Sequence[Candidate]
    ) -> Iterator[Choice]:
        yield Choice(None)
        hop, percent = self.options.stream, self.options.max_slowdown
        if not hop or min(aim.ram, aim.flash, aim.arena) == math.inf:
            return
        first = fastest(flow := flow_for(parent.model, hop, self.options.time_axes), hop)
        leaner = list(leaner_than(first))
        if percent is not None:
            leaner = [each for each in leaner if each.work <= first.work * (1 + percent / 100)]
        fitting = [each for each in leaner if aim.ram == LEAST or each.state_bytes < aim.ram]
        every = -(-len(fitting) // _MOST_CHOICES) or 1
        numbers = {value: number for number, value in enumerate(flow.steps)}
        for schedule in fitting[(len(fitting) - 1) % every :: every]:
            keeps = tuple((numbers[value], keep) for value, keep in schedule.keeps.items())
            yield Choice(keeps, {Limit.RAM, Limit.FLASH, Limit.ARENA})

    def run(self, model: Model, parent: Candidate, setting: Keeps | None) -> Trace:
        notes, state_bytes, platform = list[str](), None, parent.metrics.platform
        as_ports = self.options.state == "io"
        if hop := self.options.stream:
            require_window(parent.as_edited.model)
            state_bytes, notes = self._stream(model, hop, setting)
        if not first_state.settle(model, platform.target, platform.timeout, insist=as_ports):
            notes.append(_FIRST_STATE_OF_LITERT if as_ports else _FIRST_STATE_COMPUTED)
        if as_ports:
            self._unroll_lstms(model)
            notes += [_ports_note(model, state_to_ports(model)), *_kernel_state_notes(model)]
        else:
            notes += _variable_notes(model, platform)
        if problem := next(problems(model), None):
            raise RewriteError(f"streaming broke the graph: {problem}")
        if model.find_metadata(TASK_METADATA):
            notes.append(f"{TASK_METADATA} still describes the former inputs and outputs")
        return Trace(notes=notes, state_bytes=state_bytes)

    def _stream(self, model: Model, hop: int, keeps: Keeps | None) -> tuple[int, list[str]]:
        """Returns the bytes of state, and the notes."""
        flow = flow_for(model, hop, self.options.time_axes)
        schedule = best = fastest(flow, hop)
        notes = list(advice.advice(best, hop))
        if keeps is not None:
            values = list(flow.steps)
            schedule = Schedule(flow, best.motions, {values[n]: keep for n, keep in keeps})
            notes.append(
                f"to fit, it keeps {schedule.state_bytes:,} of the {best.state_bytes:,} bytes of "
                "state that are fastest, and computes the other rows again"
            )
        build(model, schedule)
        return schedule.state_bytes, [*advice.interface_notes(model, flow, hop), *notes]

    def _unroll_lstms(self, model: Model) -> None:
        """Their kernel insists on variable tensors. For Circle the pass would drop the state."""
        selected = self.options.portable_passes(model.format, needed=[_UNROLL])
        if model.format == "tflite":
            passes = [each for each in selected if each.name == _UNROLL]
            run_passes(Session(model, options=self.options), passes)


def _kernel_state_notes(model: Model) -> Iterator[str]:
    for node in model.nodes():
        if node.op.macs and any(value.is_variable for value in node.operands):
            yield f"{node} still works in a variable tensor, which each call fills from the state"
        elif node.op.is_custom:
            yield f"whatever state the custom operator {node} has stays inside it"


def _variable_notes(model: Model, platform: Platform) -> Iterator[str]:
    reads = [node for node in model.main if node.kind == "READ_VARIABLE"]
    if (target := platform.target) and any(map(target.unsupported_reason, reads)):
        yield f"{target.name} has no variables: --state io does without them"
    elif reads and model.format == "circle":
        yield "ONE's tools have no variables: --state io does without them"
    elif reads and platform.memory:
        yield f"give the interpreter MicroResourceVariables with room for {len(reads)} variables"


def _ports_note(model: Model, count: int) -> str:
    if not count:
        return "warning: the model has no state to make inputs and outputs of"
    inputs, outputs = model.main.inputs, model.main.outputs
    return (
        f"the state is the last {count} of the inputs, from {inputs[-count].name!r}: start them as "
        f"zero bytes, and then feed back the last {count} of the outputs, from "
        f"{outputs[-count].name!r}"
    )
