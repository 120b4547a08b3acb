"""What Arm's Vela compiler asks of an operator before it gives it to an Ethos-U55 or U65."""

import math

from circle_rewrite.analysis.memory.arena import current_plan
from circle_rewrite.analysis.memory.sizes import sizes
from circle_rewrite.ir import DType, Model, Node, Padding, quantized_alike
from circle_rewrite.ops import NotInferable
from circle_rewrite.ops.axes import named_axes
from circle_rewrite.ops.shapes import only_axis
from circle_rewrite.ops.slicing import known_subscript
from circle_rewrite.targets.checks import Findings, NodeCheck, model_check, node_check, target_check
from circle_rewrite.targets.loading import load_target

_NEED_NO_SCALES = ("ARG_MAX", "EXPAND_DIMS", "MIRROR_PAD", "PAD", "PADV2", "QUANTIZE", "TRANSPOSE")
_LARGEST_AXIS = 1 << 16


@node_check
def npu_tensors(node: Node) -> str | None:
    if any(value.shape == () for value in node.outputs):
        return "its result is a scalar"
    for value in (*node.data, *node.outputs):
        if value.shape is None or not all(isinstance(size, int) for size in value.shape[1:]):
            return "only the first size of a tensor may be dynamic"
        quantization = value.quantization
        if not quantization:
            is_narrow = value.dtype in (DType.INT8, DType.UINT8, DType.INT16)
            if is_narrow and node.kind not in _NEED_NO_SCALES and not value.is_variable:
                return f"{value.name!r} is not quantized"
        elif not quantization.per_tensor and not node.op.is_layer:
            return f"{value.name!r} has a scale for each channel"
    return None


@node_check
def npu_one_scale(node: Node) -> str | None:
    if quantized_alike(node.output, *node.operands):
        return None
    return "its operands and its result are quantized differently"


@node_check
def npu_large_strides(node: Node) -> str | None:
    dilations = {node.options.get(f"dilation_{axis}_factor", 1) for axis in "hw"}
    is_plain = dilations == {1} and node.padding == Padding.VALID
    if max(node.stride_h, node.stride_w) > 3 and not is_plain:
        return "a stride above 3 needs VALID padding and no dilation"
    return None


@node_check
def npu_pool_window(node: Node) -> str | None:
    height, width = node.filter_height, node.filter_width
    if node.kind == "AVERAGE_POOL_2D" and node.padding == Padding.SAME and max(height, width) > 8:
        return "with SAME padding the window stops at 8 by 8"
    if height > 256 or height * width > _LARGEST_AXIS:
        return "the window stops at 256 rows and 65,536 elements"
    return None


@node_check
def npu_transpose_conv(node: Node) -> str | None:
    strides = node.stride_h, node.stride_w
    image, taps, results = (sizes(value)[1:3] for value in (node.x, node.filter, node.output))
    is_line = {(1, 2): image[0] == taps[0] == 1, (2, 1): image[1] == taps[1] == 1}
    if not is_line.get(strides, strides in ((1, 1), (2, 2))):
        return f"it has strides {strides[0]} by {strides[1]}, and the NPU has 1 by 1 and 2 by 2"
    for size, span, stride, result in zip(image, taps, strides, results, strict=True):
        if result != size * stride + (node.padding == Padding.VALID) * max(span - stride, 0):
            return "the result's size is not the one that the NPU computes"
    return None


@node_check
def npu_resize(node: Node) -> str | None:
    image, results = sizes(node.x)[1:3], sizes(node.output)[1:3]
    if image in ((1, 1), results):
        return None
    corner = int(node.align_corners)
    factors = {
        (result - corner) / (size - corner) if size > corner else math.inf
        for size, result in zip(image, results, strict=True)
        if (size, result) != (1, 1)
    }
    if node.kind == "RESIZE_BILINEAR" and node.half_pixel_centers:
        return None if factors == {2} else "with half-pixel centres the NPU only doubles both sizes"
    return None if factors in ({2}, {4}, {8}) else "the NPU enlarges both sizes by 2, 4 or 8"


@node_check
def npu_mean(node: Node) -> str | None:
    shape = sizes(node.x)
    axes = named_axes(node) if shape else []
    if len(shape) > 3 and shape[0] != 1:
        return "the batch is not 1"
    if len(shape) - 1 in axes and len(shape) > 2 and 1 not in shape[-3:]:
        return "a mean over channels needs a height, a width or a depth of 1"
    most = {DType.INT8: 1 << 24, DType.UINT8: 1 << 23}.get(node.x.dtype, 1 << 16)
    reduced = [shape[axis] for axis in axes]
    if max(reduced, default=0) > 4096 or math.prod(reduced) > most:
        return "it averages too many elements"
    return None


@node_check
def npu_arg_max(node: Node) -> str | None:
    shape, axis = sizes(node.x), only_axis(node)
    if shape[axis] > 127:
        return "the NPU searches at most 127 elements"
    return None if axis == len(shape) - 1 else "the NPU only searches the last axis"


@node_check
def npu_strided_slice(node: Node) -> str | None:
    try:
        items = [item for item in known_subscript(node) if item is not None]
    except NotInferable:
        return "its bounds are not known"
    steps = [item.step if isinstance(item, slice) else 1 for item in items]
    if min(steps, default=1) < 1 or {*steps[:-3], *steps[-1:]} - {1}:
        return "the NPU only steps forward, along the height and the width"
    return None


@node_check
def npu_softmax(node: Node) -> str | None:
    return "it has too many rows" if math.prod(sizes(node.x)[-3:-1]) >= _LARGEST_AXIS else None


@node_check
def npu_transpose(node: Node) -> str | None:
    large = sorted(size for size in sizes(node.x) if size != 1)
    if math.prod(large[min(2, len(large) - 1) :]) > _LARGEST_AXIS:
        return "its axes are too long"
    return None


@node_check
def npu_lstm(node: Node) -> str | None:
    present = [value is not None for value in node.inputs]
    if not any(present[1:2]) or any(present[9:12] + present[16:18] + present[20:]):
        return "the NPU has no coupled gates, peepholes, projection or normalization"
    return None


@target_check
def runs_beside_the_npu(left_to_the_cpu: NodeCheck, model: Model) -> Findings:
    """What the NPU leaves goes to TFLite Micro, which does not have everything either."""
    cpu = load_target("tflm")
    for node in model.nodes():
        is_compiled = node.kind == "ethos-u"  # Vela's own operator.
        if not is_compiled and left_to_the_cpu(node) and (reason := cpu.unsupported_reason(node)):
            yield None, f"{node} does not run on TFLite Micro either: {reason}"


@model_check
def no_memory_plan(model: Model) -> Findings:
    if current_plan(model) and not model.sealed:
        yield None, "Vela would keep the file's memory plan, which does not fit what it compiles"
