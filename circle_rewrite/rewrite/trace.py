"""The record of what was rewritten and what was refused."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from circle_rewrite.ir import Node, Origin


class NodeSnapshot(NamedTuple):
    """A node as it was at one moment, enough to draw it."""

    kind: str
    inputs: tuple[str | None, ...]
    """The names of its operands, with None for a constant."""
    outputs: tuple[str, ...]

    @staticmethod
    def of(nodes: Iterable[Node]) -> tuple[NodeSnapshot, ...]:
        return tuple(
            NodeSnapshot(
                node.kind,
                tuple(None if value.is_constant else value.name for value in node.operands),
                tuple(value.name for value in node.outputs),
            )
            for node in nodes
        )


class Rewrite(NamedTuple):
    pass_name: str
    rule: str
    subgraph: int
    node: str
    origin: Origin
    before: tuple[NodeSnapshot, ...]
    after: tuple[NodeSnapshot, ...]
    is_exact: bool = False
    """Whether it claims to keep every bit."""


class Miss(NamedTuple):
    """A node that a rule matched, or nearly did, and left as it is."""

    pass_name: str
    rule: str
    subgraph: int
    kind: str
    node: str
    reason: str
