"""Passes that turn what a target lacks into what it has. A target's data file names them."""

from circle_rewrite.rewrite import Builder, require


def require_objection(b: Builder) -> None:
    """Lowering never pays for itself, so a node that the target runs is left alone."""
    require(b.objection(b.root), "there is no target that lacks it")
