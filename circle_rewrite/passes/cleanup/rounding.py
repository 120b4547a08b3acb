"""How far kernels round, and where a change in the last bit would not stay that small."""

import math
from itertools import islice

from circle_rewrite.ir import DType, Node, Value
from circle_rewrite.rewrite import refuse, require

_STEP_FUNCTIONS = frozenset({
    "CEIL", "EQUAL", "FAKE_QUANT", "FLOOR", "FLOOR_DIV", "FLOOR_MOD", "GREATER", "GREATER_EQUAL",
    "LESS", "LESS_EQUAL", "NOT_EQUAL", "QUANTIZE", "ROUND", "SIGN",
})  # fmt: skip
_REDUCTIONS = frozenset({"MAX_POOL_2D", "MEAN", "REDUCE_MAX", "REDUCE_MIN", "SUM"})
_MOST_VALUES_TO_SEARCH = 24
_MOST_USERS = 128


def require_no_step_follows(value: Value) -> None:
    """floor(x / 49) is 1 at x = 49 and floor(x * (1 / 49)) is 0, and such inputs are common."""
    reached = [value]
    for each in reached:
        require(each is value or len(each.uses) <= _MOST_USERS, "too many operators depend on it")
        for user, _ in each.uses:
            if _is_step(user):
                refuse(f"{user} would turn a change in the last bit into a whole step")
            if user.op.elementwise or user.op.moves_data or user.kind in _REDUCTIONS:
                results = islice(user.outputs, _MOST_VALUES_TO_SEARCH - len(reached))
                reached += [result for result in results if result not in reached]


def _is_step(node: Node) -> bool:
    return node.kind in _STEP_FUNCTIONS or (node.kind == "CAST" and not node.output.dtype.is_float)


def scale_of(value: Value) -> float:
    """The one scale of a quantized value. Refuses if it has none."""
    quantization = value.quantization
    if not (quantization and quantization.per_tensor and 0 < quantization.scale < math.inf):
        refuse(f"{value.name!r} does not have one scale")
    return quantization.scale


def addition_error(dtype: DType, ratio: float) -> float:
    """How many of the result's steps a quantized ADD or SUB may be off before it last rounds.

    Its operands are first rounded to a fixed fraction of the larger scale, which is `ratio` steps.
    """
    return 6 * max(ratio, 1) / 2 ** (15 if dtype is DType.INT16 else 20)


def product_error(multiplier: float) -> float:
    """The same for a kernel that rescales an integer. Below a half it rounds twice."""
    return multiplier if multiplier < 0.5 else 0
