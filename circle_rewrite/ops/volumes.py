"""Convolutions of volumes, on NDHWC."""

from collections.abc import Sequence
from typing import Any

from circle_rewrite.ir import Dim, Inferred, Node, Read, Reads
from circle_rewrite.ops.axes import parallel
from circle_rewrite.ops.registry import FLOAT, describe
from circle_rewrite.ops.shapes import element_count, entries, expect, shape_of
from circle_rewrite.ops.spatial import window_count


def strides_of(node: Node) -> list[int]:
    return [node.options[f"stride_{axis}"] for axis in "dhw"]


def dilations_of(node: Node) -> list[int]:
    return [node.options[f"dilation_{axis}_factor"] for axis in "dhw"]


def _window_counts(node: Node, sizes: Sequence[Any], taps: Sequence[Dim]) -> list[Dim]:
    expect(min(strides_of(node) + dilations_of(node)) > 0, "a stride or dilation is below 1")
    axes = zip(sizes, taps, strides_of(node), dilations_of(node), strict=True)
    return [window_count(n, (k - 1) * gap + 1, step, node.padding) for n, k, step, gap in axes]


def _conv_shape(node: Node) -> Inferred:
    (batch, *sizes, channels), (*taps, depth, count) = (shape_of(v, 5) for v in node.data[:2])
    if isinstance(channels, int) and isinstance(depth, int):
        expect(channels == depth, f"a filter of depth {depth} meets {channels} channels")
    return batch, *_window_counts(node, sizes, taps), count


def _conv_reads(node: Node) -> Reads:
    whole = {n: [Read()] * len(shape_of(v)) for n, v in enumerate(node.inputs) if v and n}
    return {0: [parallel(0), Read(1), Read(2), Read(3), Read()], **whole}


def _transposed_shape(node: Node) -> Inferred:
    (batch, *sizes, _), (*taps, count, _) = entries(node.shape), shape_of(node.data[0], 5)
    if all(isinstance(size, int) for size in (batch, *sizes)):
        stated = batch, *_window_counts(node, sizes, taps)
        pairs = zip(stated, shape_of(node.x, 5), strict=False)
        fits = all(wanted == given or not isinstance(given, int) for wanted, given in pairs)
        expect(fits, "the size that it states for its result does not follow from the input's")
    return batch, *sizes, count


# Their weights are no `filter`: what folds into a layer, or quantizes one, knows no fifth axis.
describe(
    "CONV_3D",
    "x weights bias?",
    shape=_conv_shape,
    reads=_conv_reads,
    macs=lambda node: element_count(node.output) * element_count(node.data[1], slice(4)),
    types=FLOAT,
    nhwc_only=True,
)
describe(
    "CONV_3D_TRANSPOSE",
    "shape weights x bias?",
    "Conv3DOptions",
    shape=_transposed_shape,
    macs=lambda node: element_count(node.x) * element_count(node.data[0], slice(4)),
    types=FLOAT,
    nhwc_only=True,
)
