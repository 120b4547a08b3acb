"""TensorFlow's spelling of a dilated convolution: an ordinary one on interleaved parts."""

from circle_rewrite.ir import Dim, Node, Padding, Value, quantized_alike, unresized_shape
from circle_rewrite.ops.matmul import is_hybrid
from circle_rewrite.ops.shapes import entries, numbers
from circle_rewrite.ops.spatial import spans, window_count
from circle_rewrite.passes.linear.windows import padding_before, padding_for
from circle_rewrite.passes.shared.patterns import maybe_reshaped
from circle_rewrite.passes.shared.values import with_unit_axis
from circle_rewrite.rewrite import (
    ANY,
    ANY_SCALE,
    Builder,
    Pass,
    Var,
    known_shape,
    refuse,
    require,
    static_shape,
)
from circle_rewrite.rewrite.operators import BatchToSpaceNd, Conv2D, DepthwiseConv2D, SpaceToBatchNd

fuse_dilated_conv = Pass(
    "fuse_dilated_conv",
    "SPACE_TO_BATCH_ND and BATCH_TO_SPACE_ND around a convolution become its dilation.",
)

_spread = maybe_reshaped(SpaceToBatchNd(Var("x"), ...).node("spread").kept())
_conv = (Conv2D | DepthwiseConv2D)(
    _spread, ..., stride_h=1, stride_w=1, options=ANY, activation=ANY
).node("conv")


@fuse_dilated_conv.rule(
    BatchToSpaceNd(maybe_reshaped(_conv), ...).node("join"), quantized=ANY_SCALE
)
def dilated_convolution(b: Builder, x: Value, spread: Node, conv: Node, join: Node) -> Value:
    """batch_to_space(conv(space_to_batch(x, block)), block) → conv(x, dilation=block)

    The paddings and the crops may be computed at run time, as long as their differences are known.
    """
    static_shape(conv.filter)  # Refuses a window of unknown size.
    require(not is_hybrid(conv), f"{conv} quantizes each part of the batch on its own")
    for first, last in ((x, conv.x), (conv.output, join.output)):
        require(quantized_alike(first, last), "the scale changes")
    blocks = numbers(spread.block_shape)
    require(blocks == numbers(join.block_shape) and min(blocks) > 0, "the blocks differ")
    margins = _net_margins(spread, join)
    shape = list(known_shape(x))
    require(len(shape) == len(blocks) + 2 and len(blocks) <= 2, "the block is not spatial")
    added = _added_axis(spread, conv, join)
    if added:
        shape.insert(added, 1)
        blocks.insert(added - 1, 1)
        margins.insert(added - 1, (0, 0))
        x = with_unit_axis(b, x, tuple(shape))

    extents = [(span - 1) * block + 1 for span, block in zip(spans(conv), blocks, strict=True)]
    padded: list[tuple[int, int]] = []
    axes = zip(margins, blocks, padding_before(conv), spans(conv), strict=True)
    for (before, after), block, own, span in axes:
        own_after = span - 1 - own if conv.padding == Padding.SAME else 0
        padded.append((before + own * block, after + own_after * block))
    counts = [
        window_count(size + sum(margin), extent, 1, Padding.VALID)
        for size, margin, extent in zip(shape[1:3], padded, extents, strict=True)
    ]
    padding = padding_for(conv, shape[1:3], extents, [margin[0] for margin in padded], counts)
    if padding is None:
        require(min(map(min, padded)) >= 0, "it crops more than it pads")
        x, padding = b.Pad(x, [(0, 0), *padded, (0, 0)]), Padding.VALID
    # A window of one element needs no dilation, and is faster without.
    factors = [block if span > 1 else 1 for span, block in zip(spans(conv), blocks, strict=True)]
    result = b.like(
        conv,
        x,
        padding=padding,
        dilation_h_factor=conv.dilation_h_factor * factors[0],
        dilation_w_factor=conv.dilation_w_factor * factors[1],
    )
    result = b.Squeeze(result, squeeze_dims=(added,)) if added else result
    # SPACE_TO_BATCH_ND fails unless the blocks divide the sizes, which symbols cannot say.
    if unresized_shape(known_shape(result)) == unresized_shape(known_shape(b.result)):
        result.shape = b.result.shape
    return result


def _net_margins(spread: Node, join: Node) -> list[tuple[int, int]]:
    """For each spatial axis, what is padded and not cropped again."""
    net: list[int] = []
    paddings, crops = entries(spread.paddings), entries(join.crops)
    for padding, crop in zip(paddings, crops, strict=True):
        difference: Dim | None = None if padding is None or crop is None else padding - crop
        if not isinstance(difference, int):
            refuse("the paddings and the crops do not provably differ by a constant")
        net.append(difference)
    return list(zip(net[::2], net[1::2], strict=True))


def _added_axis(spread: Node, conv: Node, join: Node) -> int | None:
    """The axis of size 1 that a one-dimensional convolution has and its surroundings lack."""
    inner = known_shape(conv.x), known_shape(conv.output)
    outer = known_shape(spread.output), known_shape(join.x)
    if inner == outer:
        return None
    axes = [a for a in (1, 2) if inner == tuple((*shape[:a], 1, *shape[a:]) for shape in outer)]
    require(axes, "the reshapes do more than add and drop an axis of size 1")
    return axes[0]
