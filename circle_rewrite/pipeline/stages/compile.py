"""Turns the lowered model into C. It takes the place of tuning, tiling and planning."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import NamedTuple

from circle_rewrite.codegen import NotCompilable, Program, generate
from circle_rewrite.codegen.kernels.cores import CORES, FASTEST, SMALLER
from circle_rewrite.codegen.kernels.cortex.planning import Tuning
from circle_rewrite.ir import Model
from circle_rewrite.pipeline.budget import LEAST, Budget, Limit
from circle_rewrite.pipeline.candidate import Candidate, Choice, Contract, Stage, Trace
from circle_rewrite.pipeline.footprint import Footprint, footprint
from circle_rewrite.pipeline.metrics import Metrics, Platform
from circle_rewrite.pipeline.options import Options
from circle_rewrite.targets import Blocker
from circle_rewrite.targets.target import PORTABLE_KERNELS

_ANY_RAM = 1 << 62
_INTERPRETER_NOTE = (
    "'before' is the file on TFLite Micro, whose own code takes another 25 to 90 KB of flash"
)


class Aim(NamedTuple):
    """What `generate` is asked for."""

    max_ram: int | None
    slowdown: float | None
    tuning: Tuning = FASTEST

    @staticmethod
    def of(options: Options) -> "Aim":
        ram, percent = options.budget.ram, options.max_slowdown
        return Aim(
            None if ram == math.inf else int(ram), None if percent is None else percent / 100
        )


@dataclass(frozen=True, kw_only=True)
class _Refused(Trace):
    blockers: Sequence[Blocker]


@dataclass(frozen=True, eq=False)
class Compile(Stage):
    contract = Contract.GENERATED

    stem: str
    aim: Aim

    def choices(
        self, parent: Candidate, aim: Budget, siblings: Sequence[Candidate]
    ) -> Iterator[Choice]:
        """The scheduler does its own search, so the first choice already has the limit on RAM."""
        yield Choice(self.aim)
        if aim.ram < math.inf and self.aim.slowdown is not None:
            yield Choice(Aim(int(aim.ram), max(aim.slowdown, self.aim.slowdown)), {Limit.RAM})
        helps = {Limit.INSTRUCTIONS} if aim.flash == LEAST else {Limit.INSTRUCTIONS, Limit.FLASH}
        yield Choice(Aim(_ANY_RAM, None), helps)
        yield Choice(Aim(0, None), {Limit.ARENA})
        if _kernels_for(parent) != PORTABLE_KERNELS:
            for tuning in SMALLER:
                yield Choice(self.aim._replace(tuning=tuning), {Limit.FLASH})

    def run(self, model: Model, parent: Candidate, setting: Aim) -> Trace:
        """What TFLite Micro would get wrong is refused, since the C has its arithmetic."""
        found = [each for each in parent.metrics.blockers if _concerns_c(each)]
        if found:
            return _Refused(blockers=found)
        try:
            core = CORES[_kernels_for(parent)](setting.tuning)
            program = generate(model, self.stem, setting.max_ram, setting.slowdown, core)
        except NotCompilable as error:
            return _Refused(blockers=[Blocker(0, "", "", str(error))])
        notes = [_INTERPRETER_NOTE]
        for kind in program.custom_operators:
            notes.append(f"the firmware has to supply {kind!r}: {self.stem}.h declares it")
        return Trace(program=program, notes=notes)

    def metrics(self, model: Model, platform: Platform, trace: Trace) -> Metrics:
        if isinstance(trace, _Refused):
            return _RefusedMetrics(model, platform, trace.blockers)
        assert trace.program
        return _ProgramMetrics(model, platform, trace.program)


def _kernels_for(candidate: Candidate) -> str:
    target = candidate.metrics.platform.target
    return target.generated_kernels if target else PORTABLE_KERNELS


def _concerns_c(blocker: Blocker) -> bool:
    return bool(blocker.culprit and not blocker.culprit.op.is_custom)


@dataclass(frozen=True, eq=False)
class _RefusedMetrics(Metrics):
    reasons: Sequence[Blocker]

    @cached_property
    def blockers(self) -> list[Blocker]:
        return list(self.reasons)


@dataclass(frozen=True, eq=False)
class _ProgramMetrics(Metrics):
    program: Program

    @cached_property
    def footprint(self) -> Footprint:
        """A layer's instructions count for the operator whose name it has."""
        costs: Counter[str] = Counter()
        for layer in self.program.layers:
            costs[layer.name] += layer.instructions
        return footprint(self.model, self.platform.target)._replace(
            ram_bytes=self.program.ram,
            cost=self.program.instructions,
            costs=[costs.pop(node.name, 0) for node in self.model.main],
        )

    @cached_property
    def whole_arena(self) -> int:
        return self.program.ram

    @cached_property
    def arena(self) -> int:
        return self.program.arena

    @cached_property
    def flash(self) -> int:
        return self.program.flash

    @cached_property
    def digest(self) -> bytes:
        return sha256(self.program.source.encode()).digest()

    @cached_property
    def blockers(self) -> list[Blocker]:
        return []
