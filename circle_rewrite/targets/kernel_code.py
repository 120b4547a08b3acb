"""Which of TFLite Micro's kernels a model links, and how much flash their code takes."""

import json
from functools import cache
from pathlib import Path

from circle_rewrite.ir import DType, Model, Node
from circle_rewrite.support.sizes import format_size
from circle_rewrite.targets.target import CMSIS_NN, Target

_SIZES = Path(__file__).with_name("data") / "kernel_code.json"
"""What each kernel adds to the interpreter, on a Cortex-M4 with CMSIS-NN."""
_INTERPRETER, _UNMEASURED = "interpreter", "other"
_INT8_SUFFIX = "_INT8"


@cache
def _sizes() -> dict[str, int]:
    sizes: dict[str, int] = json.loads(_SIZES.read_bytes())
    return sizes


def kernel_bytes(kernel: str) -> int:
    return _sizes().get(kernel, _sizes()[_UNMEASURED])


def int8_kernels(model: Model, target: Target | None) -> dict[str, str]:
    """By operator: the kernel for int8 alone, if CMSIS-NN has one and every node can use it."""
    if not target or tuple(target.libraries) != (CMSIS_NN,):
        return {}
    others = {node.kind for node in model.nodes() if node.op.is_custom or not _is_int8(node)}
    names = {kind: kind + _INT8_SUFFIX for kind in model.operator_counts() if kind not in others}
    return {kind: name for kind, name in names.items() if name in _sizes()}


def _is_int8(node: Node) -> bool:
    """Such a kernel checks no types: it would read int4 weights or int16 data as int8."""
    bias = node.inputs[2] if node.op.is_layer and len(node.inputs) > 2 else None
    return all(
        value.dtype is (DType.INT32 if value is bias else DType.INT8)
        for value in (*node.operands, *node.outputs)
    )


def code_note(model: Model, target: Target) -> str:
    lean = int8_kernels(model, target)
    general = sum(map(kernel_bytes, model.operator_counts()))
    kernels = sum(kernel_bytes(lean.get(kind, kind)) for kind in model.operator_counts())
    saving = (
        f"; the int8 kernels of a C array's resolver save {format_size(general - kernels)} of that"
    )
    return (
        f"beside the file, the firmware links about {format_size(kernel_bytes(_INTERPRETER))} of "
        f"interpreter and {format_size(general)} of kernels, as built for a Cortex-M4 with "
        f"CMSIS-NN{saving if lean else ''}"
    )
