"""Keeps a fact about a graph or a model until its next edit."""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar

from circle_rewrite.ir import Graph, Model

Subject = TypeVar("Subject", Graph, Model)
Fact = TypeVar("Fact")


def by_revision(compute: Callable[[Subject], Fact]) -> Callable[[Subject], Fact]:
    """Callers share the result, so they must not change it."""

    @wraps(compute)
    def cached(subject: Subject) -> Fact:
        # Facts refer to their graph, so a table outside of it would keep the graph alive.
        facts: dict[object, tuple[int, Fact]] = vars(subject).setdefault("_facts", {})
        if compute not in facts or facts[compute][0] != subject.revision:
            facts[compute] = subject.revision, compute(subject)
        return facts[compute][1]

    return cached
