"""Converts between BATCH_MATMUL and FULLY_CONNECTED."""

from circle_rewrite.ir import Array, DType, Node, Value, product
from circle_rewrite.ops import constant, stored_constant
from circle_rewrite.passes.linear.activations import activated
from circle_rewrite.passes.linear.weights import (
    dense_storage,
    own_numbers,
    require_plain_float,
    stored_like,
    unpacked_like,
)
from circle_rewrite.passes.shared.values import reshaped
from circle_rewrite.rewrite import (
    ANY,
    WEIGHTS,
    Builder,
    Const,
    Pass,
    Var,
    Weights,
    is_identity,
    known_shape,
    require,
    static_shape,
)
from circle_rewrite.rewrite.operators import BatchMatMul, FullyConnected, Transpose

replace_batch_matmul_with_fc = Pass(
    "replace_batch_matmul_with_fc",
    "BATCH_MATMUL with a constant matrix becomes FULLY_CONNECTED, which takes a bias and an "
    "activation.",
)
replace_non_const_fc_with_batch_matmul = Pass(
    "replace_non_const_fc_with_batch_matmul",
    "FULLY_CONNECTED with computed weights becomes BATCH_MATMUL. It may add operators.",
)

x, y = Var("x"), Var("y")


@replace_batch_matmul_with_fc.rule(
    BatchMatMul(x, Weights("w"), adj_y=Var("adj_y")), quantized=WEIGHTS
)
def constant_matmul(b: Builder, x: Value, w: Value, adj_y: bool) -> Value:
    """batch_matmul(x, w) → fully_connected(x, wᵀ), for one constant float matrix w"""
    is_float = x.dtype is w.dtype is DType.FLOAT32
    require(is_float, f"it multiplies {x.dtype} by {w.dtype}, and only float32 is sure to agree")
    *batch, rows, columns = static_shape(w)
    require(set(batch) <= {1}, "the constant is a batch of matrices")
    stored = dense_storage(w)
    quantization = stored.quantization
    if quantization and not quantization.per_tensor:
        axis = quantization.axis - len(batch)
        quantization = quantization.along(axis if adj_y else 1 - axis)
    if not adj_y:
        w = stored_like(b, w, own_numbers(w).reshape(rows, columns).T, quantization)
    elif batch:
        matrix = Value("", stored.dtype, (rows, columns), quantization, stored.buffer)
        w = unpacked_like(b, w, matrix)
    return b.FullyConnected(x, w, None, keep_num_dims=len(known_shape(x)) > 2)


@replace_non_const_fc_with_batch_matmul.rule(
    FullyConnected(
        x, Transpose(y, Const("perm")).kept() | y, ..., keep_num_dims=ANY, activation=ANY
    ).node("layer")
)
def computed_weights(b: Builder, layer: Node, x: Value, y: Value, perm: Array | None) -> Value:
    """fully_connected(x, y, bias) → batch_matmul(x, yᵀ) + bias, for a y that is no constant"""
    require_plain_float(layer)
    require(y.dtype is DType.FLOAT32, f"the weights are {y.dtype}")
    require(not stored_constant(y), "the weights are a constant")
    depth, shape = known_shape(layer.filter)[1], known_shape(x)
    if not (shape[-1:] == (depth,) and 2 <= len(shape) <= (4 if layer.keep_num_dims else 2)):
        x = b.reshape(x, (product(shape) // depth, depth))
    result = reshaped(b, b.BatchMatMul(x, y, adj_y=perm is None or is_identity(perm)))
    if layer.bias and ((bias := constant(layer.bias)) is None or bias.any()):
        result = b.Add(result, layer.bias)
    return activated(b, result, layer.activation)
