"""Chooses a tensor's scale and zero point by the error that they cause."""

from collections.abc import Callable, Sequence

import numpy as np

from circle_rewrite.analysis.channel_ranges import channel_count
from circle_rewrite.ir import Array, DType, Node, Quantization, Value
from circle_rewrite.ops import evaluate, real_constant
from circle_rewrite.quantization.statistics import TAIL_REACH, Histogram, RowPeaks

Response = Callable[[Array], Array]

_SHARES = np.geomspace(1, 1 / 200, 80)
"""Of the observed range, on each side of zero."""
_TAIL = np.arange(TAIL_REACH) + 0.5
"""Places beyond the observed range, in units of the mean excess of a sample that gets there."""
_MOST_TAIL_WEIGHT = 16
FEW_ELEMENTS = 256
"""A smaller tensor clips in few samples and then badly, so a trial on some would not show it."""
_HEADROOM_OF_16_BITS = 1.5
"""Other samples reach further, and 16 bits have steps to spare."""
_FAINTEST_SHARE = 1 / 512
"""What all clipped logits of a row may take of a softmax: half of an 8-bit step."""
_NARROWEST, _TIE_BREAK = 1e-5, 1e-4
_LONGEST_RESPONSE = 8


def covering(low: float, high: float, dtype: DType) -> Quantization:
    """Zero is always a step. 16 bits have no zero point."""
    low, high = min(low, 0), max(high, 0)
    if high - low < _NARROWEST:
        low, high = (-_NARROWEST, _NARROWEST) if high > low else (-1, 1)
    if dtype is DType.INT16:
        return Quantization.of(max(-low, high) / 32767)
    # Pixels from -1 to 1 all lie halfway between steps, where their last bits would toss a coin.
    scale = (high - low) / 255 * (1 + _TIE_BREAK * (low == -high))
    return Quantization.of(scale, np.clip(round(-128 - low / scale), -128, 127))


def _ends(seen: Sequence[Histogram]) -> list[tuple[float, float]]:
    """For each side, the farthest number and the mean excess of one that lies beyond it."""
    lowest, highest = min(seen, key=lambda each: each.low), max(seen, key=lambda each: each.high)
    return [(lowest.low, -lowest.tails().down), (highest.high, highest.tails().up)]


def widest_range(seen: Sequence[Histogram], dtype: DType) -> Quantization:
    headroom = _HEADROOM_OF_16_BITS if dtype is DType.INT16 else 1
    low, high = (headroom * (end + tail * _TAIL[-1]) for end, tail in _ends(seen))
    return covering(low, high, dtype)


def best_range(
    seen: Sequence[Histogram], response: Response, dtype: DType, clipping_weight: float
) -> Quantization:
    """The range with the least squared error after `response`, from rounding and clipping.

    Clipping weighs more than rounding, as it hits the largest numbers, and always the same way.
    """
    if dtype is DType.INT16:
        return widest_range(seen, dtype)
    numbers, shares = (np.concatenate(each) for each in zip(*(h.bins() for h in seen), strict=True))
    counts = [max(int(each.counts.sum()), 1) for each in seen]
    size = 1 + max(each.size for each in seen)
    weight = max(clipping_weight, FEW_ELEMENTS / size)
    # About one new number in as many as were seen lies beyond them.
    unseen = min(4 * FEW_ELEMENTS / size, _MOST_TAIL_WEIGHT) * np.exp(-_TAIL) / min(counts)
    sides = []
    for sign, (end, tail) in zip((-1, 1), _ends(seen), strict=True):
        beyond = end + tail * _TAIL
        ends, places = np.r_[end * _SHARES, beyond], np.r_[numbers, beyond]
        squares = (response(ends)[:, None] - response(places)) ** 2
        sides.append(
            (
                ends,
                (squares * (sign * places > sign * ends[:, None])) @ np.r_[weight * shares, unseen],
            )
        )
    (lows, below), (highs, above) = sides
    nudge = np.maximum(np.abs(numbers), _NARROWEST) / 64
    slopes = (response(numbers + nudge) - response(numbers - nudge)) / (2 * nudge)
    # Zeros, as after a RELU, are stored exactly.
    gain = (np.abs(numbers) > 1e-30) * slopes**2 @ shares
    errors = below[:, None] + above + gain * ((highs - lows[:, None]) / 255) ** 2 / 12
    row, column = np.unravel_index(np.argmin(np.nan_to_num(errors, nan=np.inf)), errors.shape)
    return covering(lows[row], highs[column], dtype)


def own_noise(seen: Histogram, quantization: Quantization, dtype: DType, clamp: Response) -> float:
    """The squared error of storing what `clamp` leaves of a tensor, as a share of its variance."""
    middles, shares = seen.bins()
    numbers = clamp(middles)
    limits = np.iinfo(dtype.numpy)
    clipped = numbers.clip(*quantization.dequantize(np.array([limits.min, limits.max])))
    errors = (clipped - numbers) ** 2 + (np.abs(numbers) > 1e-30) * quantization.scale**2 / 12
    return float(errors @ shares) / (seen.variance() or np.inf)


def softmax_response(softmax: Node, logits: RowPeaks) -> Response:
    """Logits far below the peak of every row all give 0, and those far above any rival give 1."""
    depth = np.log(_FAINTEST_SHARE / max(channel_count(softmax.x), 1)) / softmax.beta
    return lambda numbers: numbers.clip(logits.lowest + depth, logits.runner_up - depth)


def response_of(value: Value) -> Response:
    """What the graph makes of each number, if all that reads it is one elementwise function.

    A LOGISTIC does not care how far out a number lies, so its operand needs no steps there.
    """
    nodes: list[Node] = []
    last, best, known = value, 0, {value}
    while len(nodes) < _LONGEST_RESPONSE and not any(each.is_output for each in known):
        waiting = [
            u for each in (value, *(n.output for n in nodes)) for u in each.users if u not in nodes
        ]
        if not (ready := [node for node in waiting if _is_function_of(node, known)]):
            break
        nodes.append(ready[0])
        known.add(ready[0].output)
        if set(waiting) == {ready[0]}:
            last, best = ready[0].output, len(nodes)

    def respond(numbers: Array) -> Array:
        results = {value: numbers}
        for node in nodes[:best]:
            operands = [results[v] if v in results else _scalar(v) for v in node.operands]
            results[node.output] = (evaluate(node, operands) or [numbers])[0]
        return np.asarray(results[last], float)

    return respond


def _scalar(value: Value) -> Array | None:
    numbers = real_constant(value)
    return numbers.reshape(()) if numbers is not None and numbers.size == 1 else None


def _is_function_of(node: Node, known: set[Value]) -> bool:
    """Rounding operators and poles have no slope to go by."""
    is_smooth = node.op.elementwise and DType.INT8 in (node.op.types or ()) and node.kind != "RSQRT"
    return (
        is_smooth
        and node.output.dtype is DType.FLOAT32
        and all(value in known or _scalar(value) is not None for value in node.operands)
    )
