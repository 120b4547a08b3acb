"""One description for each operator, and what is computed from the descriptions."""

from circle_rewrite.ops import (  # noqa: F401 - importing them records the descriptions.
    arithmetic,
    assembling,
    casts,
    circle,
    functions,
    gathering,
    matmul,
    reductions,
    reshaping,
    sizes,
    slicing,
    spatial,
    spectral,
    splitting,
    stateful,
    volumes,
)
from circle_rewrite.ops.assembling import JOINS, PADS
from circle_rewrite.ops.declared import declare, stored_shape, written_shape
from circle_rewrite.ops.emit import Emitter
from circle_rewrite.ops.evaluation import constant, evaluate, real_constant, stored_constant
from circle_rewrite.ops.graph_builder import GraphBuilder
from circle_rewrite.ops.inference import infer_node
from circle_rewrite.ops.propagation import infer_model
from circle_rewrite.ops.registry import DESCRIBED, builtin_op, custom_op, op_by_spelling
from circle_rewrite.ops.reshaping import RESHAPES
from circle_rewrite.ops.shapes import NotInferable, ShapeError, mac_count
from circle_rewrite.ops.slicing import SLICES
from circle_rewrite.ops.spatial import RESIZES
from circle_rewrite.ops.splitting import AXIS_SPLITS, SPLITS

__all__ = [
    "AXIS_SPLITS", "DESCRIBED", "JOINS", "PADS", "RESHAPES", "RESIZES", "SLICES", "SPLITS",
    "Emitter", "GraphBuilder", "NotInferable", "ShapeError", "builtin_op", "constant", "custom_op",
    "declare", "evaluate", "infer_model", "infer_node", "mac_count", "op_by_spelling",
    "real_constant", "stored_constant", "stored_shape", "written_shape",
]  # fmt: skip
