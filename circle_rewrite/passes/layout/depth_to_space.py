"""Pixel shuffle and its inverse, as DEPTH_TO_SPACE and SPACE_TO_DEPTH.

PyTorch orders the channels of a block differently from those operators. A convolution on the deep
side takes that difference into its weights.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from circle_rewrite.ir import Node, Shape, Value, product
from circle_rewrite.ops import stored_constant
from circle_rewrite.ops.index_map import IndexMap, Order, permuted
from circle_rewrite.passes.layout.chains import Chain, chains_ending_at
from circle_rewrite.passes.layout.concat_of_slices import concat_of_slices
from circle_rewrite.passes.layout.moves import MOVES, moved, moved_constant
from circle_rewrite.passes.layout.rebuild import switched
from circle_rewrite.passes.layout.weight_layouts import convolution_plan
from circle_rewrite.passes.shared.values import sole_user
from circle_rewrite.rewrite import Builder, Pass, Rewriter, refuse, require
from circle_rewrite.rewrite.match import Match

fuse_block_shuffles = Pass(
    "fuse_block_shuffles",
    "Reshapes, transposes and strided slices become DEPTH_TO_SPACE or SPACE_TO_DEPTH.",
)

_CHAIN_ENDS = MOVES | {"CONCATENATION"}
_WIDE_LAYOUTS = ((0, 1, 2, 3), (0, 2, 3, 1))
"""How the side with more pixels becomes NHWC: it is already, or it is NCHW."""


class _Shuffle(NamedTuple):
    """A map from a deep tensor to a wide one: new channel order, DEPTH_TO_SPACE, new layout."""

    channels: IndexMap
    block: int
    layout: IndexMap


@fuse_block_shuffles.graph_step
def recognize_block_shuffles(rewriter: Rewriter) -> None:
    """A chain that moves channels into blocks of pixels, or back → one operator for that"""
    for last in (node for node in rewriter.graph if node.kind in _CHAIN_ENDS):
        for chain in reversed(list(_chains(last))):
            if _to_space(rewriter, chain) or _to_depth(rewriter, chain):
                break


def _chains(last: Node) -> Iterator[Chain]:
    if slices := concat_of_slices(last):
        yield slices
    for chain in chains_ending_at(last):
        if chain.shared:
            return
        yield chain
        join = chain.start.producer
        slices = concat_of_slices(join) if join and sole_user(chain.start) else None
        if slices and (mapping := slices.mapping.then(chain.mapping)):
            yield Chain(slices.start, mapping, chain.freed + slices.freed)


def _as_shuffle(mapping: IndexMap) -> _Shuffle | None:
    deep, wide, order = mapping
    if not order or len(deep) != 4 or len(wide) != 4 or not isinstance(deep[3], int):
        return None
    batch, height, width, channels = deep
    for perm in _WIDE_LAYOUTS:
        image = permuted(wide, perm)
        block = image[1] // height
        if not isinstance(block, int) or block < 2 or channels % block**2:
            continue
        depth = channels // block**2
        if image != (batch, height * block, width * block, depth):
            continue
        factors: Shape = (batch * height, width, block, block * depth)
        blocks = IndexMap(deep, image, Order.of(factors, (0, 2, 1, 3)))
        layout = IndexMap.transposing(wide, perm).inverse
        standard = blocks.then(layout)
        rest = mapping.then(standard.inverse) if standard else None
        parts = rest.order.separated(product(deep[:3]), channels) if rest else None
        if rest and parts and not parts[0]:
            return _Shuffle(rest, block, layout)
    return None


def _to_space(rewriter: Rewriter, chain: Chain) -> bool:
    if not (shuffle := _as_shuffle(chain.mapping)):
        return False
    nodes, convolution = chain.freed, chain.start.producer
    if shuffle.channels.order:
        if not convolution or convolution.kind != "CONV_2D" or convolution.pinned:
            return False
        nodes += (convolution,)

    def replace(b: Builder) -> Value:
        x = chain.start
        if convolution in nodes:
            x = _reordered(b, nodes[-1], len(nodes[-1].inputs), shuffle.channels, nodes[-1].x)
        return moved(b, b.DepthToSpace(x, block_size=shuffle.block), shuffle.layout)

    return rewriter.rewrite(nodes[0], replace, Match({}, nodes))


def _to_depth(rewriter: Rewriter, chain: Chain) -> bool:
    if not (shuffle := _as_shuffle(chain.mapping.inverse)):
        return False
    nodes = chain.freed
    if shuffle.channels.order:
        convolution, slot = next(iter(nodes[0].output.uses), (None, None))
        if not convolution or convolution.kind != "CONV_2D" or convolution.pinned or slot != 0:
            return False
        nodes = (convolution, *nodes)
    replace = partial(_space_to_depth, x=chain.start, shuffle=shuffle)
    return rewriter.rewrite(nodes[0], replace, Match({}, nodes))


def _space_to_depth(b: Builder, x: Value, shuffle: _Shuffle) -> Value:
    deep: Value = b.SpaceToDepth(moved(b, x, shuffle.layout.inverse), block_size=shuffle.block)
    return _reordered(b, b.root, 0, shuffle.channels, deep) if shuffle.channels.order else deep


def _reordered(b: Builder, convolution: Node, slot: int, channels: IndexMap, x: Value) -> Value:
    """The convolution of `x`, with its input or its result in another channel order."""
    if (plan := convolution_plan(convolution, slot, channels)) is None:
        refuse("the convolution has groups")
    operands: list[Value | None] = [x]
    for position, weights in enumerate(convolution.inputs[1:], start=1):
        if weights and (layout := plan.layouts.get(position)):
            require(stored_constant(weights), f"{weights.name!r} is not a constant")
            weights = moved_constant(b, weights, layout)
        operands.append(weights)
    return switched(b, convolution, plan, operands).output
