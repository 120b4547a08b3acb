"""Leaves out of a file what no runtime reads. Tensor indices stay, and so does a memory plan."""

from circle_rewrite.edits.naming import strip
from circle_rewrite.formats.metadata import RUNTIME_VERSION
from circle_rewrite.ir import DType, Model, Node, Value


def share_vectors(model: Model) -> None:
    model.shares_vectors = True


def drop_names(model: Model) -> None:
    share_vectors(model)
    strip(model)


def drop_unread_on_micro(model: Model) -> None:
    """LiteRT's own kernels do without these too, but its delegates want the scales of a bias."""
    drop_names(model)
    model.set_metadata(RUNTIME_VERSION, None)
    for value in model.values():
        if value.is_constant and value.uses and not value.is_output and _is_plain_bias(value):
            value.quantization = None


def _is_plain_bias(value: Value) -> bool:
    if not (quantization := value.quantization) or any(quantization.zero_points):
        return False
    return all(_derives_bias_scales(user) and user.bias is value for user in value.users)


def _derives_bias_scales(node: Node) -> bool:
    """From those of its input and filter. Dense and uint8 layers check them against the bias's."""
    is_convolution = node.op.is_convolution and not node.pinned
    return is_convolution and node.x.dtype is DType.INT8 and node.output.dtype is DType.INT8
