"""What LiteRT's GPU delegate asks of an operator before it takes it from the CPU."""

from circle_rewrite.ir import DType, Model, Node, is_static
from circle_rewrite.ops import stored_constant
from circle_rewrite.targets.checks import Findings, model_check, node_check
from circle_rewrite.targets.checks.gpu_faults import MAX_RANK, REAL_TYPES

_WITH_BOOLEANS = frozenset({
    "CAST", "EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "LOGICAL_AND",
    "LOGICAL_NOT", "LOGICAL_OR", "NOT_EQUAL", "SELECT", "SELECT_V2",
})  # fmt: skip


@node_check
def gpu_types(node: Node) -> str | None:
    """Constants are converted when the delegate starts, so only computed tensors count."""
    allowed = {*REAL_TYPES, *([DType.BOOL] if node.kind in _WITH_BOOLEANS else [])}
    allowed.update([DType.INT32] if node.kind in ("ARG_MAX", "CAST") else [])
    for value in (*node.data, *node.outputs):
        if not value.is_constant and value.dtype not in allowed:
            return f"the delegate does not take {value.dtype} here"
    return None


@node_check
def gpu_broadcast(node: Node) -> str | None:
    """The delegate puts a rank's axes at the batch, width and channels, not at the back."""
    short, long = sorted((value.shape or () for value in node.operands), key=len)
    if len(short) <= 1 or len(short) == len(long):
        return None
    if len(long) == MAX_RANK and long[0] == 1 and (len(short) == 3 or short[0] == 1):
        return None
    return f"the delegate does not broadcast rank {len(short)} against rank {len(long)}"


@node_check
def gpu_prelu(node: Node) -> str | None:
    x, slope = node.operands
    shape, sizes = x.shape or (), slope.shape or ()
    if not stored_constant(slope):
        return "the slope is not a constant"
    is_per_channel = sizes[-1:] == shape[-1:] and set(sizes[:-1]) <= {1}
    if is_per_channel or (len(shape) == MAX_RANK and sizes == shape[1:]):
        return None
    return "the slope has to be one number for each channel, or for each element"


@node_check
def gpu_gather(node: Node) -> str | None:
    return None if node.indices.rank == 1 else "the indices are not a vector"


@node_check
def gpu_depthwise(node: Node) -> str | None:
    """For target files: the GL and OpenCL delegates have this limit."""
    channels, filters = ((value.shape or (1,))[-1] for value in (node.x, node.output))
    if channels not in (1, filters):
        return "a depth multiplier above 1 needs an input of one channel"
    return None


@node_check
def gpu_pair(node: Node) -> str | None:
    is_pair = len(set(node.inputs)) == len(node.inputs) == 2
    return None if is_pair else "it takes two different operands"


@node_check
def gpu_forwards(node: Node) -> str | None:
    strides = node.strides.array
    return "it does not reverse an axis" if strides is not None and (strides < 0).any() else None


@node_check
def gpu_select(node: Node) -> str | None:
    for value in node.operands[1:]:
        if value.shape not in ((), (1,), node.output.shape):
            return "each choice has to be one number or have the result's shape"
    return None


@node_check
def gpu_one_hot(node: Node) -> str | None:
    shape = node.indices.shape or ()
    if node.axis not in (-1, len(shape)) or set(shape[1:]) - {1}:
        return "the delegate takes one index for each batch, and the last axis"
    return None


@model_check
def gpu_shapes(model: Model) -> Findings:
    """Not limits on nodes, since lowering has to create such nodes on its way to removing them."""
    for node in model.nodes():
        values = (*node.data, *node.outputs)
        if (rank := max((value.rank or 0 for value in values), default=0)) > MAX_RANK:
            yield node, f"it has rank {rank}, and the delegate stops at {MAX_RANK}"
        elif not all(is_static(value.shape) for value in values):
            yield node, "the delegate needs sizes that are known before run time"
