"""Passes that make a model need less memory on TFLite Micro. They change no operator."""

from itertools import chain

from circle_rewrite.analysis.memory.arena import PLAN_METADATA, arena_bytes, best_plan, current_plan
from circle_rewrite.analysis.memory.model import REFERENCE
from circle_rewrite.analysis.memory.order import better_order
from circle_rewrite.analysis.memory.sizes import live_bytes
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
    model = session.model
    found = ((each.graph, better_order(each.graph)) for each in session.rewriters())
    orders = {graph: order for graph, order in found if order}
    if not orders:
        return
    memory = session.pricing.cost.memory or REFERENCE
    present = min(best_plan(model, memory=memory).arena_bytes, arena_bytes(model, memory))
    if best_plan(model, orders, memory).arena_bytes < present:
        with session.transaction("execution order") as edit:
            for node in chain.from_iterable(orders.values()):
                edit.move(node)


@plan_memory.model_step
def write_offline_plan(session: Session) -> None:
    """Tensors get fixed offsets. Reshapes and elementwise results share their operand's bytes."""
    model = session.model
    memory = session.pricing.cost.memory or REFERENCE
    plan, entry = best_plan(model, memory=memory), model.find_metadata(PLAN_METADATA)
    if plan.arena_bytes < arena_bytes(model, memory):
        if plan.metadata and any(any(live_bytes(graph)) for graph in model.graphs[1:]):
            session.note(
                "the memory plan spans several subgraphs, which old TFLite Micro releases misread; "
                "for such firmware, disable plan_memory"
            )
        _set_plan(session, plan.metadata)
    elif entry and entry.revision and not current_plan(model):
        # It was made here before the last edits, so its loss is no news to the user.
        _set_plan(session, None)


@remove_memory_plan.model_step
def drop_offline_plan(session: Session) -> None:
    """The metadata `OfflineMemoryAllocation` is removed."""
    if current_plan(session.model):
        session.note(f"dropped the metadata {PLAN_METADATA}, because Vela makes its own")
        _set_plan(session, None)


def _set_plan(session: Session, plan: bytes | None) -> None:
    with session.transaction(PLAN_METADATA) as edit:
        edit.set_metadata(PLAN_METADATA, plan)
