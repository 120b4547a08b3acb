"""The builtin equivalent of each TensorFlow operator that has one."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from circle_rewrite.ir import DType, Node, Op, Value
from circle_rewrite.ops import op_by_spelling
from circle_rewrite.ops.axes import named_axes
from circle_rewrite.ops.registry import ANY_DATA, FLOAT, INTEGERS
from circle_rewrite.ops.shapes import numbers
from circle_rewrite.rewrite import Builder, known_shape, require

# Builtin arithmetic treats narrower integers as quantized, and TensorFlow does not.
_PLAIN = FLOAT | INTEGERS | {DType.BOOL}


class Equivalent(NamedTuple):
    """By default the builtin takes the same operands, and options named like the attributes."""

    spelling: str
    defaults: Mapping[str, Any] = {}
    """The attributes that matter, as they are when a file leaves them out."""
    fixed: Mapping[str, Any] = {}
    """Attributes that the builtin has no option for, and what they must be."""
    types: frozenset[DType] | None = None
    build: Callable[..., Any] | None = None
    """`build(b, node, **options)`, where the operands differ."""
    check: Callable[[Node], None] | None = None
    """Refuses the builtin where its kernel does less than TensorFlow's."""

    @property
    def op(self) -> Op:
        return op_by_spelling(self.spelling)

    def takes(self, dtype: DType) -> bool:
        return dtype in (self.types or (ANY_DATA if self.op.moves_data else _PLAIN))


def _reciprocal(b: Builder, node: Node) -> Value:
    require(len(node.inputs) == 1, "it does not have one operand")
    return b.Div(1, *node.inputs)


def _concatenation(b: Builder, node: Node) -> Value:
    *values, axis = node.operands
    require(values and len(axes := numbers(axis)) == 1, "it does not have one axis")
    return b.Concatenation(*values, axis=axes[0])


def _gather(b: Builder, node: Node, batch_dims: int) -> Value:
    require(len(node.operands) == 3, "it does not have three operands")
    x, indices, axis = node.operands
    require(indices.dtype in INTEGERS, f"its indices are {indices.dtype}")
    require(len(axes := numbers(axis)) == 1, "it does not have one axis")
    return b.Gather(x, indices, axis=axes[0], batch_dims=batch_dims)


def _matmul(b: Builder, node: Node, transpose_a: bool, transpose_b: bool) -> Value:
    require([v.rank for v in node.operands] == [2, 2], "it does not multiply two matrices")
    x, y = node.operands
    # FULLY_CONNECTED would make rows of any length fit, so their length has to be known.
    takes_rows = not transpose_a and known_shape(x)[1] == known_shape(y)[bool(transpose_b)]
    if takes_rows and (weights := y.array) is not None and (transpose_b or len(y.uses) == 1):
        return b.FullyConnected(x, y if transpose_b else weights.T, None)
    return b.BatchMatMul(x, y, adj_x=transpose_a, adj_y=transpose_b)


def _no_broadcast(builtin: Node) -> None:
    require(known_shape(builtin.x) == known_shape(builtin.y), f"{builtin.kind} does not broadcast")


def _no_scalar(builtin: Node) -> None:
    require(builtin.x.rank != 0, f"{builtin.kind} does not copy a scalar")


def _adjacent_axes(builtin: Node) -> None:
    axes = named_axes(builtin)
    is_run = axes and axes[-1] - axes[0] == len(axes) - 1
    require(is_run, f"{builtin.kind} only takes axes that are next to each other")


def _plain_shrinking(builtin: Node) -> None:
    # TensorFlow takes the element at `begin` all the same, and the builtin takes the first.
    others = builtin.begin_mask | builtin.new_axis_mask | builtin.ellipsis_mask
    require(not builtin.shrink_axis_mask & others, "an axis that it shrinks is in another mask too")


def _same(names: str, **traits: Any) -> dict[str, Equivalent]:
    return {name: Equivalent(name, **traits) for name in names.split()}


def _reduction(spelling: str, types: frozenset[DType] | None = None) -> Equivalent:
    return Equivalent(spelling, {"keep_dims": False}, types=types)


_MASKS = [f"{kind}_mask" for kind in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")]
_BATCH_MATMUL = Equivalent("BatchMatMul", {"adj_x": False, "adj_y": False})

EQUIVALENTS: dict[str, Equivalent] = {
    **_same("Add Sub Mul Div FloorDiv FloorMod Pow Maximum Minimum SquaredDifference"),
    **_same("Abs Neg Sign Square Sqrt Rsqrt Exp Log Sin Cos Floor Ceil Round ZerosLike"),
    **_same("Relu Relu6 Elu Tanh Softmax LogSoftmax"),
    **_same("Less LessEqual Greater GreaterEqual LogicalAnd LogicalOr LogicalNot"),
    **_same("Equal NotEqual", fixed={"incompatible_shape_error": True}),
    **_same("Select SelectV2", types=FLOAT | {DType.INT32, DType.BOOL}),
    **_same("Reshape ExpandDims Slice Tile Pad BroadcastTo Split SplitV ArgMax ArgMin"),
    "AddV2": Equivalent("Add"),
    "Atan2": Equivalent("Atan2", check=_no_broadcast),
    "ReverseV2": Equivalent("ReverseV2", check=_adjacent_axes),
    "Transpose": Equivalent("Transpose", check=_no_scalar),
    "BiasAdd": Equivalent("Add", fixed={"data_format": "NHWC"}),
    "Reciprocal": Equivalent("Div", types=FLOAT, build=_reciprocal),
    "Sigmoid": Equivalent("Logistic"),
    "LeakyRelu": Equivalent("LeakyRelu", {"alpha": 0.2}),
    "Gelu": Equivalent("Gelu", {"approximate": False}),
    "Cast": Equivalent("Cast", fixed={"Truncate": False}),
    "Shape": Equivalent("Shape", types=ANY_DATA | {DType.STRING}),
    "Sum": _reduction("Sum"),
    "Mean": _reduction("Mean", FLOAT),
    "Prod": _reduction("ReduceProd"),
    "Max": _reduction("ReduceMax"),
    "Min": _reduction("ReduceMin"),
    "Any": _reduction("ReduceAny"),
    "All": _reduction("ReduceAll"),
    "Cumsum": Equivalent("Cumsum", {"exclusive": False, "reverse": False}, types=FLOAT | INTEGERS),
    "StridedSlice": Equivalent("StridedSlice", dict.fromkeys(_MASKS, 0), check=_plain_shrinking),
    "Pack": Equivalent("Pack", {"axis": 0}),
    "ConcatV2": Equivalent("Concatenation", types=_PLAIN, build=_concatenation),
    "GatherV2": Equivalent(
        "Gather", {"batch_dims": 0}, fixed={"bad_indices_policy": ""}, build=_gather
    ),
    "BatchMatMul": _BATCH_MATMUL,
    "BatchMatMulV2": _BATCH_MATMUL,
    "MatMul": Equivalent(
        "BatchMatMul", {"transpose_a": False, "transpose_b": False}, types=FLOAT, build=_matmul
    ),
}
