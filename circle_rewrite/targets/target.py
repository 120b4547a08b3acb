"""A target, and what keeps a model from running on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from circle_rewrite.analysis.cost import CostModel
from circle_rewrite.analysis.memory.arena import current_plan
from circle_rewrite.analysis.memory.given_plan import plan_fault
from circle_rewrite.formats.runtime_version import (
    Release,
    needed_release,
    release_name,
    unversioned_need,
)
from circle_rewrite.ir import Model, Node, Op
from circle_rewrite.ops.versions import needed_version
from circle_rewrite.targets.checks import ModelCheck
from circle_rewrite.targets.kernel import Kernel

MICRO_RUNTIME, GPU_RUNTIME = "tflite-micro", "litert-gpu"
CMSIS_NN, ESP_NN, XTENSA = LIBRARIES = "cmsis-nn", "esp-nn", "xtensa"
PORTABLE_KERNELS = "portable"
GENERATED_KERNELS = (PORTABLE_KERNELS, "dsp", "helium")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Target:
    """A runtime: its kernels, the passes that lower for it, and its prices."""

    name: str
    summary: str = ""
    kernels: Mapping[str, Kernel] = field(default_factory=dict)
    """By the operator's name in the schema, or a custom operator's own."""
    custom: frozenset[str] = frozenset()
    """The kernels that are for custom operators, which may have any name."""
    model_checks: Sequence[ModelCheck] = ()
    passes: Sequence[str] = ()
    """The passes to enable for it."""
    runtime: str | None = None
    """The program that verification also runs the result on."""
    falls_back: bool = False
    """Whether what it cannot run goes to the CPU, so that the model still runs."""
    libraries: Sequence[str] = LIBRARIES
    """The optimized kernels that the firmware may be built with."""
    compiler: str | None = None
    """The program whose figures are shown, where it is installed."""
    cost: CostModel = field(default_factory=CostModel)
    release: Release | None = None
    """The TFLite that it has to load on, whatever else holds."""
    has_every_kernel: bool = False
    generated_kernels: str = PORTABLE_KERNELS
    """Those that `compile` writes for it."""

    @property
    def uses_versions(self) -> bool:
        """Whether it runs on a LiteRT of any age, which goes by operator versions."""
        return self.runtime == GPU_RUNTIME

    def has_kernel(self, op: Op) -> bool:
        return op.name in self.kernels and op.is_custom == (op.name in self.custom)

    def too_new(self, node: Node) -> str | None:
        if not self.release:
            return None
        version = needed_release(node), f"it is version {needed_version(node)}"
        needed, cause = max(version, unversioned_need(node))
        if needed <= self.release:
            return None
        return f"{cause}, which needs TFLite {release_name(needed)}"

    def unsupported_reason(self, node: Node) -> str | None:
        """Why the target cannot run this node, or None if it can."""
        if (reason := self.too_new(node)) or self.has_every_kernel:
            return reason
        if not self.has_kernel(node.op):
            return f"{self.name} has no such kernel"
        return self.kernels[node.kind].unsupported_reason(node)


class Blocker(NamedTuple):
    """One thing that a target cannot run. `kind` and `node` are empty if it is the whole file."""

    subgraph: int
    kind: str
    node: str
    reason: str
    culprit: Node | None = None

    def __str__(self) -> str:
        place = f"subgraph {self.subgraph}: " if self.subgraph else ""
        return f"{place}{self.kind} {self.node!r}: {self.reason}" if self.kind else self.reason


def blockers(model: Model, target: Target) -> list[Blocker]:
    """Faults of the whole file, then the first fault of each node in execution order."""
    found, blamed = [], {}
    memory = None if model.sealed else target.cost.memory
    if memory and (fault := plan_fault(model, current_plan(model), memory)):
        found.append(Blocker(0, "", "", f"the file's memory plan is not safe: {fault}"))
    for check in target.model_checks:
        for culprit, reason in check(model):
            if culprit is None:
                found.append(Blocker(0, "", "", reason))
            elif culprit not in blamed:
                blamed[culprit] = reason
    for number, graph in enumerate(model.graphs):
        for node in graph:
            if unsupported_reason := target.unsupported_reason(node) or blamed.get(node):
                found.append(Blocker(number, node.kind, node.name, unsupported_reason, node))
    return found
