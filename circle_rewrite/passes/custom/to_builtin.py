"""Replaces TensorFlow's Flex and custom operators by their builtin equivalents."""

from typing import Any

import numpy as np

from circle_rewrite.ir import DType, Node, Op, Value, unresized_shape
from circle_rewrite.ops.registry import INTEGERS
from circle_rewrite.passes.custom.attributes import (
    attributes,
    require_known_attributes,
    stored_attributes,
    tensorflow,
)
from circle_rewrite.passes.custom.equivalents import EQUIVALENTS, Equivalent
from circle_rewrite.rewrite import (
    SAME_SCALE,
    Builder,
    Custom,
    Pass,
    Var,
    broadcasts_to,
    known_shape,
    require,
)
from circle_rewrite.rewrite.operators import BroadcastTo


def _resolving(name: str, summary: str) -> Pass:
    return Pass(name, summary, notes_refusals=True)


canonicalize_div = _resolving(
    "canonicalize_div", "TensorFlow's RealDiv becomes DIV, and its Identity is removed."
)
resolve_customop_add = _resolving("resolve_customop_add", "TensorFlow's AddV2 becomes ADD.")
resolve_customop_batchmatmul = _resolving(
    "resolve_customop_batchmatmul", "TensorFlow's BatchMatMulV2 becomes BATCH_MATMUL."
)
resolve_customop_matmul = _resolving(
    "resolve_customop_matmul", "TensorFlow's MatMul becomes FULLY_CONNECTED or BATCH_MATMUL."
)
resolve_customop_splitv = _resolving(
    "resolve_customop_splitv", "TensorFlow's SplitV becomes SPLIT_V."
)
resolve_former_customop = _resolving(
    "resolve_former_customop", "Custom BroadcastTo and Gelu become the builtins that now exist."
)
resolve_tensorflow_operators = _resolving(
    "resolve_tensorflow_operators", "Other Flex and custom operators become builtin ones."
)

_OWN_PASSES = {
    resolve_customop_add: ("AddV2",),
    resolve_customop_batchmatmul: ("BatchMatMul", "BatchMatMulV2"),
    resolve_customop_matmul: ("MatMul",),
    resolve_customop_splitv: ("SplitV",),
    resolve_former_customop: ("BroadcastTo", "Gelu"),
}
_TAKE_INT64_INDICES = ("BROADCAST_TO", "SLICE", "TILE")
_DIFFER_BY_FRAMEWORK = ("LeakyRelu", "Round")
_INT32 = np.iinfo(np.int32)

x, y = Var("x"), Var("y")
_broadcast = (tensorflow("BroadcastTo") | BroadcastTo)(y, ...).named("broadcast")


@canonicalize_div.rule(tensorflow("RealDiv")(x, y))
def real_div(b: Builder, x: Value, y: Value) -> Value:
    """RealDiv(x, y) → x / y, if the shapes are equal or provably broadcast"""
    require_known_attributes(b)
    require(x.dtype is y.dtype is DType.FLOAT32, f"it divides {x.dtype} by {y.dtype}, not float32")
    # Resized, the two operators broadcast alike or fail alike.
    shapes = (unresized_shape(known_shape(value))[::-1] for value in (x, y))
    for left, right in zip(*shapes, strict=False):
        require(left == right or 1 in (left, right), "its shapes do not provably broadcast")
    return b.Div(x, y)


@canonicalize_div.rule(Custom("FlexIdentity")(x), quantized=SAME_SCALE)
def identity(b: Builder, x: Value) -> Value:
    """Identity(x) → x"""
    require_known_attributes(b)
    return x


@resolve_customop_add.rule(tensorflow("AddV2")(x, _broadcast) | tensorflow("AddV2")(_broadcast, x))
def add_broadcast_operand(b: Builder, x: Value, y: Value, broadcast: Value) -> Value:
    """AddV2(x, BroadcastTo(y)) → x + y, if x already has the full shape"""
    require(x.dtype is y.dtype and EQUIVALENTS["AddV2"].takes(x.dtype), f"it is {x.dtype}")
    require(
        broadcasts_to(broadcast, x) and broadcasts_to(y, x), "the broadcast enlarges the result"
    )
    require_known_attributes(b)
    return b.Add(x, y)


def replace_with_builtin(b: Builder, node: Node) -> Any:
    """A Flex or custom operator → the builtin that computes the same, if its kernel takes the
    types, ranks and attributes"""
    builtin = EQUIVALENTS[node.kind.removeprefix("Flex")]
    require(node.outputs and node.inputs and None not in node.inputs, "an operand is missing")
    if node.kind in _DIFFER_BY_FRAMEWORK:
        require(stored_attributes(node), "it has no options that show it is TensorFlow's")
    options = attributes(node, {**builtin.defaults, **builtin.fixed})
    for name, only in builtin.fixed.items():
        require((value := options.pop(name)) == only, f"no builtin has {name} = {value!r}")
    if builtin.build:
        results = builtin.build(b, node, **options)
    else:
        results = _with_same_operands(b, node, builtin.op, options)
    _require_types(builtin, made := b.nodes[-1])
    if builtin.check:
        builtin.check(made)
    require(len(made.outputs) == len(node.outputs), "it has the wrong number of results")
    return results


for _owner, _names in _OWN_PASSES.items():
    _owner.rule(tensorflow(*_names).any("node"))(replace_with_builtin)
_others = sorted(set(EQUIVALENTS).difference(*_OWN_PASSES.values()))
resolve_tensorflow_operators.rule(tensorflow(*_others).any("node"))(replace_with_builtin)


def _with_same_operands(b: Builder, node: Node, op: Op, options: dict[str, Any]) -> Any:
    operands = [
        _index(b, op, value) if position in op.index_positions else value
        for position, value in enumerate(node.operands)
    ]
    if "num_splits" in op.defaults:
        options["num_splits"] = len(node.outputs)
    if op.name in ("CAST", "SHAPE", "ARG_MAX", "ARG_MIN"):
        options["dtype"] = dtype = node.output.dtype
        is_plain = EQUIVALENTS["Cast"].takes(dtype) if op.name == "CAST" else dtype in INTEGERS
        require(is_plain, f"its result is {dtype}")
    return b.emit(op, *operands, **options)


def _index(b: Builder, op: Op, value: Value) -> Value:
    """TensorFlow takes int64 wherever it takes int32. Few builtin kernels do."""
    require(value.dtype in INTEGERS, f"{value.name!r} is {value.dtype}, and not an index")
    if value.dtype is DType.INT32:
        return value
    if (array := value.array) is None:
        require(op.name in _TAKE_INT64_INDICES, f"{op.name} does not take computed int64 indices")
        return value
    if op.name == "SLICE":
        return value  # Its two index operands have to be of one type.
    narrow = array.clip(-_INT32.max, _INT32.max)
    # A bound beyond the end of an axis means the end, however far beyond it is.
    require(op.name == "STRIDED_SLICE" or (narrow == array).all(), f"{value.name!r} is too large")
    return b.constant(narrow, DType.INT32)


def _require_types(builtin: Equivalent, made: Node) -> None:
    data = made.data[1:] if made.op.operands[0] == "condition" else made.data
    for value in data:
        require(
            builtin.takes(value.dtype), f"{made.kind} does not compute the same on {value.dtype}"
        )
        require(value.dtype is data[0].dtype, "its operands are of different types")
