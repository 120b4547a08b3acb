"""Turns the lowered model into C. It takes the place of tuning, tiling and planning."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from typing import TYPE_CHECKING, NamedTuple

from circle_rewrite.codegen import NotCompilable, Program
from circle_rewrite.codegen.kernels.cores import CORES, FASTEST, SMALLER
from circle_rewrite.codegen.kernels.cortex.planning import Tuning
from circle_rewrite.codegen.lowering import lower
from circle_rewrite.codegen.program import Draft
from circle_rewrite.ir import Buffer, Model
from circle_rewrite.pipeline.budget import Budget, Limit
from circle_rewrite.pipeline.candidate import Baseline, Candidate, Choice, Contract, Stage, Trace
from circle_rewrite.pipeline.footprint import Footprint, footprint
from circle_rewrite.pipeline.metrics import Metrics, Platform
from circle_rewrite.pipeline.options import Options
from circle_rewrite.targets import Blocker
from circle_rewrite.targets.target import PORTABLE_KERNELS

if TYPE_CHECKING:
    from circle_rewrite.pipeline.stages.code_allowance import CodeAllowance

_ANY_RAM = 1 << 62
_INTERPRETER_NOTE = (
    "'before' is the file on TFLite Micro, whose own code takes another 25 to 90 KB of flash"
)


class Aim(NamedTuple):
    """What `generate` is asked for."""

    max_ram: int | None
    slowdown: float | None

    @staticmethod
    def of(options: Options) -> Aim:
        ram, percent = options.budget.ram, options.max_slowdown
        return Aim(
            None if ram == math.inf else int(ram), None if percent is None else percent / 100
        )


class _Smaller(NamedTuple):
    """Towards the budget's flash, with packed filters."""

    budget: Budget
    tuning: Tuning


@dataclass(frozen=True, kw_only=True)
class _Refused(Trace):
    blockers: Sequence[Blocker]


@dataclass(frozen=True, eq=False)
class Compile(Stage):
    contract = Contract.GENERATED

    stem: str
    options: Options
    _firsts: dict[Candidate, tuple[Draft, Program]] = field(default_factory=dict)
    _allowances: dict[tuple[Candidate, _Smaller], CodeAllowance] = field(default_factory=dict)

    def choices(
        self, parent: Candidate, aim: Budget, siblings: Sequence[Candidate]
    ) -> Iterator[Choice]:
        """The scheduler does its own search, so the first choice already has the limit on RAM."""
        first, asked = Aim.of(self.options), self.options.budget
        yield Choice(first)
        if aim.ram < math.inf and first.slowdown is not None:
            yield Choice(Aim(int(aim.ram), max(aim.slowdown, first.slowdown)), {Limit.RAM})
        yield Choice(Aim(_ANY_RAM, None), {Limit.INSTRUCTIONS})
        yield Choice(Aim(0, None), {Limit.ARENA})
        is_preliminary = aim != asked and (aim.ram, aim.slowdown) == (math.inf, 0)
        if not is_preliminary and self.allowances(parent, aim):
            yield from self._smaller(parent, aim, siblings)

    def _smaller(
        self, parent: Candidate, aim: Budget, siblings: Sequence[Candidate]
    ) -> Iterator[Choice]:
        """Shorter loops may cost less than packing does. The portable kernels are a last resort."""
        least = self._first(parent)[0].least_instructions
        tunings = [FASTEST] if _kernels_for(parent) == PORTABLE_KERNELS else [FASTEST, *SMALLER]
        for tuning in tunings:
            setting, count = _Smaller(aim, tuning), len(siblings)
            if not tuning.least_instructions:
                yield Choice(setting, {Limit.FLASH}, least)
                continue
            yield Choice(setting, {Limit.FLASH})
            if len(siblings) == count or not self._allowance(parent, setting).best:
                return  # It was not needed, or is too slow already.

    def allowances(self, parent: Candidate, aim: Budget) -> list[CodeAllowance]:
        """Empty if the model fits the flash as it is, or has no C."""
        try:
            is_large = aim.flash < math.inf and self._first(parent)[1].flash > aim.flash
        except NotCompilable:
            return []
        if not is_large or any(map(_concerns_c, parent.metrics.blockers)):
            return []
        return [self._allowance(parent, _Smaller(aim, FASTEST))]

    def run(self, model: Model, parent: Candidate, setting: Aim | _Smaller) -> Trace:
        """What TFLite Micro would get wrong is refused, since the C has its arithmetic."""
        found = [each for each in parent.metrics.blockers if _concerns_c(each)]
        if found:
            return _Refused(blockers=found)
        notes: Sequence[str] = ()
        packed: Collection[Buffer] = ()
        try:
            draft, program = self._first(parent)
            if isinstance(setting, _Smaller):
                program, notes, packed = self._allowance(parent, setting).best or (program, (), ())
            elif setting != Aim.of(self.options):
                program = Draft(draft.network, draft.core, *setting).program(self.stem)
        except NotCompilable as error:
            return _Refused(blockers=[Blocker(0, "", "", str(error))])
        notes = [_INTERPRETER_NOTE, *notes]
        for kind in program.custom_operators:
            notes.append(f"the firmware has to supply {kind!r}: {self.stem}.h declares it")
        aim = setting.budget if isinstance(setting, _Smaller) else self.options.budget
        baseline = self._baseline(parent, aim) if aim.flash < math.inf else None
        return Trace(program=program, packed=packed, notes=notes, baseline=baseline)

    def _first(self, parent: Candidate) -> tuple[Draft, Program]:
        """Without a limit on the flash."""
        if parent not in self._firsts:
            core = CORES[_kernels_for(parent)](FASTEST)
            draft = Draft(lower(parent.model), core, *Aim.of(self.options))
            self._firsts[parent] = draft, draft.program(self.stem)
        return self._firsts[parent]

    def _baseline(self, parent: Candidate, aim: Budget) -> Baseline:
        """The C that a run without a limit on the flash would write.

        The cost is that of its fastest schedule, unless a limit on RAM has spent the slowdown.
        """
        own = self._first(parent)
        draft, program = next((v for k, v in self._firsts.items() if not k.objections), own)
        cost = draft.least_instructions + 1
        if program.instructions > cost * (1 + aim.slowdown):
            cost = program.instructions
        return Baseline(math.inf if aim.grants_ram else program.ram, _ANY_RAM, cost, math.inf)

    def _allowance(self, parent: Candidate, setting: _Smaller) -> CodeAllowance:
        from circle_rewrite.pipeline.stages.code_allowance import CodeAllowance, Limits

        if (parent, setting) not in self._allowances:
            (draft, program), (aim, tuning) = self._first(parent), setting
            base = self._baseline(parent, aim)
            ram = min(aim.ram if aim.grants_ram else base.ram, aim.arena + program.state)
            most = min(base.cost * (1 + aim.slowdown), aim.instructions)
            limits = Limits(aim.flash, int(ram), most)
            core = draft.core if tuning == FASTEST else CORES[_kernels_for(parent)](tuning)
            self._allowances[parent, setting] = CodeAllowance(
                draft.network, core, limits, self.stem
            )
        return self._allowances[parent, setting]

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
