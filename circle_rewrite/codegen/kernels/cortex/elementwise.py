"""int8 operators of two operands, alone or in a chain with constants. Each is a pass over a row."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product
from typing import Any, ClassVar, NamedTuple

import numpy as np

from circle_rewrite.analysis.tables import EVERY_INT8
from circle_rewrite.codegen.c.syntax import sum_of
from circle_rewrite.codegen.kernels.cortex.assembly import Routine, assemble
from circle_rewrite.codegen.kernels.cortex.planning import (
    PlannedKernel,
    calling,
    clamped,
    final_entries,
)
from circle_rewrite.codegen.kernels.cortex.sums import INT32, Sums, as_words
from circle_rewrite.codegen.kernels.interface import Call
from circle_rewrite.codegen.kernels.plans import Plan
from circle_rewrite.codegen.layers import Elementwise, Limits
from circle_rewrite.codegen.lowering.context import known
from circle_rewrite.codegen.lowering.scales import limits, requantization, scale, zero
from circle_rewrite.ir import Array, Node, Value
from circle_rewrite.ops import constant
from circle_rewrite.ops.micro_evaluation import evaluate_on_micro, int8_quantization

_X, _Y = EVERY_INT8.astype(np.int64)[:, None], EVERY_INT8.astype(np.int64)[None]
_EXTREMES = ("MAXIMUM", "MINIMUM")
_KINDS = ("ADD", "SUB", "MUL", *_EXTREMES)
_NEIGHBOURS = sorted(product(range(-48, 49, 16), repeat=2), key=lambda pair: math.hypot(*pair))[:21]
Filling = tuple[dict[str, Any], list[int]]
"""Values for a template, and the words that its routine reads."""


class Walk(NamedTuple):
    """`rounds` times `length` elements. Results are written one after the other."""

    rounds: int
    length: int
    advances: tuple[bool, ...]
    """For each operand, whether it has its own element for each one of a round."""
    jumps: tuple[int, ...]
    """From where a round leaves an operand to where the next begins."""


class Plane(NamedTuple):
    """A result is ((x * left >> bits) + (y * right >> bits) + offset) >> shift."""

    left: int
    right: int
    offset: int
    shift: int


def plane_of(node: Node, bits: int) -> Plane | None:
    """One that gives the interpreter's ADD or SUB for all 65,536 pairs, if one is found."""
    if (results := evaluate_on_micro(node, [_X, _Y])) is None:
        return None
    low, high = result_limits(node)
    ratios = [scale(value) / scale(node.output) for value in node.operands]
    ratios[1] *= -1 if node.kind == "SUB" else 1
    reach = 256 * sum(map(abs, ratios)) + 130
    shift = min(31 - bits - math.frexp(max(map(abs, ratios)) * 1.001)[1], 31 - math.frexp(reach)[1])
    if shift < 17:
        return None
    floors = results.astype(np.int64) << shift
    is_above, is_below = results > low, results < high
    for changes in _NEIGHBOURS:
        left, right = (
            round(r * 2 ** (shift + bits)) + c for r, c in zip(ratios, changes, strict=True)
        )
        gaps = floors - (_X * left >> bits) - (_Y * right >> bits)
        least = gaps.max(where=is_above, initial=-INT32)
        greatest = gaps.min(where=is_below, initial=INT32) + 2**shift - 1
        farthest = abs(least) + (128 * (abs(left) + abs(right)) >> bits) + 2**shift
        if least <= greatest and farthest < INT32:
            return Plane(left, right, int(least), shift)
    return None


def result_limits(node: Node) -> Limits:
    return limits(node.output, node.options.get("activation", 0))


def products_of(node: Node) -> Sums:
    """Of a MUL, whose operands count from their zero points."""
    real = scale(node.x) * scale(node.y) / scale(node.output)
    scaling = requantization(real, zero(node.output))
    return Sums.between(-(255**2), 255**2, 0, scaling, result_limits(node))


class Alignment(NamedTuple):
    """How ADD and SUB bring their operands to one scale. That of the coarser is kept."""

    is_swapped: bool
    """The second operand is the coarser."""
    finer: Sums
    """Rescales the finer operand, once that is shifted left by 20 bits."""
    total: Sums
    """Rescales the coarser operand, shifted left by 19 bits, plus or minus that."""


def alignment_of(node: Node) -> Alignment | None:
    finest, coarsest = sorted(map(scale, node.operands))
    finer = requantization(finest / (2 * coarsest))
    total = requantization(2 * coarsest / 2**20 / scale(node.output), zero(node.output))
    if total.shifts >= 0:
        return None
    return Alignment(
        scale(node.y) > scale(node.x),
        Sums.between(-(2**28), 2**28, 0, finer, (-INT32, INT32)),
        Sums.between(-(2**28), 2**28, 0, total, result_limits(node)),
    )


class CortexElementwise(PlannedKernel[Elementwise]):
    computes = Elementwise

    template: ClassVar[str]
    plane_bits: ClassVar[int]

    @staticmethod
    @abstractmethod
    def look_up(entries: Array, count: int) -> Plan: ...

    @abstractmethod
    def plane_words(self, plane: Plane) -> list[int]: ...

    @abstractmethod
    def rounded(self, node: Node, sums: Sums, finer: Sums | None) -> Filling | None:
        """For a product, or for a sum of aligned operands."""

    def _binary(self, node: Node, walk: Walk) -> tuple[Routine, Sequence[int]] | None:
        """A routine of two operands, the result and any words. It saturates to int8."""
        given: dict[str, Any] = {"kind": node.kind, "walk": walk}
        given["unroll"] = 2 if walk.length >= 64 and self.unroll_bytes >= 512 else 1
        found: Filling | None = None
        if node.kind in _EXTREMES:
            found = {"method": "extreme"}, []
        elif node.kind == "MUL":
            given["method"], found = "product", self.rounded(node, products_of(node), None)
        elif plane := plane_of(node, self.plane_bits):
            found = {"method": "plane", "shift": plane.shift}, self.plane_words(plane)
        elif alignment := alignment_of(node):
            is_swapped, finer, total = alignment
            given.update(subtracts=node.kind == "SUB", is_swapped=is_swapped)
            given.update(method="aligned", fine_shift=int(finer.right[0]))
            found = self.rounded(node, total, finer)
        return found and (assemble(self.template, **given, **found[0]), found[1])

    def plans(self, layer: Elementwise) -> Iterator[Plan]:
        values = [value for node in layer.nodes for value in (*node.operands, node.output)]
        if not layer.shape or not all(map(int8_quantization, values)):
            return
        passes, latest, pending = [], None, EVERY_INT8
        for node in layer.nodes:
            varying = [v for v in node.operands if v is latest or v in layer.operands]
            scalars = [constant(v) for v in node.operands if v not in varying]
            if (latest and latest not in varying) or any(each is None for each in scalars):
                return
            if set(varying) == {latest}:
                operands = [
                    pending if v is latest else known(v, "operand").ravel() for v in node.operands
                ]
                if (entries := evaluate_on_micro(node, operands)) is None:
                    return
                pending = entries
            elif len(varying) == 2 and (plan := self._pass(layer, node, latest)):
                passes += [*self._in_place(layer, pending), plan]
                pending = clamped(result_limits(node))
            else:
                return
            latest = node.output
        if (table := final_entries(layer, (-128, 127))) is not None:
            pending = table[pending.astype(int) + 128]
        yield reduce(Plan.then, passes + self._in_place(layer, pending))

    def _in_place(self, layer: Elementwise, entries: Array) -> list[Plan]:
        if (entries == EVERY_INT8).all():
            return []
        return [self.look_up(entries, layer.output.row_size).on_results()]

    def _pass(self, layer: Elementwise, node: Node, latest: Value | None) -> Plan | None:
        """The latest value of a chain lies where the results will."""
        shape = (1, *layer.shape)[len(layer.shape) > 1 :]
        dense = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        places = [
            None if value is latest else layer.operands.index(value) for value in node.operands
        ]
        strides = [dense if i is None else (0, *layer.strides[i])[-len(shape) :] for i in places]
        *outer, rounds, count = shape
        advances = tuple(bool(each[-1]) for each in strides)
        walk = Walk(rounds, count, advances, tuple(each[-2] - each[-1] * count for each in strides))
        if node.kind not in _KINDS or not (found := self._binary(node, walk)):
            return None
        routine, words = found
        indices = {axis: f"i{axis}" for axis, size in enumerate(outer) if size > 1}

        def arguments(call: Call) -> list[object]:
            starts = [call.outputs[0] if i is None else call.inputs[i] for i in (*places, None)]
            pointers = [
                sum_of((1, start), *((steps[axis], index) for axis, index in indices.items()))
                for start, steps in zip(starts, [*strides, dense], strict=True)
            ]
            stored = [call.array("factors", as_words(np.array([words], np.int64)))] if words else []
            return [*pointers, *stored]

        plan = calling(routine, arguments)
        for axis, index in reversed(indices.items()):
            plan = plan.looped(index, outer[axis])
        return plan
