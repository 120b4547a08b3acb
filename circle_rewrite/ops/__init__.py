"""One description for each operator, and what is computed from the descriptions."""

from circle_rewrite.ops import (
    assembling,
    circle,
    elementwise,
    matmul,
    reductions,
    reshaping,
    slicing,
    spatial,
    stateful,
)
from circle_rewrite.ops.emit import Emitter, GraphBuilder, declare, written_shape
from circle_rewrite.ops.evaluation import constant, evaluate, real_constant, stored_constant
from circle_rewrite.ops.inference import infer_model, infer_node, stored_shape
from circle_rewrite.ops.registry import DESCRIBED, builtin_op, custom_op, op_by_spelling
from circle_rewrite.ops.shapes import NotInferable, ShapeError

__all__ = [
    "DESCRIBED", "Emitter", "GraphBuilder", "NotInferable", "ShapeError", "assembling",
    "builtin_op", "circle", "constant", "custom_op", "declare", "elementwise", "evaluate",
    "infer_model", "infer_node", "matmul", "op_by_spelling", "real_constant", "reductions",
    "reshaping", "slicing", "spatial", "stateful", "stored_constant", "stored_shape",
    "written_shape",
]  # fmt: skip
