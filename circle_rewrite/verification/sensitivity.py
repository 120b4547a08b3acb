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
from circle_rewrite.ir.walks import upstream
from circle_rewrite.ops import stored_constant
from circle_rewrite.verification.comparison import Runs, difference, gaps
from circle_rewrite.verification.reference import Reference
from circle_rewrite.verification.runners import Tensors, completed
from circle_rewrite.verification.subject import Subject
from circle_rewrite.verification.worker import Series

_TRIALS = 8
_MARGIN = 2.0
"""A difference is accepted up to this many times the largest that the trials showed."""
_CHANCE_FLIPS = 2
_NOISE = 2.0**-20
_STEPS = {
    "CEIL", "FAKE_QUANT", "FLOOR", "FLOOR_DIV", "FLOOR_MOD", "ROUND", "SIGN",
    "TFLite_Detection_PostProcess",
}  # fmt: skip


def sensitivity_excuse(
    original: Subject, reference: Reference, key: Any, actual: Runs
) -> str | None:
    """A remark if the original's own sensitivity at this output accounts for the difference."""
    model, expected, output = original.model, reference.outputs, reference.entry.outputs[key]
    error = difference(key, expected, actual).error
    if error == np.inf or not _rounds_on_the_way(model, output):
        return None
    # One flipped step must not excuse an error in every element, so the sum counts too.
    found = gaps(key, expected, actual)
    total = found.sum() - _CHANCE_FLIPS * found.max()
    own_error = own_total = 0.0
    random = np.random.default_rng(0)
    for _ in range(_TRIALS):
        with _jittered_weights(model, random):
            variant = Subject(model, to_bytes(model), original.runner)
        series = _jittered_inputs(reference.series, random)
        runs = completed(variant.run(series, reference.delegate))
        if runs is None or (own := difference(key, expected, runs).error) == np.inf:
            continue
        own_error = max(own_error, own)
        own_total = max(own_total, gaps(key, expected, runs).sum())
        if error <= _MARGIN * own_error and total <= _MARGIN * own_total:
            return (
                "the model rounds floats on the way, and its measured sensitivity to "
                f"last-bit changes is {own_error:.2g} at output {output.name!r}"
            )
    return None


def _rounds_on_the_way(model: Model, output: Value) -> bool:
    """Whether computed floats are rounded anywhere before this output."""
    has_detours = len(model.graphs) > 1 or any(n.kind == "ASSIGN_VARIABLE" for n in model.main)
    return any(map(_rounds, model.nodes() if has_detours else upstream([output])))


def _rounds(node: Node) -> bool:
    if not any(value.dtype.is_float and not stored_constant(value) for value in node.operands):
        return False
    is_hybrid = any(value.quantization for value in node.operands)
    narrows = any(value.dtype is not DType.FLOAT32 for value in node.outputs)
    return is_hybrid or node.kind in _STEPS or (narrows and node.kind not in ("SHAPE", "RANK"))


def _jittered_inputs(series: Sequence[Series], random: np.random.Generator) -> list[Series]:
    def jittered(call: Tensors) -> Tensors:
        return {key: _jittered(array, random) for key, array in call.items()}

    return [Series(signature, list(map(jittered, calls))) for signature, calls in series]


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
