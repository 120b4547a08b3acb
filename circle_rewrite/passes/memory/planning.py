"""Passes that make a model need less memory on TFLite Micro. They change no operator."""

from itertools import chain

from circle_rewrite.analysis.memory.arena import PLAN_METADATA, arena_bytes, best_plan, current_plan
from circle_rewrite.analysis.memory.given_plan import plan_fault
from circle_rewrite.analysis.memory.model import REFERENCE, MemoryModel
from circle_rewrite.analysis.memory.order import better_order
from circle_rewrite.ir import Node
from circle_rewrite.ir.cloning import Cloner
from circle_rewrite.passes.memory.decoding import decode_before_each_reader
from circle_rewrite.rewrite import Pass, Session

reorder_for_memory = Pass(
    "reorder_for_memory", "Operators run in the order that keeps the fewest bytes alive."
)
plan_memory = Pass(
    "plan_memory",
    "The file tells TFLite Micro where each tensor goes, if that makes the arena smaller.",
)
remove_memory_plan = Pass(
    "remove_memory_plan",
    "A memory plan goes. Vela would copy it into a model that it does not fit.",
    excludes=("plan_memory",),
)


@reorder_for_memory.model_step
def lower_the_peak(session: Session) -> None:
    """Branches are interleaved anew where that lowers both the peak and the planned arena."""
    model, memory = session.model, _memory(session)
    orders = (better_order(each.graph, memory) or () for each in session.rewriters())
    if not (order := list(chain.from_iterable(orders))):
        return
    present = best_plan(model, memory).arena_bytes
    if not plan_fault(model, current_plan(model), memory):
        present = min(present, arena_bytes(model, memory))
    cloner = Cloner({})
    trial = cloner.model(model)
    _reorder(Session(trial), [cloner.twins[node] for node in order])
    plan = best_plan(trial, memory)
    # Without its plan, the new order may need more than the old one.
    if plan.arena_bytes < present and not plan_fault(trial, plan.metadata, memory):
        _reorder(session, order)


def _reorder(session: Session, order: list[Node]) -> None:
    with session.transaction("execution order") as edit:
        for node in order:
            edit.move(node)


# Tiles may have parted a TFLM_DECODE from its readers.
plan_memory.graph_step(decode_before_each_reader)


@plan_memory.model_step
def write_offline_plan(session: Session) -> None:
    """Tensors get fixed offsets. Reshapes and elementwise results share their operand's bytes."""
    model, memory = session.model, _memory(session)
    plan, entry = best_plan(model, memory=memory), model.find_metadata(PLAN_METADATA)
    if fault := plan_fault(model, current_plan(model), memory):
        session.note(f"the memory plan that came with the model goes: {fault}")
    if fault or plan.arena_bytes < arena_bytes(model, memory):
        _set_plan(session, _checked(session, plan.metadata, memory))
        if not entry and current_plan(model):
            session.note(
                "a model with a memory plan does not load with preserve_all_tensors: to look at "
                "its inner tensors, disable plan_memory"
            )
    elif entry and entry.revision and not current_plan(model):
        # It was made here before the last edits, so its loss is no news to the user.
        _set_plan(session, None)


def _checked(session: Session, plan: bytes | None, memory: MemoryModel) -> bytes | None:
    if fault := plan_fault(session.model, plan, memory):
        session.note(f"warning: no memory plan is written, as it failed its check: {fault}")
        return None
    return plan


def _memory(session: Session) -> MemoryModel:
    forecast = session.pricing.forecast
    return forecast.memory if forecast else session.pricing.cost.memory or REFERENCE


@remove_memory_plan.model_step
def drop_offline_plan(session: Session) -> None:
    """The metadata `OfflineMemoryAllocation` is removed."""
    if current_plan(session.model):
        session.note(f"dropped the metadata {PLAN_METADATA}, because Vela makes its own")
        _set_plan(session, None)


def _set_plan(session: Session, plan: bytes | None) -> None:
    with session.transaction(PLAN_METADATA) as edit:
        edit.set_metadata(PLAN_METADATA, plan)
