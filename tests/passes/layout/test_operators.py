"""Every operator that says how it follows a permutation, against the real interpreter."""

from itertools import permutations

import numpy as np
import pytest

from circle_rewrite.ir import DType
from circle_rewrite.ops import DESCRIBED
from circle_rewrite.ops.axes import permuted
from circle_rewrite.ops.slicing import strided_slice_arguments
from circle_rewrite.passes.shared.values import at_rank
from tests.support import GraphBuilder, run, signed

SHAPE = (2, 3, 4, 5)
PADDINGS = [[0, 1], [1, 0], [2, 1], [0, 3]]
SUBSCRIPT = [slice(None, None, 1), 1, slice(3, 0, -2), slice(-4, None, 2)]
REDUCTIONS = ["MEAN", "SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ANY", "REDUCE_ALL"]

# An operator, the shapes of its tensors, and its other operands and options.
EXAMPLES = [
    ("SUB", [SHAPE, (3, 1, 5)], {}),
    ("PRELU", [SHAPE, (3, 1, 1)], {}),
    ("CONCATENATION", [SHAPE, (2, 3, 1, 5)], {"axis": -2}),
    ("PACK", [SHAPE, SHAPE], {"axis": 1}),
    ("PACK", [SHAPE, SHAPE], {"axis": -1}),
    ("UNPACK", [SHAPE], {"axis": -3}),
    ("PAD", [SHAPE], {"paddings": PADDINGS}),
    ("PADV2", [SHAPE], {"paddings": PADDINGS, "value": 2.5}),
    ("MIRROR_PAD", [SHAPE], {"paddings": PADDINGS}),
    ("TILE", [SHAPE], {"multiples": [1, 2, 3, 1]}),
    ("SLICE", [SHAPE], {"begin": [1, 0, 2, 1], "size": [1, 2, -1, 3]}),
    ("STRIDED_SLICE", [SHAPE], strided_slice_arguments(SUBSCRIPT)),
    ("SPLIT", [SHAPE], {"axis": -2, "num_splits": 2}),
    ("SPLIT_V", [SHAPE], {"sizes": [2, -1], "axis": 3}),
    ("GATHER", [SHAPE], {"indices": 2, "axis": 1}),
    ("GATHER", [SHAPE], {"indices": [[3, 0, 1], [1, 2, 2]], "axis": -2}),
    ("REVERSE_V2", [SHAPE], {"axes": [1, 2]}),
    *((name, [SHAPE], {"axes": [1, -1]}) for name in REDUCTIONS),
    ("MEAN", [SHAPE], {"axes": [2], "keep_dims": True}),
    ("ARG_MAX", [SHAPE], {"axis": -2}),
    ("ARG_MIN", [SHAPE], {"axis": 1}),
    ("CUMSUM", [SHAPE], {"axis": -3, "exclusive": True, "reverse": True}),
    ("SOFTMAX", [SHAPE], {}),
    ("LOG_SOFTMAX", [SHAPE], {}),
    ("L2_NORMALIZATION", [SHAPE], {}),
    ("LOCAL_RESPONSE_NORMALIZATION", [SHAPE], {"radius": 1, "bias": 1.0, "alpha": 0.5}),
    ("BATCH_MATMUL", [SHAPE, (1, 3, 4, 5)], {"adj_y": True}),
]


def test_every_description_has_an_example():
    following = {name for name, op in DESCRIBED.items() if op.rearrange and not op.elementwise}
    assert following <= {name for name, _, _ in EXAMPLES}


@pytest.mark.parametrize(("name", "shapes", "arguments"), EXAMPLES, ids=[e[0] for e in EXAMPLES])
def test_transposed_operands_give_the_results_that_the_description_says(name, shapes, arguments):
    g, op = GraphBuilder(), DESCRIBED[name]
    arrays = [signed(*shape, seed=n) for n, shape in enumerate(shapes)]
    if name in ("REDUCE_ANY", "REDUCE_ALL"):
        arrays = [arrays[0] > (1.7 if name == "REDUCE_ANY" else -1.7)]
    inputs = [g.input(array.shape, DType.of(array)) for array in arrays]

    def emit(tensors, changes):
        leading = tensors if len(tensors) > 1 else []
        g.emit(op, *leading, **({} if leading else {"x": tensors[0]}), **arguments | changes)
        return g.nodes[-1]

    node = emit(inputs, {})
    perms, outputs = [], list(node.outputs)
    for perm in permutations(range(4)):
        if found := permuted(node, perm):
            tensors = [g.Transpose(g.Reshape(x, at_rank(x.shape, 4)), perm) for x in inputs]
            outputs += emit(tensors, found[0]).outputs
            perms += [found[1]] * len(node.outputs)
    results, count = run(g.model(*outputs), *arrays), len(node.outputs)
    assert len(perms) > count
    for number, (perm, actual) in enumerate(zip(perms, results[count:], strict=True)):
        np.testing.assert_allclose(actual, results[number % count].transpose(perm), 1e-5, 1e-6)
