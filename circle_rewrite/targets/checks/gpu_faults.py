"""Forms that LiteRT's GPU accelerator takes from the CPU, and then computes wrongly or fails on.

It keeps every tensor as [batch, height, width, channels], with the channels in groups of four. A
computed tensor of lower rank keeps its first axis as the batch, and a constant does not.
`docs/accelerators.md` lists the forms, and the tests hold each to the accelerator.
"""

from collections.abc import Callable

import numpy as np

from circle_rewrite.ir import DType, Node, Padding, Shape, Value, hint, product, unresized_shape
from circle_rewrite.ops import SLICES, constant, stored_constant
from circle_rewrite.ops.spatial import same_padding
from circle_rewrite.targets.checks import node_check

MAX_RANK = 4
REAL_TYPES = frozenset({DType.FLOAT32, DType.FLOAT16, DType.INT8, DType.UINT8})
_LANES = 4
_COPIES = ("BROADCAST_TO", "CONCATENATION", "RESHAPE", "SLICE", "TILE")


class WrongResult(str):
    """The reason of a blocker that does not fall back to the CPU."""


@node_check
def gpu_faults(node: Node) -> str | None:
    if len(node.inputs) > 1 and (node.op.elementwise or node.op.variadic):
        slices = filter(is_whole_slice, (v.producer for v in node.operands if v.producer))
        if not {each.x for each in slices}.isdisjoint(node.operands):
            return WrongResult("the GPU accelerator crashes on a tensor beside its whole slice")
    if lacks_bias_scales(node):
        return WrongResult("the GPU accelerator crashes on an integer bias without scales")
    is_arithmetic = node.kind not in _CHECKS and node.op.elementwise and len(node.data) == 2
    check = _arithmetic if is_arithmetic else _CHECKS.get(node.kind)
    if not check or node.pinned or all(map(stored_constant, node.data)):
        return None
    if any(v.rank is None or v.rank > MAX_RANK for v in (*node.operands, *node.outputs)):
        return None
    types = REAL_TYPES if is_arithmetic else REAL_TYPES | {DType.INT32}
    if node.data[-1 if node.op.pure else 0].dtype not in types or not (fault := check(node)):
        return None
    return WrongResult(f"the GPU accelerator takes it, and {fault}")


def lacks_bias_scales(node: Node) -> bool:
    """As in a file that was made lean for TFLite Micro."""
    bias = node.bias if node.op.is_convolution and not node.pinned else None
    return bool(bias and bias.dtype is DType.INT32 and not bias.quantization)


def is_whole_slice(node: Node) -> bool:
    """The accelerator drops such a slice, whoever needs its result."""
    if node.kind not in SLICES or node.pinned or node.x.dtype not in REAL_TYPES:
        return False
    steps = constant(node.strides) if node.kind == "STRIDED_SLICE" else np.ones(1)
    before, after = (unresized_shape(value.shape or ()) for value in (node.x, node.output))
    is_forwards = steps is not None and bool(steps.min(initial=1) > 0)
    return is_forwards and before == after and len(after) <= MAX_RANK


def _places(shape: Shape, rank: int) -> list[int]:
    """Where the accelerator has each axis above size 1, if these are the last of `rank` axes."""
    axes = [axis for axis, size in enumerate(shape, rank - len(shape)) if size != 1]
    return [axis and axis + MAX_RANK - rank for axis in axes]


def _arithmetic(node: Node) -> str | None:
    stored, computed = sorted(node.data, key=lambda value: not stored_constant(value))
    if not stored_constant(stored):
        return None
    result, own = node.output.shape or (), computed.shape or ()
    places = _places(own, len(result))
    if places != _places(own, len(own)) or (result[:1] not in ((), (1,)) and 0 not in places):
        return "misplaces a tensor that is broadcast against a constant"
    if stored.rank == len(result) < MAX_RANK and 0 in places:
        numbers = constant(stored)
        if numbers is None or (numbers != numbers[:1]).any():
            return "reads only the first row of a constant below rank 4"
    return None


def _fully_connected(node: Node) -> str | None:
    shape, depth = node.x.shape or (), (node.filter.shape or ())[-1:]
    if shape[-1:] != depth or (len(shape) == 1 and depth != (1,)):
        return "misreads an input that does not come in rows of the filter's length"
    if node.filter.quantization and not node.keep_num_dims and product(shape[1:-1]) != 1:
        return "misplaces the rows of a quantized layer that merges axes"
    return None


def _pad(node: Node) -> str | None:
    shape, result = node.x.shape or (), node.output.shape or ()
    is_wrong = len(shape) == 3 or (len(shape) == MAX_RANK and shape[0] == 1)
    return "loses the batch of its result" if is_wrong and result[0] != 1 else None


def _partial_channels(node: Node) -> int:
    """How many channels there are, if the node works along them and their last group has room."""
    shape = node.x.shape or ()
    is_along = len(shape) > 1 and not {-1, len(shape) - 1}.isdisjoint(_axes(node))
    return shape[-1] if is_along and isinstance(shape[-1], int) and shape[-1] % _LANES else 0


def _axes(node: Node) -> list[int]:
    axes = constant(node.operands[1])
    return [] if axes is None else axes.ravel().tolist()


def _reverse(node: Node) -> str | None:
    is_wrong = _partial_channels(node) > _LANES
    return "reverses the channels with their padding" if is_wrong else None


def _arg_max(node: Node) -> str | None:
    is_wrong = node.output.dtype is DType.INT32 and _partial_channels(node)
    return "searches the channels with their padding" if is_wrong else None


def _cumsum(node: Node) -> str | None:
    if node.x.dtype is DType.INT32:
        return None
    if node.exclusive or node.reverse:
        return "ignores `exclusive` and `reverse`"
    is_wrong = node.x.rank != MAX_RANK or any(axis < 1 for axis in _axes(node))
    return "sums only along the axes 1 to 3 of rank 4" if is_wrong else None


def _source(value: Value) -> Value:
    """The accelerator drops copies, and a RESHAPE that leaves its own four axes as they are."""
    while (node := value.producer) and node.kind in _COPIES and len(node.data) == 1:
        if node.kind != "RESHAPE" and node.data[0].shape != value.shape:
            break
        value = node.data[0]
    return value


def _batch_matmul(node: Node) -> str | None:
    is_wrong = _source(node.x) is _source(node.y) and node.x.shape == node.y.shape
    return "crashes on one tensor as both operands" if is_wrong else None


def _pack(node: Node) -> str | None:
    """It is a join of reshapes, and drops those that leave the accelerator's axes as they are."""
    part, result = node.operands[0].shape or (), list(node.output.shape or ())
    result[node.axis] = 1
    is_dropped = _places(part, len(part)) == _places(tuple(result), len(result))
    is_wrong = is_dropped and len(set(map(_source, node.operands))) < len(node.operands)
    return "crashes on a repeated operand" if is_wrong else None


def _transpose_conv(node: Node) -> str | None:
    if node.padding != Padding.SAME:
        return None
    is_wrong = top_paddings(node, node.x) != top_paddings(node, node.output)
    return "works out SAME from the input's size, not the result's" if is_wrong else None


def top_paddings(node: Node, image: Value) -> list[int]:
    """What SAME puts before the rows and the columns of this image."""
    sizes, taps = (map(hint, (value.shape or ())[1:3]) for value in (image, node.filter))
    axes = zip(sizes, taps, (node.stride_h, node.stride_w), strict=True)
    return [same_padding(*axis)[0] for axis in axes]


def skips_pixels(node: Node) -> bool:
    """Whether it is a 1x1 convolution with int8 weights, and with strides that count."""
    kernel, before, after = ((v.shape or ())[1:3] for v in (node.filter, node.x, node.output))
    is_strided = max(node.stride_h, node.stride_w) > 1 and before != after
    return is_strided and kernel == (1, 1) and node.filter.dtype is DType.INT8


def _convolution(node: Node) -> str | None:
    return "misreads a quantized 1x1 filter with strides" if skips_pixels(node) else None


def _depthwise(node: Node) -> str | None:
    depth, taps = (node.x.shape or ())[3:], node.filter.shape or ()
    is_wrong = taps[1:3] == (1, 1) and depth not in ((1,), taps[3:])
    return "misreads a 1x1 filter with a depth multiplier" if is_wrong else None


def _update(node: Node) -> str | None:
    whole, part = node.x.shape or (), node.operands[1].shape or ()
    is_wrong = len(whole) < MAX_RANK and whole[:1] != part[:1]
    return "misplaces an update along the first axis below rank 4" if is_wrong else None


def _softmax(node: Node) -> str | None:
    return "takes a vector for a batch of single numbers" if node.x.rank == 1 else None


def _leaky_relu(node: Node) -> str | None:
    return None if 0 <= node.alpha <= 1 else "assumes a slope from 0 to 1"


def _prelu(node: Node) -> str | None:
    shape, slope = (value.shape or () for value in node.operands)
    is_per_element = len(shape) == MAX_RANK and slope[-3:] == shape[1:] and shape[1:3] != (1, 1)
    is_wrong = is_per_element and shape[0] != 1
    return "fails on a batch with a slope for each element" if is_wrong else None


def _select(node: Node) -> str | None:
    condition = node.operands[0]
    is_right = condition.rank == node.output.rank or product(condition.shape or ()) == 1
    return None if is_right else "misplaces a condition of lower rank"


_CHECKS: dict[str, Callable[[Node], str | None]] = {
    "ARG_MAX": _arg_max,
    "BATCH_MATMUL": _batch_matmul,
    "CONV_2D": _convolution,
    "CUMSUM": _cumsum,
    "DEPTHWISE_CONV_2D": _depthwise,
    "DYNAMIC_UPDATE_SLICE": _update,
    "FULLY_CONNECTED": _fully_connected,
    "LEAKY_RELU": _leaky_relu,
    "MIRROR_PAD": _pad,
    "PACK": _pack,
    "PAD": _pad,
    "PADV2": _pad,
    "PRELU": _prelu,
    "REVERSE_V2": _reverse,
    "SELECT_V2": _select,
    "SOFTMAX": _softmax,
    "TRANSPOSE_CONV": _transpose_conv,
}
