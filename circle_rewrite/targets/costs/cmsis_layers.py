"""Which of CMSIS-NN's kernels runs a layer, the steps that it takes, and its buffers.

The conditions are those of `arm_convolve_wrapper_s8` and its kin, as GCC builds them. `helium`
stands for ARM_MATH_MVEI, and its absence for ARM_MATH_DSP. The buffers suffice for armclang too.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from circle_rewrite.analysis.cost import Steps, Work
from circle_rewrite.analysis.memory.sizes import elements, sizes
from circle_rewrite.ir import DType, Node
from circle_rewrite.targets.costs.loops import copies, plain_work
from circle_rewrite.targets.costs.windows import Window

_CHANNEL_BLOCK = 124
"""CH_IN_BLOCK_MVE: Helium's depthwise kernel takes this many channels at a time."""
_MOST_SCATTERED_CHANNELS = 16
"""REVERSE_TCOL_EFFICIENT_THRESHOLD: a deeper TRANSPOSE_CONV runs as a convolution."""


class Dispatch(NamedTuple):
    work: Work
    scratch: Sequence[int] = ()
    kept: Sequence[int] = ()
    """Buffers that it keeps for good, beyond those of the reference kernel."""


def vectors(count: int, lanes: int) -> int:
    return -(-count // lanes)


def _product(rows: int, depth: int, channels: int, helium: bool, times: int = 1) -> Steps:
    """Of [rows, depth] and [depth, channels]. Several rows share each load of the weights."""
    blocks, single = divmod(rows, 4 if helium else 2)
    if helium:
        inner = {"": 1, "_vectors": vectors(depth, 16)}
    else:
        inner = {"": 1, "_vectors": depth // 16, "_words": depth % 16 // 4, "_bytes": depth % 4}
    paired = channels if helium else channels - channels % 2
    steps = {
        name + step: times * count * paired * each
        for name, count in (("block", blocks), ("single", single))
        for step, each in inner.items()
    }
    return steps | {
        "products": times,
        "rows": times * rows,
        "channels": times * channels,
        "weights": times * channels * depth,
        "odd_channel_macs": times * (channels - paired) * rows * depth,
    }


def _im2col(window: Window, depth: int, helium: bool) -> Steps:
    """The steps of `arm_convolve_s8` for filters of this depth."""
    groups, length = max(window.depth // max(depth, 1), 1), window.taps * depth
    pixels, times = window.rows.positions * window.columns.positions, window.batch * groups
    steps = _product(pixels, length, window.channels // groups, helium, times)
    steps["gathered"] = times * pixels * length
    steps["gathered_vectors"] = times * pixels * window.taps * vectors(depth, 16 if helium else 4)
    return steps | copies([(times * pixels * window.taps, depth)])


def _im2col_bytes(length: int, helium: bool) -> int:
    lanes = 16 if helium else 4
    return 4 * lanes * vectors(length, lanes)


def convolution(node: Node, helium: bool) -> Dispatch:
    window, depth = Window.of(node), sizes(node.filter)[3]
    if node.filter.dtype is DType.INT4:  # It gets the buffer of the int8 kernel.
        work, buffers, _ = _convolution_s8(window, depth, helium)
        return Dispatch(work._replace(kernel=work.kernel.replace("_s8", "_s4")), buffers)
    if node.x.dtype is DType.INT8:
        return _convolution_s8(window, depth, helium)
    length = window.taps * window.depth
    scratch = 64 * vectors(length, 8) if helium else 4 * length
    has_buffer = not node.bias or node.bias.dtype is DType.INT64
    return Dispatch(Work("convolve_s16", _im2col(window, depth, helium)), [scratch] * has_buffer)


def _convolution_s8(window: Window, depth: int, helium: bool) -> Dispatch:
    rows, columns, is_whole = window.rows, window.columns, window.depth == depth
    if window.taps == 1 and not window.is_dilated and is_whole:
        is_strided = rows.stride > 1 or columns.stride > 1
        times = max(window.batch * rows.positions if is_strided else 1, 1)
        steps = _product(window.pixels // times, depth, window.channels, helium, times)
        scratch = [] if is_strided else _armclang_scratch(depth, helium)
        return Dispatch(Work("convolve_1x1_s8", steps), scratch)
    is_row = rows.size == rows.taps == columns.dilation == 1 and is_whole
    if helium and is_row and columns.stride * depth % 4 == 0 and (found := _one_row(window)):
        return found
    is_thin = window.taps * depth < 16 or depth < 4
    slow_path = f"filters of depth {depth}: copying costs more than multiplying" * is_thin
    work = Work("convolve_s8", _im2col(window, depth, helium), slow_path or None)
    return Dispatch(work, [_im2col_bytes(window.taps * window.depth, helium)])


def _armclang_scratch(depth: int, helium: bool) -> list[int]:
    """Its build of the 1x1 convolution widens two pixels at a time. GCC's needs no buffer."""
    return [] if helium else [4 * depth]


def _one_row(window: Window) -> Dispatch | None:
    """`arm_convolve_1_x_n_s8` reads the input in place, and copies only its padded ends."""
    size, positions, taps, stride, _, padding = window.columns
    depth, is_uneven = window.depth, ((positions - 1) * stride + taps - size) % 2
    left, right = vectors(padding, stride), vectors(padding + is_uneven, stride)
    if left + right > positions:
        return None
    parts = (left, positions - left - right, right)
    each = [_product(n, taps * depth, window.channels, True, window.batch) for n in parts]
    steps = {name: sum(part[name] for part in each) for name in each[0]}
    scratch = depth * max(taps + padding, taps - 1 + (right if is_uneven else padding))
    return Dispatch(Work("convolve_1_x_n_s8", steps), [scratch])


def depthwise(node: Node, helium: bool) -> Dispatch:
    window, is_int8 = Window.of(node), node.x.dtype is DType.INT8
    channels, taps = window.channels, window.taps
    if is_int8 and helium and window.depth == 1 < channels:
        (kernel, steps, _), scratch, _ = _convolution_s8(window, 1, helium)
        steps["transposed"] = channels * taps
        return Dispatch(Work(kernel, steps), [sum(scratch) + channels * taps])
    obstacles = {
        "dilated depthwise": window.is_dilated,
        "depthwise with a depth multiplier": channels != window.depth,
        "depthwise over a batch": window.batch > 1,
        "int16 depthwise": not is_int8,  # TFLite Micro never calls the fast kernel for it.
    }
    if obstacle := next((text for text, holds in obstacles.items() if holds), None):
        steps = {
            "pixels": window.pixels,
            "input_channels": window.pixels * window.depth,
            "outputs": window.outputs,
            "window_rows": window.rows_inside * channels,
            "macs": window.taps_inside * channels,
            "dilated_outputs": window.outputs * window.is_dilated,
        }
        by_four = channels % (4 * window.depth or 1) == 0 and window.batch == 1
        kernel = "depthwise_s8_by_4" if by_four and not window.is_dilated else "depthwise_s8"
        slow_path = f"{obstacle}: generic kernel"
        return Dispatch(Work(kernel if is_int8 else "depthwise_s16", steps, slow_path))
    return _fast_depthwise(window, helium, node.filter.dtype)


def _fast_depthwise(window: Window, helium: bool, weights: DType) -> Dispatch:
    channels, taps, pixels = window.channels, window.taps, window.pixels
    groups, rest = (vectors(channels, 4), 0) if helium else divmod(channels, 4)
    is_3x3 = not helium and window.rows.taps == window.columns.taps == 3
    visited = window.taps_inside if is_3x3 else pixels * taps
    blocks = vectors(channels, _CHANNEL_BLOCK) if helium else 1
    steps: Steps = {
        "pixels": pixels * blocks,
        "window_rows": pixels * blocks * window.rows.taps,
        "taps": visited * blocks,
        "vectors": pixels * groups,
        "vector_macs": visited * groups,
        "copied_vectors": window.taps_inside * vectors(channels, 16 if helium else 4),
        "odd_taps": pixels * groups * (taps % 2),
        "leftover_outputs": pixels * rest,
        "leftover_macs": visited * rest,
        "leftover_pixel_macs": pixels % 4 * taps * groups,
    }
    scratch = taps * (4 * _CHANNEL_BLOCK if helium else 2 * channels)
    if is_3x3:
        # There is no such kernel for int4, which takes the general one's buffer.
        return Dispatch(Work("depthwise_3x3_s8", steps), [scratch] if weights is DType.INT4 else [])
    return Dispatch(Work("depthwise_s8_opt", steps), [scratch])


def fully_connected(node: Node, helium: bool) -> Dispatch:
    *batch, channels = sizes(node.output)
    rows, depth = math.prod(batch), sizes(node.filter)[-1]
    quantization = node.filter.quantization
    per_channel = bool(quantization and not quantization.per_tensor)
    if node.x.dtype is DType.INT16:
        return Dispatch(Work("fully_connected_s16", _rows_by_matrix(rows, depth, channels)))
    if node.filter.dtype is DType.INT4:
        return Dispatch(Work("fully_connected_s4", _rows_by_matrix(rows, depth, channels)))
    if len(batch) > 1 and depth % 4 == 0:
        work = Work("convolve_1x1_s8", _product(rows, depth, channels, helium))
        multipliers = [] if per_channel else [8 * channels]
        return Dispatch(work, [*_armclang_scratch(depth, helium), *multipliers])
    work = Work("fully_connected_s8", _rows_by_matrix(rows, depth, channels))
    sums = [4 * channels] * helium  # Of each row of weights.
    is_constant = all(value.is_constant for value in node.operands[1:])
    return Dispatch(work, kept=sums) if is_constant else Dispatch(work, sums)


def _rows_by_matrix(rows: int, depth: int, channels: int) -> Steps:
    outputs = rows * channels
    return {
        "rows": rows,
        "outputs": outputs,
        "macs": outputs * depth,
        "vectors": outputs * vectors(depth, 16),
        "leftover_macs": outputs * (depth % 4),
        "odd_channel_macs": rows * depth * (channels % 2),
        "leftover_channel_macs": rows * depth * (channels % 3),
    }


def batch_matmul(node: Node, helium: bool) -> Dispatch:
    *batch, channels = sizes(node.output)
    steps = _rows_by_matrix(math.prod(batch), sizes(node.x)[-2 if node.adj_x else -1], channels)
    steps["transposed"] = plain_work(node).steps["transposed"]
    is_int8 = node.x.dtype is DType.INT8
    work = Work("batch_matmul_s8" if is_int8 else "batch_matmul_s16", steps)
    return Dispatch(work, [4 * channels] * (helium and is_int8))


def transpose_conv(node: Node, helium: bool) -> Dispatch | None:
    if node.x.dtype is not DType.INT8:
        return None
    window, (_, height, width, depth) = Window.of(node), sizes(node.filter)
    rows, columns = window.rows, window.columns
    if max(rows.stride, columns.stride) <= 2 and depth > _MOST_SCATTERED_CHANNELS:
        work = Work("transpose_conv_s8_reversed", _im2col(window, depth, helium))
        return Dispatch(work, [_im2col_bytes(window.taps * depth, helium), elements(node.filter)])
    lines = window.batch * rows.size
    taps = lines * window.taps * window.channels
    blocks, single = columns.size // 4, (columns.size % 4).bit_count()
    inner = vectors(depth, 16) if helium else depth // 4
    steps: Steps = {
        "pixels": window.pixels,
        "outputs": window.outputs,
        "output_vectors": window.pixels * vectors(window.channels, 4),
        "filter_rows": lines * height * window.channels * (blocks + single),
        "block": taps * blocks,
        "single": taps * single,
        "vectors": taps * columns.size * inner,
        "leftover_macs": taps * columns.size * (depth % 4),
    }
    # The library takes the vertical stride for both axes here.
    line = (columns.size - 1) * columns.stride + max(width, rows.stride)
    scratch = 4 * line * window.channels * max(height, rows.stride)
    return Dispatch(Work("transpose_conv_s8", steps), [scratch, 0])
