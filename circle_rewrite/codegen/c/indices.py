"""A C expression for a number that depends on the step, such as the row that a layer reads."""

from collections.abc import Callable

import numpy as np

from circle_rewrite.codegen.c.syntax import sum_of
from circle_rewrite.ir import Array

STEP = "y"
AsTable = Callable[[Array], str]
"""Puts numbers into flash, and gives their name."""


def of_step(numbers: Array, matters: Array, as_table: AsTable) -> str:
    """A formula that gives the numbers at the steps where they matter, or else a look-up."""
    steps, wanted = np.flatnonzero(matters), numbers[matters]
    changes = np.flatnonzero(np.diff(wanted)) + 1
    if not len(changes):
        return str(wanted[0])
    forms = [(STEP, steps)]
    period = int(steps[changes[min(1, len(changes) - 1)]] - steps[changes[0]] or steps[changes[0]])
    lead = -int(steps[changes[0]]) % period
    shifted = f"({STEP} + {lead})" if lead else STEP
    forms.append((f"{shifted} / {period}", (steps + lead) // period))
    if len(returns := steps[1:][wanted[1:] == wanted[0]]):
        period = int(returns[0] - steps[0])
        forms.append((f"{STEP} % {period}", steps % period))
    for text, values in forms:
        if rise := int(values[changes[0]] - values[0]):
            slope = int(wanted[changes[0]] - wanted[0]) // rise
            offset = int(wanted[0] - slope * values[0])
            if (wanted == slope * values + offset).all():
                return sum_of((slope, text), (offset, ""))
    return f"{as_table(narrowest(numbers))}[{STEP}]"


def condition(holds: Array, as_table: AsTable) -> str | None:
    """A test of the step. None if it always holds."""
    steps = np.flatnonzero(holds)
    if steps[-1] - steps[0] >= len(steps):
        return of_step(holds.astype(int), np.ones_like(holds), as_table)
    bounds = []
    if steps[0]:
        bounds.append(f"{STEP} >= {steps[0]}")
    if steps[-1] < len(holds) - 1:
        bounds.append(f"{STEP} <= {steps[-1]}")
    return " && ".join(bounds) or None


def of_window(index: Array, rows: int, as_table: AsTable) -> str:
    """The row of tap `k`. For padding it is outside of the tensor's rows."""
    steps, taps = np.nonzero(index >= 0)
    if len(steps):
        terms = np.stack([steps, taps, np.ones_like(steps)], axis=1)
        fitted = np.linalg.lstsq(terms, index[steps, taps], rcond=None)[0]
        stride, dilation, first = np.rint(fitted).astype(int).tolist()
        found = (
            np.arange(len(index))[:, None] * stride + np.arange(index.shape[1]) * dilation + first
        )
        if (np.where((found >= 0) & (found < rows), found, -1) == index).all():
            return sum_of((stride, STEP), (dilation, "k"), (first, ""))
    return f"{as_table(narrowest(index))}[{sum_of((index.shape[1], STEP), (1, 'k'))}]"


def narrowest(numbers: Array) -> Array:
    largest = np.abs(numbers).max()
    return numbers.astype(np.int8 if largest < 2**7 else np.int16 if largest < 2**15 else np.int32)
