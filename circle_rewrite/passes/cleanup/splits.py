"""Slices that together take a tensor apart, and work that every part of a split repeats."""

from collections import defaultdict
from contextlib import suppress
from functools import partial
from itertools import pairwise

import numpy as np

from circle_rewrite.ir import DType, Node, Value
from circle_rewrite.ops import ShapeError
from circle_rewrite.ops.slicing import split_axis, split_sizes
from circle_rewrite.passes.cleanup.common import is_tiny, replace_together, sole_user
from circle_rewrite.passes.cleanup.parts import AnySlice, Part, is_delegated, part_of
from circle_rewrite.rewrite import (
    ANY_SCALE,
    Builder,
    Pass,
    Phase,
    Rewriter,
    Var,
    known_shape,
    require,
    static_shape,
)
from circle_rewrite.rewrite.builder import SMALL_CONSTANT_BYTES
from circle_rewrite.rewrite.operators import Add, Mul, Split, SplitV
from circle_rewrite.rewrite.refusal import Refusal

substitute_splitv_to_split = Pass(
    "substitute_splitv_to_split", "SPLIT_V into equal parts becomes SPLIT."
)
# Late, because the other phases see through a slice more easily than through a split.
fuse_slices_to_split = Pass(
    "fuse_slices_to_split", "Slices that cover a tensor become one SPLIT or UNPACK.", Phase.FINISH
)
hoist_above_split = Pass(
    "hoist_above_split", "A constant that is added to or scales every part goes before the split."
)

_MOST_DELEGATED_PARTS = 4
_MOST_PARTS_IN_A_FILE = 1 << 16


@substitute_splitv_to_split.rule(SplitV(Var("x"), ...).node("split"), quantized=ANY_SCALE)
def equal_parts(b: Builder, split: Node, x: Value) -> list[Value]:
    """split_v(x, [n, n, ...]) → split(x)"""
    sizes = split_sizes(split)
    require(len(set(sizes)) == 1 and isinstance(sizes[0], int), "its parts are not equal")
    return b.Split(split_axis(split), x, num_splits=len(sizes))


@fuse_slices_to_split.graph_step
def slices_to_split(rewriter: Rewriter) -> None:
    """x[:a], x[a:b], x[b:] → split(x), and x[0], x[1], ... → unpack(x)"""
    groups: dict[tuple[Value, int, bool], dict[Node, Part]] = defaultdict(dict)
    for node in rewriter.graph:
        if AnySlice.matches(node) and len(node.x.uses) > 1 and not node.x.is_constant:
            with suppress(Refusal, ShapeError):
                part = part_of(node.output)
                if len(part.cut_axes) == 1:
                    keeps_axis = part.shape == node.output.shape
                    groups[node.x, part.cut_axes[0], keeps_axis][node] = part
    for (_, axis, _), parts in groups.items():
        if 1 < len(parts) <= _MOST_PARTS_IN_A_FILE:
            build = partial(_split, parts=parts, axis=axis)
            replace_together(rewriter, next(iter(parts)), list(parts), build)


def _split(b: Builder, parts: dict[Node, Part], axis: int) -> list[Value]:
    x = b.root.x
    spans = sorted((part.along(axis) for part in parts.values()), key=lambda span: span.start)
    meet = all(left.stop == right.start for left, right in pairwise(spans))
    sizes = [len(span) for span in spans]
    covers = meet and all(span.step == 1 for span in spans) and sum(sizes) == known_shape(x)[axis]
    require(covers, "the slices do not cover the tensor exactly once")
    require(x.dtype is not DType.INT64, "older kernels do not split int64")
    keeps_axis = parts[b.root].shape == b.result.shape
    is_even = len(set(sizes)) == 1
    stays_delegated = keeps_axis and is_even and len(sizes) <= _MOST_DELEGATED_PARTS
    if not (stays_delegated or is_tiny(x)):
        require(not is_delegated(b.root, parts[b.root]), "XNNPACK would not run the split")
    if not keeps_axis:
        require(set(sizes) == {1}, "the slices drop other axes")
        results = b.Unpack(x, axis=axis)
    else:
        results = b.Split(axis, x, num_splits=len(sizes)) if is_even else b.SplitV(x, sizes, axis)
    by_start = {span.start: result for span, result in zip(spans, results, strict=True)}
    return [by_start[part.along(axis).start] for part in parts.values()]


@hoist_above_split.graph_step
def hoist_constants(rewriter: Rewriter) -> None:
    """split(x)[i] + c[i], for every i → split(x + concat(c))[i], and likewise for *"""
    for split in rewriter.graph:
        if not (split.graph and (Split | SplitV).matches(split) and len(split.outputs) > 1):
            continue
        users = [user for user in map(sole_user, split.outputs) if user]
        if len(users) == len(split.outputs) and all(map((Add | Mul).matches, users)):
            replace_together(rewriter, split, users, partial(_hoisted, users=users))


def _hoisted(b: Builder, users: list[Node]) -> list[Value]:
    split, first = b.root, users[0]
    require(split.x.dtype is DType.FLOAT32, f"it is {split.x.dtype}")
    alike = all(user.op is first.op and user.activation == first.activation for user in users)
    require(alike, "the parts go through different operators")
    axis, rank = split_axis(split), len(known_shape(split.x))
    terms = []
    for part, user in zip(split.outputs, users, strict=True):
        other = user.y if user.x is part else user.x
        numbers = other.array if other.is_constant else None
        require(numbers is not None and user.output.shape == part.shape, "an operand is computed")
        shape = (1,) * (rank - len(static_shape(other))) + static_shape(other)
        require(shape[axis] == known_shape(part)[axis], "a constant would have to be repeated")
        require(_costs_nothing_to_copy(other), "a constant is shared")
        terms.append((other, shape))
    across = {shape[:axis] + shape[axis + 1 :] for _, shape in terms}
    require(len(across) == 1, "the constants differ in shape")
    joined = np.concatenate([np.reshape(value.array, shape) for value, shape in terms], axis)
    return b.like(split, x=b.like(first, split.x, joined))


def _costs_nothing_to_copy(constant: Value) -> bool:
    buffer = constant.buffer
    assert buffer
    uses = (len(value.uses) + value.is_output for value in buffer.holders)
    return buffer.size <= SMALL_CONSTANT_BYTES or sum(uses) == 1
