"""Copies that keep a rewritten graph clear of faults in LiteRT, whichever rule led there."""

from circle_rewrite.rewrite.litert_workarounds import overwrites, ranks, results
from circle_rewrite.rewrite.rewriter import Session


def pin_copies(session: Session) -> None:
    """Keep rules from removing the copies of an earlier run, which look needless."""
    overwrites.pin_copies(session)
    results.pin_copies(session)


def add_copies(session: Session) -> None:
    session.input_sizes.open()
    ranks.raise_operand_ranks(session)
    overwrites.copy_before_overwriting(session)
    results.copy_constant_results(session)
