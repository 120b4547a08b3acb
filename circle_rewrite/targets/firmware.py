"""The forms that no rewrite creates, since firmware that the model may go into misreads them."""

from circle_rewrite.formats.runtime_version import Release
from circle_rewrite.ir import DType, Model, Node
from circle_rewrite.targets.checks import NodeCheck
from circle_rewrite.targets.checks.esp_nn import earlier_esp_nn, esp_nn
from circle_rewrite.targets.checks.vendor_kernels import vendor_kernels
from circle_rewrite.targets.target import ESP_NN, LIBRARIES, MICRO_RUNTIME, Target

_RECENT: Release = (2, 17, 0)
"""The TFLite Micro of its time, July 2024, misreads none of the forms that older ones do."""
_STATE_A_RUNTIME = "for a recent one, give --runtime 2.17"


def firmware_check(model: Model, target: Target | None) -> NodeCheck:
    """For rewrites of this model. Without a target, it may go into any firmware from 2022 on."""
    checks: list[NodeCheck] = [vendor_kernels]
    if model.format == "tflite":
        checks.append(_int16_transpose_conv)
        if ESP_NN in (target.libraries if target else LIBRARIES):
            checks += [esp_nn, earlier_esp_nn]
        if not _is_recent(model, target):
            checks += [_scale_for_each_channel, _dense_result_rank]
            # Without a target, its operator version holds it back.
            if target and target.runtime == MICRO_RUNTIME:
                checks.append(_float_transpose_conv)

    def misread(node: Node) -> str | None:
        return None if node.pinned else next(filter(None, (each(node) for each in checks)), None)

    return misread


def _is_recent(model: Model, target: Target | None) -> bool:
    """The user says so, a compiler takes the layers, or the model needs a recent runtime anyway."""
    if target and (target.compiler or (target.release or ()) >= _RECENT):
        return True
    return any(_scale_for_each_channel(node) for node in model.nodes() if not node.pinned)


def _is_integer_dense(node: Node) -> bool:
    return node.kind == "FULLY_CONNECTED" and node.x.dtype in (DType.INT8, DType.INT16)


def _scale_for_each_channel(node: Node) -> str | None:
    if _is_integer_dense(node) and (scales := node.filter.quantization) and not scales.per_tensor:
        return f"TFLite Micro before 2024 uses only its filter's first scale; {_STATE_A_RUNTIME}"
    return None


def _dense_result_rank(node: Node) -> str | None:
    if _is_integer_dense(node) and (node.output.rank or 0) > 2:
        return f"TFLite Micro of early 2022 takes its result for a matrix; {_STATE_A_RUNTIME}"
    return None


def _float_transpose_conv(node: Node) -> str | None:
    if node.kind == "TRANSPOSE_CONV" and node.activation:
        return f"TFLite Micro of 2022 ignores its fused activation; {_STATE_A_RUNTIME}"
    return None


def _int16_transpose_conv(node: Node) -> str | None:
    if node.kind == "TRANSPOSE_CONV" and node.activation and node.x.dtype is DType.INT16:
        return "TFLite Micro before 2026 ignores its fused activation"
    return None
