"""A spectrogram or a cosine transform in real arithmetic, for a target without complex numbers."""

import math
from typing import NamedTuple

import numpy as np

from circle_rewrite.ir import Array, Node, Value
from circle_rewrite.ops import RESHAPES, Emitter, constant, evaluate
from circle_rewrite.ops.shapes import numbers
from circle_rewrite.passes.custom.attributes import attributes
from circle_rewrite.passes.custom.equivalents import EQUIVALENTS
from circle_rewrite.passes.lowering import lowering, makers, moved_alike
from circle_rewrite.passes.shared.values import numbers_of, reshaped
from circle_rewrite.rewrite import Builder, refuse, require, static_shape
from circle_rewrite.rewrite.operators import ComplexAbs, Imag, Real

_MOST_WEIGHTS = 1 << 22
_MOST_STEPS = 16


class _Bins(NamedTuple):
    """Each element of a complex tensor, as an element of the spectrum times a factor."""

    places: Array
    factors: Array


@lowering((ComplexAbs | Real | Imag).any("node"))
def spectrum_by_matrices(b: Builder, node: Node) -> Value:
    """abs(rfft2d(x)) → sqrt((x · cosines)² + (x · sines)²), and likewise for real and imag

    Slices and constant factors in between go into the matrices, so a DCT is one dense layer.
    """
    source, steps = _steps_from_transform(node.x)
    *_, height, width = static_shape(source.x)
    lengths, shape = numbers(source.sizes), static_shape(source.output)
    count, bins = math.prod(shape[:-2]), shape[-2] * shape[-1]
    require(count * bins * height * width, "it is empty")
    require(height * width * bins <= _MOST_WEIGHTS, "the matrices would be too large")
    waves = np.kron(*map(_waves, shape[-2:], (height, width), lengths))
    signal, samples = _before_padding(source.x, count)
    frames, waves = b.reshape(signal, (count, len(samples))), waves[:, samples]
    if own := _alike_in_each_frame(_followed(shape, steps), count, bins):
        waves, shape, moves = waves[own.places] * own.factors[:, None], static_shape(node.x), []
    else:
        moves = steps[::-1]
        require(all(each.op.moves_data for each in moves), "it treats its frames differently")

    def part(weights: Array) -> Value:
        return b.FullyConnected(frames, weights, np.zeros(len(weights)))

    if node.kind == "COMPLEX_ABS":
        real, imaginary = part(waves.real), part(waves.imag)
        result = b.Sqrt(b.Add(b.Mul(real, real), b.Mul(imaginary, imaginary)))
    else:
        result = part(waves.real if node.kind == "REAL" else waves.imag)
    _remove_flex_steps(b, [*steps, node])
    return moved_alike(b, reshaped(b, result, shape), moves)


def _waves(frequencies: int, samples: int, length: int) -> Array:
    """The transform cuts a longer signal off, and pads a shorter one with zeros."""
    times = np.arange(samples)
    return np.exp(-2j * np.pi * np.outer(np.arange(frequencies), times) / length) * (times < length)


def _steps_from_transform(value: Value) -> tuple[Node, list[Node]]:
    steps: list[Node] = []
    while True:
        if not (node := value.producer) or node.pinned or len(steps) > _MOST_STEPS:
            refuse("its operand is no RFFT2D")
        if node.kind == "RFFT2D":
            return node, steps[::-1]
        computed = [operand for operand in node.operands if constant(operand) is None]
        require(
            len(computed) == len(node.outputs) == 1, f"{node} does not take and give one tensor"
        )
        steps.append(node)
        (value,) = computed


def _followed(shape: tuple[int, ...], steps: list[Node]) -> _Bins:
    """The steps, made on the numbers of the spectrum's elements. Padding gets a factor of 0."""
    places, factors = np.arange(math.prod(shape)).reshape(shape), np.ones(shape, complex)
    for step in steps:
        if step.kind in ("MUL", "FlexMul"):
            require(not step.options.get("activation"), f"{step} has a fused activation")
            (factor,) = (array for array in map(constant, step.operands) if array is not None)
            places, factors = np.broadcast_arrays(places, factors * factor)
        else:
            taken = _moved(step, np.arange(1, places.size + 1).reshape(places.shape))
            places, factors = np.append(0, places)[taken], np.append(0, factors)[taken]
    return _Bins(places, factors)


def _moved(step: Node, positions: Array) -> Array:
    """Where the step puts each of these numbers. Zero is padding."""
    b, kind = Emitter(), step.kind.removeprefix("Flex")
    x = b.constant(positions)
    if step.op.is_custom and kind in EQUIVALENTS and not (builtin := EQUIVALENTS[kind]).build:
        b.emit(builtin.op, x, *step.operands[1:], **attributes(step, builtin.defaults))
        if builtin.check:
            builtin.check(b.nodes[-1])
    elif step.op.moves_data:
        b.like(step, *(x if value in step.data else value for value in step.inputs))
    move = b.nodes[-1] if b.nodes else None
    if not (move and move.op.moves_data and len(step.data if step.op.pure else move.data) == 1):
        refuse(f"{step} is neither a move nor a constant factor")
    if not (found := evaluate(move, [numbers_of(v) if v else None for v in move.inputs])):
        refuse(f"{step} cannot be followed")
    return found[0]


def _alike_in_each_frame(found: _Bins, count: int, bins: int) -> _Bins | None:
    """What one frame gets, if the frames stay in their order and all get the same."""
    if not found.places.size or found.places.size % count:
        return None
    places, factors = (each.reshape(count, -1) for each in found)
    places = np.where(factors == 0, 0, places - bins * np.arange(count)[:, None])
    is_own = 0 <= places.min() <= places.max() < bins
    is_alike = (places == places[0]).all() and (factors == factors[0]).all()
    return _Bins(places[0], factors[0]) if is_own and is_alike else None


def _before_padding(x: Value, count: int) -> tuple[Value, Array]:
    """The signal without zeros that a PAD adds to each frame, and its places within a frame."""
    length = math.prod(static_shape(x)) // count
    pad = next((node for node in makers(x) if node.kind not in RESHAPES), None)
    if pad and pad.kind == "PAD" and constant(pad.paddings) is not None:
        is_signal = _moved(pad, np.ones(static_shape(pad.x), int)).reshape(count, length)
        if is_signal.any() and (is_signal == is_signal[0]).all():
            return pad.x, np.flatnonzero(is_signal[0])
    return x, np.arange(length)


def _remove_flex_steps(b: Builder, chain: list[Node]) -> None:
    """They are opaque, so they would not go by themselves once nothing reads them."""
    if all(node.op.pure for node in chain):
        return
    for node in reversed(chain):
        if node is not b.root and (len(node.output.users) > 1 or node.output.is_output):
            return
        b.transaction.remove(node)
