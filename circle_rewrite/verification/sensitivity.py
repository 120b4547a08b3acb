"""How much a model's own results move when its floats change in their last bits.

Where floats are rounded to integers on the way, such a change can flip a whole step, and no
correct rewrite could stay within a fixed tolerance.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from circle_rewrite.analysis.amplifiers import is_learned
from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import Array, DType, Model, Node, Value
from circle_rewrite.ir.walks import upstream
from circle_rewrite.ops import constant, stored_constant
from circle_rewrite.passes.linear.affine import is_step
from circle_rewrite.runtime import Series, Tensors
from circle_rewrite.verification.comparison import Runs, difference, differences_by_series, gaps
from circle_rewrite.verification.reference import Reference
from circle_rewrite.verification.subject import Subject

_TRIALS = 8
_MARGIN = 2.0
"""A difference is accepted up to this many times the largest that the trials showed."""
_CHANCE_FLIPS = 2
_NOISE = 2.0**-20


def sensitivity_reason(
    original: Subject, reference: Reference, key: Any, actual: Runs, numbers: Sequence[int]
) -> str | None:
    """A remark if, in each of these series, the original's own sensitivity covers the difference.

    What real data holds exactly, such as a pixel or the 255 that divides it, is not moved. So an
    original that computes exactly on such numbers excuses nothing.
    """
    model, output = original.model, reference.entry.outputs[key]
    rounds = _rounds_on_the_way(model, output)
    found = differences_by_series(key, reference.outputs, actual)
    # Elsewhere the promise on the whole range holds however sensitive the model is.
    may_excuse = (rounds or n in reference.extreme or found[n].local_error for n in numbers)
    if not all(may_excuse) or any(found[n].error == np.inf for n in numbers):
        return None
    pending, largest, random = dict.fromkeys(numbers, (0.0, 0.0)), 0.0, np.random.default_rng(0)
    for _ in range(_TRIALS):
        variant = replace(original, content=to_bytes(_with_jittered_weights(model, random)))
        series = _jittered_inputs([reference.series[n] for n in pending], random)
        for number, run in zip(list(pending), variant.run(series, reference.delegate), strict=True):
            expected = [reference.outputs[number]]
            if isinstance(run, str) or (own := difference(key, expected, [run]).error) == np.inf:
                continue
            moved, gap = gaps(key, expected, [run]), gaps(key, expected, [actual[number]])
            peak, total = max(pending[number][0], moved.max()), max(pending[number][1], moved.sum())
            pending[number], largest = (peak, total), max(largest, own)
            # One flipped step must not excuse an error in every element, so the sum counts too.
            if (
                gap.max() <= _MARGIN * peak
                and gap.sum() - _CHANCE_FLIPS * gap.max() <= _MARGIN * total
            ):
                del pending[number]
        if not pending:
            cause = "rounds floats on the way" if rounds else "amplifies rounding on some inputs"
            return (
                f"the model {cause}, and its measured sensitivity to last-bit changes is "
                f"{largest:.2g} at output {output.name!r}"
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
    return is_hybrid or is_step(node) or node.kind == "TFLite_Detection_PostProcess"


def _jittered_inputs(series: Sequence[Series], random: np.random.Generator) -> list[Series]:
    def jittered(call: Tensors) -> Tensors:
        return {key: _jittered(array, random) for key, array in call.items()}

    return [Series(signature, list(map(jittered, calls))) for signature, calls in series]


def _with_jittered_weights(model: Model, random: np.random.Generator) -> Model:
    """Inputs alone do not reach the floats of a model whose inputs are whole numbers.

    Trained numbers move, and so does what is computed with them. Other constants are as exact as
    their author made them.
    """
    twin, inexact = model.clone(), set()
    for node in twin.nodes():
        if any(value in inexact or is_learned(value) for value in node.operands):
            inexact.update(node.outputs)
            for position, value in enumerate(node.inputs):
                array = constant(value) if value and value.dtype is DType.FLOAT32 else None
                if value and node.graph and array is not None:
                    moved = _jittered(array, random, everywhere=is_learned(value))
                    node.graph.set_input(node, position, Value.constant(moved))
    return twin


def _jittered(array: Array, random: np.random.Generator, everywhere: bool = False) -> Array:
    if array.dtype != np.float32:
        return array
    # Round numbers such as 2 or 0.5 are exact in every correct form of the model.
    is_inexact = everywhere or (array.view(np.uint32) & 0xFF) != 0
    noise = random.uniform(-_NOISE, _NOISE, array.shape)
    return np.asarray(array * (1 + is_inexact * noise), np.float32)
