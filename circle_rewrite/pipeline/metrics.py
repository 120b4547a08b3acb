"""What a model takes on the run's target. Each figure is computed when it is first read."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from circle_rewrite.analysis.memory.arena import arena_bytes
from circle_rewrite.analysis.memory.model import REFERENCE, MemoryModel
from circle_rewrite.analysis.memory.ram import declared_bytes, ram_bytes
from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import Model
from circle_rewrite.pipeline.footprint import Footprint, footprint
from circle_rewrite.targets import Blocker, Target, blockers

if TYPE_CHECKING:
    from circle_rewrite.pipeline.vela_figures import Outcome

_BYTES_PER_PLAN, _BYTES_PER_OFFSET = 128, 4


@dataclass(frozen=True, eq=False, repr=False)
class Platform:
    """Where a model is to run."""

    target: Target | None
    memory: MemoryModel | None
    """None unless that is TFLite Micro: by the target, or by a plan that the file came with."""
    timeout: float
    strip: Callable[[Model], None] | None = None
    """What the last stage takes out of the file, and so no earlier stage has to make room for."""

    def file_bytes(self, model: Model) -> int:
        if self.strip:
            self.strip(model := model.clone())
        return len(to_bytes(model))

    def planned_file_bytes(self, model: Model) -> int:
        """Once it has a memory plan too."""
        return self.file_bytes(model) + _BYTES_PER_PLAN + _BYTES_PER_OFFSET * len(model.values())


@dataclass(frozen=True, eq=False, repr=False)
class Metrics:
    """`ram`, `flash`, `instructions` and `arena` are what a budget limits."""

    model: Model
    platform: Platform

    @cached_property
    def footprint(self) -> Footprint:
        return footprint(self.model, self.platform.target)

    @cached_property
    def ram(self) -> int:
        """What the firmware has to set aside: the arena that the model loads in, or Vela's SRAM."""
        return self.compiled.sram_bytes if isinstance(self.compiled, tuple) else self.whole_arena

    @cached_property
    def whole_arena(self) -> int:
        return declared_bytes(self.model, self.platform.memory or REFERENCE)

    @cached_property
    def loaded_ram(self) -> int:
        """The arena once the model has loaded. The footprint has it only if the target has one."""
        target = self.platform.target
        if target and target.cost.memory:
            return self.footprint.ram_bytes
        return ram_bytes(self.model, self.platform.memory or REFERENCE)

    @cached_property
    def flash(self) -> int:
        return self.platform.file_bytes(self.model)

    @property
    def instructions(self) -> int:
        """The target's cost, whatever its unit."""
        return self.footprint.cost

    @cached_property
    def arena(self) -> int:
        return arena_bytes(self.model, self.platform.memory or REFERENCE)

    @cached_property
    def digest(self) -> bytes:
        from hashlib import sha256  # It loads OpenSSL, and a plain run compares no candidates.

        return sha256(to_bytes(self.model)).digest()

    @cached_property
    def operators(self) -> Counter[str]:
        return self.model.operator_counts()

    @cached_property
    def blockers(self) -> list[Blocker]:
        return blockers(self.model, self.platform.target) if self.platform.target else []

    @property
    def runs(self) -> bool:
        """Whether the target takes it, if only by leaving operators to the CPU."""
        target = self.platform.target
        return not target or target.falls_back or not self.blockers

    @cached_property
    def compiled(self) -> "Outcome":
        """What the target's own compiler makes of it. None without one."""
        if not (self.platform.target and self.platform.target.compiler):
            return None
        from circle_rewrite.pipeline.vela_figures import compiled

        return compiled(self.model, self.platform.timeout)
