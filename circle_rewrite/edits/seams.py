"""Copies of a model that end at inner tensors, for comparing it there."""

from collections.abc import Sequence

from circle_rewrite.edits.cutting import set_ends
from circle_rewrite.edits.liveness import prune
from circle_rewrite.ir import Model, Value
from circle_rewrite.ir.cloning import Cloner


def ending_at(model: Model, ends: Sequence[Value], *, keep_state: bool = False) -> Model:
    cloner = Cloner({})
    copy = cloner.model(model)
    set_ends(copy, copy.main.inputs, [cloner.twins[value] for value in ends])
    copy.signatures = []
    prune(copy, copy.main, keep_state=keep_state)
    return copy
