"""How far kernels round."""

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np

from circle_rewrite.ir import Array, DType, Node, Value
from circle_rewrite.rewrite import require

_MOST_VALUES_TO_SEARCH = 24
_MOST_USERS = 128


def close_users(value: Value, is_crossed: Callable[[Node], bool]) -> Iterator[Node]:
    """The nodes that read a value, or what a few crossed nodes make of it, nearest first."""
    reached = [value]
    for each in reached:
        require(each is value or len(each.uses) <= _MOST_USERS, "too many operators depend on it")
        for user, _ in each.uses:
            yield user
            if len(reached) < _MOST_VALUES_TO_SEARCH and is_crossed(user):
                results = islice(user.outputs, _MOST_VALUES_TO_SEARCH - len(reached))
                reached += [result for result in results if result not in reached]


def scales_exactly(factor: Array | None) -> bool:
    """Whether it holds only powers of two, if anything."""
    return factor is None or bool((np.abs(np.frexp(factor)[0]) == 0.5).all())


def addition_shift(dtype: DType) -> int:
    """A quantized ADD or SUB first rounds its operands to this many bits below the larger scale."""
    return 15 if dtype is DType.INT16 else 20


def addition_error(dtype: DType, ratio: float) -> float:
    """How many of the result's steps it may be off before it last rounds.

    The larger scale of its operands is `ratio` such steps.
    """
    return 6 * max(ratio, 1) / 2 ** addition_shift(dtype)


def product_error(multiplier: float) -> float:
    """The same for a kernel that rescales an integer. Below a half it rounds twice."""
    return multiplier if multiplier < 0.5 else 0
