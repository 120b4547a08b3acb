"""Biases that are so short that unpacking them takes more room than they save."""

from circle_rewrite.ir import DType, Value
from circle_rewrite.passes.linear.weights import dense_storage
from circle_rewrite.passes.shared.patterns import AnyLayer
from circle_rewrite.passes.shared.values import numbers_of
from circle_rewrite.rewrite import Builder, Pass, Weights, require, static_shape
from circle_rewrite.rewrite.operators import Dequantize

fold_short_bias = Pass(
    "fold_short_bias",
    "A float16 bias is stored as float32 if that is smaller than it is with its DEQUANTIZE.",
)

_UNPACKING_BYTES = 64
"""The least that a DEQUANTIZE and one of its tensors take in a file, without the name."""


@fold_short_bias.rule(Dequantize(Weights("packed")))
def short_bias(b: Builder, packed: Value) -> Value:
    """layer(x, w, dequantize(bias)) → layer(x, w, bias as float32), if the file does not grow"""
    result = b.result
    require(packed.dtype is DType.FLOAT16 and packed.rank == 1, "it is not a float16 vector")
    (count,) = static_shape(dense_storage(packed))
    require(2 * count <= _UNPACKING_BYTES + len(packed.name), "the file would grow")
    is_bias = all(AnyLayer.matches(user) and user.bias is result for user, _ in result.uses)
    require(is_bias and len(packed.uses) == 1, "it is not only a bias")
    return Value.constant(numbers_of(result))
