"""Computing with constants."""

from collections.abc import Sequence

import numpy as np

from circle_rewrite.ir import Activation, Array, Node, Value
from circle_rewrite.ops.functions import CLAMPS, clamp
from circle_rewrite.ops.shapes import NotInferable
from circle_rewrite.ops.sparse import densify

UNPACKING = ("DEQUANTIZE", "DENSIFY")


def evaluate(node: Node, arrays: Sequence[Array | None]) -> list[Array] | None:
    """The node's results for these operands, or None where the description cannot say.

    Quantization is not applied: on quantized tensors this is only right for `moves_data`.
    """
    activation = node.options.get("activation", 0)
    if not node.op.evaluate or not 0 <= activation <= Activation.RELU6:
        return None
    try:
        with np.errstate(all="ignore"):
            found = node.op.evaluate(node, *arrays)
            results = [np.asarray(r) for r in (found if isinstance(found, list) else [found])]
            if (name := Activation(activation).name) in CLAMPS:
                results = [np.asarray(clamp(result, name), result.dtype) for result in results]
            if any(array is not None and array.dtype == object for array in arrays):
                return results
            return [
                np.asarray(r, v.dtype.numpy) for r, v in zip(results, node.outputs, strict=True)
            ]
    except (NotInferable, ValueError, IndexError, TypeError, ArithmeticError):
        return None  # The kernel rejects these operands too, and that is left for it to report.


def stored_constant(value: Value | None) -> Value | None:
    """The constant that a value is, or is unpacked from by DEQUANTIZE and DENSIFY."""
    for _ in range(len(UNPACKING) + 1):
        if value is None or value.is_constant:
            return value
        producer = value.producer
        if not producer or producer.op.name not in UNPACKING or producer.has_effects:
            return None
        value = producer.inputs[0]
    return None


def constant(value: Value | None) -> Array | None:
    """A constant's numbers as its users get them: through DEQUANTIZE and DENSIFY, if any.

    A quantized constant that is used directly stays integer; `real_constant` decodes that too.
    """
    if value is None or not stored_constant(value):
        return None
    if value.producer is None:
        return value.array
    packed: Value = value.producer.x
    if value.producer.kind == "DENSIFY":
        return densify(packed)
    numbers = real_constant(packed)
    return None if numbers is None or numbers.dtype.kind != "f" else numbers.astype(np.float32)


def real_constant(value: Value | None) -> Array | None:
    """The real numbers that a constant stands for."""
    numbers = constant(value)
    if numbers is None or not value or not (quantization := value.quantization):
        return numbers
    return quantization.dequantize(numbers) if quantization.fits(numbers.shape) else None
