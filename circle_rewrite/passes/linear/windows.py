"""Where the windows of a convolution or a pool lie, under SAME and VALID padding."""

from collections.abc import Sequence

from circle_rewrite.ir import Dim, Node, Padding
from circle_rewrite.ops.spatial import same_padding, spans, window_count
from circle_rewrite.rewrite import known_shape, require


def window_axes(window: Node) -> list[tuple[Dim, int, int]]:
    """For the height and the width: the input's size, the window's span, and the stride."""
    return list(zip(known_shape(window.x)[1:3], spans(window), _strides(window), strict=True))


def window_start(padding: int, size: Dim, span: int, stride: int) -> int | None:
    """How far in front of the data the first window starts, if that is known before run time."""
    if padding == Padding.VALID or span <= 2:
        return 0
    if isinstance(size, int):
        return same_padding(size, span, stride)[0]
    return (span - 1) // 2 if stride == 1 else None


def padding_before(window: Node) -> list[int]:
    """What a convolution or pool adds above and to the left of its input."""
    befores = [window_start(window.padding, *axis) for axis in window_axes(window)]
    require(None not in befores, f"the padding of {window} is not known before run time")
    return [before or 0 for before in befores]


def padding_for(
    window: Node,
    sizes: Sequence[Dim],
    extents: Sequence[int],
    befores: Sequence[int],
    counts: Sequence[Dim],
) -> Padding | None:
    """The padding with which windows start `befores` in front of the data, and number `counts`."""
    axes = list(zip(sizes, extents, _strides(window), strict=True))
    for padding in (Padding.VALID, Padding.SAME):
        starts = [window_start(padding, *axis) for axis in axes]
        found = [window_count(*axis, padding) for axis in axes]
        if starts == list(befores) and found == list(counts):
            return padding
    return None


def _strides(window: Node) -> tuple[int, int]:
    return window.stride_h, window.stride_w
