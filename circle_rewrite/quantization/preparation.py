"""Float rewrites that make a graph quantize well."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from circle_rewrite.analysis.channel_ranges import channel_count
from circle_rewrite.ir import Node, Padding, Value, is_static
from circle_rewrite.passes import select_passes
from circle_rewrite.rewrite import Builder, Pass, Session, known_shape, require, static_shape
from circle_rewrite.rewrite.driver import run_passes
from circle_rewrite.rewrite.operators import AveragePool2D, ZerosLike

HARMFUL = (
    "fuse_parallel_layers",
    "fuse_horizontal_fc_layers",
    "batch_small_operators",
    "replace_two_class_softmax",
)
"""They put numbers of unlike ranges into one tensor, which would then have one scale."""
UNPACKING = ("fold_dequantize", "fold_densify", "expand_weights", "expand_hybrid_weights")
_INLINING = ("inline_composites", "unroll_loops")
_FEWEST_TERMS, _MOST_WEIGHTS, _LONGEST_STRIDE = 16, 1 << 14, 3

free_pool_scales = Pass(
    "free_pool_scales", "A wide average gets a scale of its own.", grows_file=True
)


@free_pool_scales.rule(AveragePool2D.any("pool"))
def average_by_filter(b: Builder, pool: Node) -> Value:
    """average_pool(x) → a depthwise filter, whose small results need not share the scale of x"""
    window, channels = (pool.filter_height, pool.filter_width), channel_count(pool.x)
    terms = window[0] * window[1]
    require(pool.padding == Padding.VALID, "it averages fewer numbers at the border")
    require(
        terms >= _FEWEST_TERMS and 0 < terms * channels <= _MOST_WEIGHTS, f"it has {terms} terms"
    )
    counts = known_shape(b.result)[1:3]
    rows, columns = (
        1 if n == 1 else stride
        for n, stride in zip(counts, (pool.stride_h, pool.stride_w), strict=True)
    )
    require(max(rows, columns) <= _LONGEST_STRIDE, "accelerators take no filter with such strides")
    options: dict[str, Any] = {
        "padding": pool.padding,
        "stride_h": rows,
        "stride_w": columns,
        "activation": pool.activation,
    }
    return b.DepthwiseConv2D(
        pool.x, np.full((1, *window, channels), 1 / terms), np.zeros(channels), **options
    )


fold_zeros = Pass(
    "fold_zeros", "ZEROS_LIKE, which has no 8-bit kernel, is folded.", grows_file=True
)


@fold_zeros.rule(ZerosLike.any("zeros"))
def constant_zeros(b: Builder, zeros: Node) -> Value:
    """zeros_like(x) → 0. Keras runs a masked layer's cell once, only to learn this shape."""
    return b.constant(np.zeros(static_shape(zeros.x)), zeros.x.dtype)


def prepare(session: Session, chosen: Sequence[Pass], has_target: bool) -> None:
    """The float stage's passes run again, on what the unpacking and lowering uncover."""
    inputs = (value for graph in session.model.entry_graphs() for value in graph.inputs)
    # TFLite Micro goes by the shapes that the file states, also where converters left a -1.
    is_fixed = has_target or all(is_static(value.shape) for value in inputs)
    names = [*UNPACKING, *_INLINING, *(["fix_dynamic_shapes"] if is_fixed else [])]

    def run(names: Sequence[str]) -> None:
        added = [each for each in select_passes(names) if each not in chosen]
        run_passes(session, [*chosen, *added, free_pool_scales, fold_zeros])

    if session.model.graphs[1:]:  # The counters of an unrolled loop have to fold first.
        run(names)
    run([*names, "decompose_operators"])
