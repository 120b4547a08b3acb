"""Passes that make a model need less memory on TFLite Micro. They change no operator."""

from circle_rewrite.memory.arena import PLAN_METADATA, arena_bytes, best_plan, current_plan
from circle_rewrite.memory.order import better_order
from circle_rewrite.memory.sizes import live_bytes
from circle_rewrite.rewrite import Pass, Phase, Session
from circle_rewrite.rewrite.driver import rewritable_graphs

reorder_for_memory = Pass(
    "reorder_for_memory",
    "Operators run in the order that keeps the fewest bytes alive.",
    Phase.FINISH,
    default=False,
)
plan_memory = Pass(
    "plan_memory",
    "The file tells TFLite Micro where each tensor goes, if that makes the arena smaller.",
    Phase.FINISH,
    default=False,
)
remove_memory_plan = Pass(
    "remove_memory_plan",
    "A memory plan goes. Vela would copy it into a model that it does not fit.",
    Phase.FINISH,
    default=False,
    excludes=("plan_memory",),
)


@reorder_for_memory.model_step
def lower_the_peak(session: Session) -> None:
    """Branches are interleaved anew where that lowers both the peak and the planned arena."""
    model = session.model
    found = ((graph, better_order(graph)) for _, graph in rewritable_graphs(model))
    orders = {graph: order for graph, order in found if order}
    if not orders:
        return
    if best_plan(model, orders).arena_bytes < min(best_plan(model).arena_bytes, arena_bytes(model)):
        for graph, order in orders.items():
            for node in order:
                graph.move(node)
        session.record("execution order")


@plan_memory.model_step
def write_offline_plan(session: Session) -> None:
    """Tensors get fixed offsets. Reshapes and elementwise results share their operand's bytes."""
    model = session.model
    plan, entry = best_plan(model), model.find_metadata(PLAN_METADATA)
    if plan.arena_bytes < arena_bytes(model):
        model.set_metadata(PLAN_METADATA, plan.metadata)
        if plan.metadata and any(any(live_bytes(graph)) for graph in model.graphs[1:]):
            session.note(
                "the memory plan spans several subgraphs, which old TFLite Micro releases misread; "
                "for such firmware, disable plan_memory"
            )
        session.record(PLAN_METADATA)
    elif entry and entry.revision and not current_plan(model):
        # It was made here before the last edits, so its loss is no news to the user.
        model.set_metadata(PLAN_METADATA, None)


@remove_memory_plan.model_step
def drop_offline_plan(session: Session) -> None:
    """The metadata `OfflineMemoryAllocation` is removed."""
    if current_plan(session.model):
        session.model.set_metadata(PLAN_METADATA, None)
        session.note(f"dropped the metadata {PLAN_METADATA}, because Vela makes its own")
        session.record(PLAN_METADATA)
