"""What follows from the memory plan that a model came with."""

from dataclasses import replace

from circle_rewrite.analysis.memory.arena import current_plan
from circle_rewrite.analysis.memory.kernels import EVERY_OVERLAP
from circle_rewrite.analysis.memory.model import REFERENCE, MemoryModel
from circle_rewrite.analysis.memory.replay import replay
from circle_rewrite.ir import Model


def memory_for(model: Model, of_target: MemoryModel | None) -> MemoryModel | None:
    """The memory to plan this model for. Ask before any edit, which outdates the model's plan.

    A plan may have been made for kernels that cannot work in place. So the next one only lets
    those kernels do it that this one did. None if there is neither a plan nor a target's memory.
    """
    if model.sealed or not (plan := current_plan(model)):
        return of_target
    allowed = of_target.in_place if of_target else EVERY_OVERLAP
    return replace(
        of_target or REFERENCE, in_place=allowed.intersection(replay(model, plan).in_place)
    )


def plan_fault(model: Model, plan: bytes | None, memory: MemoryModel) -> str | None:
    """Why the model must not run with this plan on these kernels."""
    if not plan:
        return None
    fault, in_place = replay(model, plan)
    forbidden = (node for kernel, node in in_place.items() if not memory.may_overlap(*kernel))
    if not fault and (node := next(forbidden, None)):
        return f"{node} works in place, which not all of the target's kernels can"
    return fault
