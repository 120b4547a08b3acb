"""The parts of `Op.bounds`."""

import math

import numpy as np

from circle_rewrite.ir import Bounds, Node

UNBOUNDED, NOT_NEGATIVE = (-math.inf, math.inf), (0.0, math.inf)


def hull(node: Node, *operands: Bounds) -> Bounds:
    """Each result is one of the operands' numbers, or an average of some."""
    return min(low for low, _ in operands), max(high for _, high in operands)


def at_corners(node: Node, *operands: Bounds) -> Bounds:
    """For a function that is monotonic in each operand on either side of zero."""
    assert node.op.evaluate
    points = (np.array([low, min(max(low, 0), high), high], "f") for low, high in operands)
    grid = list(np.meshgrid(*map(np.nan_to_num, points)))
    if len(grid) == 2 and node.inputs[0] is node.inputs[1]:
        grid = [grid[0], grid[0]]
    results = node.op.evaluate(node, *grid)
    return float(results.min()), float(results.max())
