"""Scales and shifts after the parts of a layer's result, as the gates of recurrent cells have."""

import numpy as np

from circle_rewrite.ir import Node, Value
from circle_rewrite.ops.axes import named_axes
from circle_rewrite.passes.linear.activations import activated
from circle_rewrite.passes.linear.affine import (
    CROSSED_BY_BOTH,
    CROSSED_BY_SHIFT,
    Affine,
    affine_of,
    is_step,
)
from circle_rewrite.passes.linear.affine_weights import absorbed_after
from circle_rewrite.passes.linear.upstream import Upstream
from circle_rewrite.passes.shared.patterns import AnyLayer, nodes_of
from circle_rewrite.passes.shared.values import sole_user, static_size
from circle_rewrite.rewrite import Pass, Rewriter, known_shape, refuse, require
from circle_rewrite.rewrite.match import Match
from circle_rewrite.rewrite.operators import Split, SplitV
from circle_rewrite.rewrite.transaction import Transaction

fuse_affine_across_split = Pass(
    "fuse_affine_across_split",
    "Scales and shifts after the parts of a split layer go into its weights.",
)


@fuse_affine_across_split.graph_step
def affine_after_split(rewriter: Rewriter) -> None:
    """split(layer(x, w, bias))[i] * a + c → split(layer(x, w', bias'))[i], along the channels"""
    for node in nodes_of(Split | SplitV, rewriter.graph):
        if node.graph and any(map(_step_after, node.outputs)):
            with rewriter.transaction(node) as edit:
                _hoist(edit, node)


def _step_after(part: Value) -> Node | None:
    """The scale or shift that is all that reads this part."""
    user = sole_user(part)
    return user if is_step(user) else None


def _hoist(edit: Transaction, split: Node) -> None:
    last = len(known_shape(split.x)) - 1
    require(named_axes(split) == [last], f"{split} does not divide the channels")
    steps = {part: step for part in split.outputs if (step := _step_after(part))}
    tables = []
    for part in split.outputs:
        affine = affine_of(steps[part])[1] if part in steps else Affine.of()
        tables.append(affine.per_channel(static_size(part, -1)))
    whole = Affine.of(*np.concatenate(tables, axis=1))

    source = Upstream(AnyLayer, CROSSED_BY_BOTH if whole.scales else CROSSED_BY_SHIFT)
    for match in source.match(split.x, Match({})):
        if all(sole_user(node.output) for node in match.nodes):
            break
    else:
        refuse(f"{split.x.name!r} does not come from a layer that nothing else reads")
    b = edit.builder(split, *match.nodes, *steps.values())
    parts = b.like(split, x=absorbed_after(b, split.x, whole))
    for old, new in zip(split.outputs, parts, strict=True):
        if step := steps.get(old):
            edit.replace(step.output, activated(b, new, step.options.get("activation", 0)))
        else:
            edit.replace(old, new)
