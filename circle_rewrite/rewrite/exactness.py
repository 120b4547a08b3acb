"""Holds back a rewrite that changes last bits, where that would show or the user forbids it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from circle_rewrite.ir import Node, Value
from circle_rewrite.rewrite.refusal import require
from circle_rewrite.rewrite.rules import Keeps, Phase

if TYPE_CHECKING:
    from circle_rewrite.rewrite.rewriter import Session


def resolved(declared: Keeps, old: list[Node], new: list[Node]) -> Keeps:
    """What this very edit keeps."""
    computing = [node for node in (*old, *new) if _computes_floats(node)]
    if not computing:
        return Keeps.BITS
    if declared is Keeps.ORDER:
        return Keeps.BITS if all(node.op.exact for node in computing) else Keeps.NEARLY
    return declared


def _computes_floats(node: Node) -> bool:
    return not node.op.moves_data and any(value.dtype.is_float for value in node.outputs)


def check(
    session: Session, declared: Keeps, keeps: Keeps, old: list[Node], results: list[Value]
) -> None:
    owner = session.step[0]
    if session.options.exact:
        require(keeps is Keeps.BITS and not owner.tolerance, "it would not keep every bit")
        require(owner.phase is not Phase.TUNE, "LiteRT's kernels would round differently")
    if keeps is not Keeps.NEARLY or owner.tolerance:
        return
    # TFLite Micro's elementwise kernels round an element alike wherever it lies.
    moves_only = declared is Keeps.ORDER and all(
        n.op.elementwise for n in old if _computes_floats(n)
    )
    is_strict = session.options.keeps_quantized_bits and not moves_only
    if reason := session.amplifiers().reason(results, old, is_strict):
        # Without a lowering, the model would not run at all.
        is_lowering = not owner.default and any(map(session.unsupported_reason, old))
        require(is_lowering, reason)
        session.note(f"{owner.name} rounds differently from the original, and {reason}")
