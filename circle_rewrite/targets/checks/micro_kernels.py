"""Where TFLite Micro's kernels abort or, worse, silently compute something else."""

from circle_rewrite.analysis.memory.decoding import is_decode
from circle_rewrite.ir import DType, Node, Quantization, quantized_alike, same_quantization
from circle_rewrite.ops import constant
from circle_rewrite.targets.checks import node_check

MOST_CONCATENATED = 10
_NARROW = (DType.INT4, DType.INT8, DType.UINT8, DType.INT16)
_LSTM_GATE_OPERANDS = {*range(9), *range(12, 16), 18, 19}
"""The input, eight weights, four biases and two states."""


@node_check
def dense_operands(node: Node) -> str | None:
    sparse = any(value.sparsity for value in node.operands)
    return "the kernel would read a sparse constant as a dense one" if sparse else None


@node_check
def no_empty_results(node: Node) -> str | None:
    is_empty = any(0 in (value.shape or ()) for value in node.outputs)
    return "the runtime takes an empty result for a dynamic one" if is_empty else None


@node_check
def not_of_rank_0(node: Node) -> str | None:
    """Its sizes or axes are then an empty tensor, which has no data in the file."""
    is_scalar = node.output.shape == () and node.data[0].shape == ()
    return "the runtime does not take empty sizes for a constant" if is_scalar else None


@node_check
def one_scale_per_tensor(node: Node) -> str | None:
    """Only a filter and its bias may have a scale for each channel."""
    if is_decode(node):
        return None  # It has a table for each channel, and its reader is checked for itself.
    linear = node.op.is_layer
    for value in (*node.operands, *node.outputs):
        if (quantization := value.quantization) is None or quantization.per_tensor:
            continue
        if quantization.scheme:
            return f"the kernel does not know {quantization.scheme.table}"
        if not (linear and value in (node.filter, node.bias)):
            return f"the kernel would use only the first of {len(quantization.scales)} scales"
    return None


@node_check
def one_scale_for_int4(node: Node) -> str | None:
    quantization = node.filter.quantization
    if node.filter.dtype is DType.INT4 and quantization and not quantization.per_tensor:
        return "the kernel takes one scale for all of an int4 filter"
    return None


@node_check
def has_scales(node: Node) -> str | None:
    for value in (*node.data, *node.outputs):
        if value.dtype in _NARROW and not value.quantization:
            return f"the kernel takes {value.dtype} only if it is quantized"
    return None


@node_check
def keeps_scale(node: Node) -> str | None:
    if quantized_alike(node.output, *node.data):
        return None
    return "the kernel cannot change the scale or the zero point"


@node_check
def prescribed_result_scale(node: Node) -> str | None:
    """LiteRT's kernels use a table, which works for any scale."""
    fixed = node.op.fixed_scales.get(DType.INT8)
    wanted = Quantization.of(*fixed) if fixed else None
    is_int8 = node.output.dtype is DType.INT8
    if wanted and is_int8 and not same_quantization(node.output.quantization, wanted):
        scheme = f"the scale 1/{1 / wanted.scale:g} and the zero point {wanted.zero_point}"
        return f"the kernel needs a result with {scheme}"
    return None


@node_check
def scales_below_one(node: Node) -> str | None:
    scales = [value.quantization.scale for value in node.operands if value.quantization]
    is_coarse = node.x.dtype is DType.INT8 and max(scales, default=0) >= 1
    return "the kernel aborts on a scale of 1 or more" if is_coarse else None


@node_check
def softmax_input_scale(node: Node) -> str | None:
    quantization = node.x.quantization
    if node.x.dtype is DType.INT8 and quantization and quantization.scale * node.beta <= 2**-26:
        return "the kernel aborts on so small a scale"
    return None


@node_check
def symmetric_filter(node: Node) -> str | None:
    quantization = node.filter.quantization
    shifted = quantization and any(quantization.zero_points)
    return "the kernel ignores the filter's zero point" if shifted else None


@node_check
def symmetric_table(node: Node) -> str | None:
    quantization = node.x.quantization
    shifted = quantization and node.output.dtype.is_float and any(quantization.zero_points)
    return "the kernel does not take a table with a zero point" if shifted else None


@node_check
def true_depth_multiplier(node: Node) -> str | None:
    """LiteRT takes it from the shapes, so files exist in which the option is wrong."""
    x, kernel = node.x.shape, node.filter.shape
    if x and kernel and isinstance(x[-1], int) and x[-1] * node.depth_multiplier != kernel[-1]:
        return f"depth_multiplier = {node.depth_multiplier} does not fit the filter"
    return None


@node_check
def no_integer_activation(node: Node) -> str | None:
    ignored = node.activation and node.output.dtype is DType.INT32
    return "the kernel ignores a fused activation on int32" if ignored else None


@node_check
def pads_with_stored_zero(node: Node) -> str | None:
    quantization, paddings = node.x.quantization, constant(node.paddings)
    if quantization and quantization.zero_point and (paddings is None or paddings.any()):
        return "the kernel pads with 0, not with the zero point"
    return None


@node_check
def at_most_ten_operands(node: Node) -> str | None:
    if len(node.inputs) > MOST_CONCATENATED:
        return f"it has {len(node.inputs)} operands, and the kernel stops at {MOST_CONCATENATED}"
    return None


@node_check
def subscript_for_each_axis(node: Node) -> str | None:
    short = node.x.rank is not None and node.begin.shape != (node.x.rank,)
    return "the kernel needs a subscript for each axis" if short else None


@node_check
def no_negative_perm(node: Node) -> str | None:
    perm = constant(node.perm)
    negative = perm is not None and (perm < 0).any()
    return "the kernel does not take negative axes" if negative else None


@node_check
def plain_lstm(node: Node) -> str | None:
    present = {position for position, value in enumerate(node.inputs) if value}
    if len(node.inputs) == 24 and present == _LSTM_GATE_OPERANDS:
        return None
    return "the kernel has no peepholes, projection, layer normalization or coupled gates"


@node_check
def empty_intermediates(node: Node) -> str | None:
    sized = any(value and 0 not in (value.shape or ()) for value in node.intermediates)
    return "the runtime takes only intermediate tensors of size 0" if sized else None


@node_check
def sized_results(node: Node) -> str | None:
    unsized = any(not value.shape for value in node.outputs)
    return "the file does not give the sizes of its results" if unsized else None
