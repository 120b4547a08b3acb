"""How much a model's own results move when its floats change in their last bits.

Where floats are rounded to integers on the way, such a change can flip a whole step, and no
correct rewrite could stay within a fixed tolerance.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from circle_rewrite.ir import Array, Buffer, DType, Model, Node, Value
from circle_rewrite.ops import stored_constant
from circle_rewrite.verification.worker import Series

TRIALS = 8
MARGIN = 2.0
"""A difference is accepted up to this many times the largest that the trials showed."""

_NOISE = 2.0**-20
_STEPS = {
    "CEIL",
    "FAKE_QUANT",
    "FLOOR",
    "FLOOR_DIV",
    "FLOOR_MOD",
    "ROUND",
    "SIGN",
    "TFLite_Detection_PostProcess",
}


def rounds_on_the_way(model: Model, outputs: Sequence[Value]) -> bool:
    """Whether computed floats are rounded anywhere before these outputs."""
    if len(model.graphs) > 1 or any(node.kind == "ASSIGN_VARIABLE" for node in model.main):
        return any(map(_rounds, model.nodes()))
    needed = set(outputs)
    for node in reversed(list(model.main)):
        if not needed.isdisjoint(node.outputs):
            if _rounds(node):
                return True
            needed.update(node.operands)
    return False


def _rounds(node: Node) -> bool:
    if not any(value.dtype.is_float and not stored_constant(value) for value in node.operands):
        return False
    is_hybrid = any(value.quantization for value in node.operands)
    narrows = any(value.dtype is not DType.FLOAT32 for value in node.outputs)
    return is_hybrid or node.kind in _STEPS or (narrows and node.kind not in ("SHAPE", "RANK"))


def jittered_inputs(series: Sequence[Series], random: np.random.Generator) -> list[Series]:
    return [
        Series(
            signature,
            [{key: _jittered(array, random) for key, array in call.items()} for call in calls],
        )
        for signature, calls in series
    ]


@contextmanager
def jittered_weights(model: Model, random: np.random.Generator) -> Iterator[None]:
    """Inputs alone do not reach the floats of a model whose inputs are integers."""
    originals = {
        v: v.buffer for graph in model.graphs for v in graph.values() if v.dtype is DType.FLOAT32
    }
    try:
        for value in originals:
            if (array := value.array) is not None:
                value.buffer = Buffer(_jittered(array, random).tobytes())
        yield
    finally:
        for value, buffer in originals.items():
            value.buffer = buffer


def _jittered(array: Array, random: np.random.Generator) -> Array:
    if array.dtype != np.float32:
        return array
    # Round numbers such as 2 or 0.5 are exact in every correct form of the model.
    is_inexact = (array.view(np.uint32) & 0xFF) != 0
    return np.asarray(
        array * (1 + is_inexact * random.uniform(-_NOISE, _NOISE, array.shape)), np.float32
    )
