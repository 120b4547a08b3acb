"""How much memory a model's tensors take, and an order and a layout in which they take less."""

from circle_rewrite.memory.arena import PLAN_METADATA, arena_bytes, best_plan, current_plan
from circle_rewrite.memory.lifetimes import live_bytes
from circle_rewrite.memory.order import better_order

__all__ = [
    "PLAN_METADATA",
    "arena_bytes",
    "best_plan",
    "better_order",
    "current_plan",
    "live_bytes",
]
