"""How much a model's own results move when its floats change in their last bits.

Where floats are rounded to integers on the way, such a change can flip a whole step, and no
correct rewrite could stay within a fixed tolerance.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import Array, Buffer, DType, Model, Node, Value
from circle_rewrite.ops import stored_constant
from circle_rewrite.verification.comparison import Runs, difference, gaps
from circle_rewrite.verification.reference import Reference
from circle_rewrite.verification.subject import Subject
from circle_rewrite.verification.worker import Series

_TRIALS = 8
_MARGIN = 2.0
"""A difference is accepted up to this many times the largest that the trials showed."""
_CHANCE_FLIPS = 2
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


def explain(original: Subject, reference: Reference, key: Any, actual: Runs) -> float | None:
    """The original's sensitivity at this output, if it accounts for the difference."""
    model, expected = original.model, reference.outputs
    error = difference(key, expected, actual).error
    if error == np.inf or not _rounds_on_the_way(model, [reference.entry.outputs[key]]):
        return None
    # One flipped step must not excuse an error in every element, so the sum counts too.
    found = gaps(key, expected, actual)
    total = found.sum() - _CHANCE_FLIPS * found.max()
    own_error = own_total = 0.0
    random = np.random.default_rng(0)
    for _ in range(_TRIALS):
        with _jittered_weights(model, random):
            variant = Subject(model, to_bytes(model), original.runner)
        runs = variant.run(_jittered_inputs(reference.series, random), reference.delegate)
        outputs = [run for run in runs if not isinstance(run, str)]
        if len(outputs) < len(runs) or (own := difference(key, expected, outputs).error) == np.inf:
            continue
        own_error, own_total = (
            max(own_error, own),
            max(own_total, gaps(key, expected, outputs).sum()),
        )
        if error <= _MARGIN * own_error and total <= _MARGIN * own_total:
            return own_error
    return None


def _rounds_on_the_way(model: Model, outputs: Sequence[Value]) -> bool:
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


def _jittered_inputs(series: Sequence[Series], random: np.random.Generator) -> list[Series]:
    return [
        Series(
            signature,
            [{key: _jittered(array, random) for key, array in call.items()} for call in calls],
        )
        for signature, calls in series
    ]


@contextmanager
def _jittered_weights(model: Model, random: np.random.Generator) -> Iterator[None]:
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
