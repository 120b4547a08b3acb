"""Each description's shape rule, evaluation and list of types, held to LiteRT's kernels."""

import numpy as np
import pytest

from circle_rewrite.ir import DType, Quantization
from circle_rewrite.ops import DESCRIBED, evaluate
from circle_rewrite.schema import schema_of
from tests.ops.examples import EXAMPLES, NARROW, Draw, quantization_for
from tests.support import run

TFLITE_OPERATORS = schema_of("tflite").codes["BuiltinOperator"]
_USUAL_TYPES = {"BROADCAST_ARGS": {DType.INT32}, "RANGE": {DType.FLOAT32, DType.INT32}}
_FIXED_RANGES = {
    "LOGISTIC": (0, 1), "SOFTMAX": (0, 1), "TANH": (-1, 1), "L2_NORMALIZATION": (-1, 1),
    "LOG_SOFTMAX": (-255 / 16, 1 / 16),
}  # fmt: skip


def types_to_try(name):
    claimed = DESCRIBED[name].types or _USUAL_TYPES.get(name, {DType.FLOAT32})
    # The Python interpreter cannot feed packed numbers, and strings are never evaluated.
    return sorted(claimed - {DType.STRING, DType.INT4}, key=str)


def result_quantization(name, dtype):
    if name not in _FIXED_RANGES or dtype not in NARROW:
        return quantization_for(dtype)
    if dtype is DType.INT16:
        return Quantization.of(2**-15)
    low, high = _FIXED_RANGES[name]
    scale = (high - low) / 256
    return Quantization.of(scale, round(np.iinfo(dtype.numpy).min - low / scale))


def check_against_kernel(name, dtypes, seed=0, rounds=12):
    d = Draw([seed, *name.encode()])
    for d.dtype in dtypes:
        for _ in range(rounds if d.dtype is DType.FLOAT32 else rounds // 3):
            operands, options = EXAMPLES[name](d, name)
            d.g.emit(DESCRIBED[name], *operands, **options)
            for value in d.g.nodes[-1].outputs:
                value.quantization = result_quantization(name, value.dtype)
    results = [value for node in d.g.nodes for value in node.outputs]
    actual = dict(zip(results, run(d.g.model(*results), *d.arrays.values()), strict=True))
    evaluated = 0
    for node in d.g.nodes:
        arrays = [value and d.arrays.get(value, value.array) for value in node.inputs]
        case = f"{node.inputs} {node.options} {[a for a in arrays if np.size(a) < 9]}"
        assert [actual[v].shape for v in node.outputs] == [v.shape for v in node.outputs], case
        rounds_off = node.data[0].quantization and not (node.op.moves_data or node.op.picks)
        if rounds_off or (expected := evaluate(node, arrays)) is None:
            continue
        evaluated += 1
        for value, numbers in zip(node.outputs, expected, strict=True):
            tolerance = 2e-5 if value.dtype.is_float and not node.op.exact else 0
            np.testing.assert_allclose(numbers, actual[value], tolerance, tolerance, err_msg=case)
    return evaluated


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_description_agrees_with_the_kernel(name):
    evaluated = check_against_kernel(name, types_to_try(name))
    assert evaluated or not DESCRIBED[name].evaluate


def test_every_operator_that_is_evaluated_or_created_has_an_example():
    claims = {name for name, op in DESCRIBED.items() if op.evaluate or op.types}
    assert claims.intersection(TFLITE_OPERATORS) <= EXAMPLES.keys()
