"""Forms that the reference kernels take, and that CMSIS-NN's or ESP-NN's get wrong or abort on.

Firmware ships those kernels, so no rewrite creates such a form, whatever the target. Those that
only the ESP32-S3's kernels get wrong are in `esp_nn.py`.
`docs/targets.md` lists them.
"""

from collections.abc import Callable

from circle_rewrite.ir import DType, Node, Padding, hint, is_static
from circle_rewrite.ops import constant
from circle_rewrite.ops.spatial import same_padding, window_axes
from circle_rewrite.targets.checks import node_check

_MAX_RANK = 4
LONGEST_AXIS = 2**15 - 1
"""The depthwise kernels count rows and columns in int16_t, and the others in uint16_t."""
_MOST_SCATTERED_CHANNELS = 16
"""A TRANSPOSE_CONV with more input channels, and strides up to 2, runs as a convolution."""


@node_check
def vendor_kernels(node: Node) -> str | None:
    check = _CHECKS.get(node.kind)
    if not check or node.pinned or None in (v.shape for v in (*node.operands, *node.outputs)):
        return None
    return check(node)


def _rank(node: Node) -> str | None:
    rank = node.output.rank or 0
    return f"it has rank {rank}, and CMSIS-NN stops at {_MAX_RANK}" if rank > _MAX_RANK else None


def _int8_rank(node: Node) -> str | None:
    return _rank(node) if node.x.dtype is DType.INT8 else None


def _transpose(node: Node) -> str | None:
    perm = constant(node.perm)
    is_identity = perm is not None and perm.tolist() in ([0, 1], [0, 1, 2, 3])
    if is_identity and node.x.dtype is DType.INT8:
        return "CMSIS-NN swaps the last axes even if the permutation does not"
    return _int8_rank(node)


def _extremum(node: Node) -> str | None:
    first, second = (((1, 1, 1) + (value.shape or ()))[-3:] for value in node.operands)
    for column, other in ((first, second), (second, first)) if node.x.dtype is DType.INT8 else ():
        if column[0] != 1 and column[1:] == (1, 1) and other[1] != 1:
            return "CMSIS-NN skips rows of an operand that it broadcasts along the last two axes"
    return _rank(node)


def _fully_connected(node: Node) -> str | None:
    rank, scales = node.output.rank or 0, node.filter.quantization
    if not 2 <= rank <= _MAX_RANK:
        return f"its result has rank {rank}, and CMSIS-NN aborts unless it is 2 to {_MAX_RANK}"
    if not scales or node.x.dtype not in (DType.INT8, DType.INT16):
        return None
    if node.x.dtype is DType.INT16 and not scales.per_tensor:
        return "CMSIS-NN takes one scale for the filter of an int16 layer"
    if node.x.dtype is DType.INT16 and node.bias and node.bias.dtype is DType.INT32:
        return "CMSIS-NN would read its int32 bias as int64"
    if node.x.dtype is DType.INT8 and rank > 2 and scales.per_tensor:
        return "with one scale for the filter, CMSIS-NN aborts on a result above rank 2"
    if any(scales.zero_points):
        return "a build with assertions aborts on the filter's zero point"
    return None


def _convolution(node: Node) -> str | None:
    x, kernel = node.x.shape or (), node.filter.shape or ()
    if x[3:] != kernel[3:] and node.x.dtype in (DType.INT8, DType.INT16):
        return "CMSIS-NN computes grouped convolutions wrongly, and ESP-NN aborts on them"
    return _too_long(node, 2 * LONGEST_AXIS + 1) or _single_row(node)


def _depthwise(node: Node) -> str | None:
    x, kernel = node.x.shape or (), node.filter.shape or ()
    if node.x.dtype is DType.FLOAT32 and not node.bias:
        return "a build with assertions aborts without a bias"
    if node.filter.dtype is DType.INT4 and (x[:1] != (1,) or x[3:] != kernel[3:]):
        return "CMSIS-NN computes int4 filters wrongly with a batch or a depth multiplier"
    if reason := _too_long(node, LONGEST_AXIS):
        return reason
    return _single_row(node) if x[3:] == (1,) else None  # Helium runs that as a convolution.


def _too_long(node: Node, most: int) -> str | None:
    size = max(map(hint, (node.x.shape or ())[1:3]), default=0)
    if size > most and node.x.dtype in (DType.INT8, DType.INT16):
        return f"it has {size:,} rows or columns, and CMSIS-NN counts only {most:,}"
    return None


def _single_row(node: Node) -> str | None:
    """Helium's kernel for a height of 1 assumes that the padded windows start `taps - 1` from the
    end of the row, and that no input is left over."""
    if node.x.dtype is not DType.INT8 or not is_static(shape := node.x.shape):
        return None
    (_, rows, _), (size, taps, stride) = window_axes(node)
    is_chosen = shape[1] == rows == node.dilation_w_factor == 1 and stride * shape[3] % 4 == 0
    is_pointwise = taps == node.dilation_h_factor == 1  # That has its own kernel.
    if is_pointwise or not (is_chosen and is_static(result := node.output.shape)):
        return None
    total = (result[2] - 1) * stride + taps - shape[2]
    padded_windows = -(-(total - total // 2) // stride)
    remaining = size - (stride * (result[2] - padded_windows) - total // 2)
    if total < 0 or (total and remaining != taps - 1):
        return "with Helium, CMSIS-NN computes the end of a single strided row wrongly"
    is_all_padded = padded_windows + -(-(total // 2) // stride) > result[2]
    if node.filter.dtype is DType.INT4 and total and (is_all_padded or shape[3] % 2):
        return (
            "with Helium, CMSIS-NN's int4 kernel fails on a padded row this short, or of odd depth"
        )
    return None


def _transpose_conv(node: Node) -> str | None:
    if node.x.dtype is DType.INT16 and not node.bias:
        return "CMSIS-NN crashes on int16 without a bias"
    if node.x.dtype is not DType.INT8:
        return None
    if node.activation:
        return "CMSIS-NN ignores a fused activation"
    x, kernel, result = node.x.shape, node.filter.shape, node.output.shape
    if not (is_static(x) and is_static(kernel) and is_static(result)):
        return None
    (_, height, _, depth), (_, rows, columns, _), stride = x, kernel, node.stride_h
    if depth > _MOST_SCATTERED_CHANNELS and max(stride, node.stride_w) <= 2:
        return None
    if node.stride_w > max(columns, stride):
        return "CMSIS-NN overruns its buffer if the horizontal stride exceeds the filter"
    is_same = node.padding == Padding.SAME
    top = same_padding(result[1], rows, stride)[0] if is_same else 0
    written = height * stride + (0 if is_same else max(rows - stride, 0))
    if top % stride or top > height * stride or written != result[1]:
        return "CMSIS-NN misplaces the rows with this padding and stride"
    return None


_CHECKS: dict[str, Callable[[Node], str | None]] = {
    "BATCH_MATMUL": _rank,
    "CONV_2D": _convolution,
    "DEPTHWISE_CONV_2D": _depthwise,
    "FULLY_CONNECTED": _fully_connected,
    "MAXIMUM": _extremum,
    "MINIMUM": _extremum,
    "PAD": _int8_rank,
    "PADV2": _int8_rank,
    "TRANSPOSE": _transpose,
    "TRANSPOSE_CONV": _transpose_conv,
}
