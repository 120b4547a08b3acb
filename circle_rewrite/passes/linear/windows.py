"""Where the windows of a convolution or a pool lie, under SAME and VALID padding."""

from collections.abc import Sequence

from circle_rewrite.ir import Dim, Node, Padding
from circle_rewrite.ops.spatial import window_axes, window_count, window_start
from circle_rewrite.rewrite import known_shape, refuse, require, static_shape


def padding_before(window: Node) -> list[int]:
    """What a convolution or pool adds above and to the left of its input."""
    befores = [window_start(window.padding, *axis) for axis in window_axes(window)]
    require(None not in befores, f"the padding of {window} is not known before run time")
    return [before or 0 for before in befores]


def transposed_crop(tconv: Node) -> list[int]:
    """What a TRANSPOSE_CONV leaves out above and to the left of the full result."""
    sizes, counts = known_shape(tconv.output)[1:3], known_shape(tconv.x)[1:3]
    kernel, strides = static_shape(tconv.filter)[1:3], (tconv.stride_h, tconv.stride_w)
    crops = []
    for size, count, span, stride in zip(sizes, counts, kernel, strides, strict=True):
        start = window_start(tconv.padding, size, span, stride)
        if start is None or count != window_count(size, span, stride, tconv.padding):
            refuse(f"the shape of {tconv} does not provably follow from its padding")
        crops.append(start)
    return crops


def padding_for(
    window: Node,
    sizes: Sequence[Dim],
    extents: Sequence[int],
    befores: Sequence[int],
    counts: Sequence[Dim],
) -> Padding | None:
    """The padding with which windows start `befores` before the data, and number `counts`."""
    axes = list(zip(sizes, extents, (window.stride_h, window.stride_w), strict=True))
    for padding in (Padding.VALID, Padding.SAME):
        starts = [window_start(padding, *axis) for axis in axes]
        found = [window_count(*axis, padding) for axis in axes]
        if starts == list(befores) and found == list(counts):
            return padding
    return None
