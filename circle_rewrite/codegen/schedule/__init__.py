"""When each row is computed, and where it lies. This package knows rows and bytes, and no C."""

from circle_rewrite.codegen.schedule.runs import Price, Run
from circle_rewrite.codegen.schedule.search import Schedule, find_schedule

__all__ = ["Price", "Run", "Schedule", "find_schedule"]
