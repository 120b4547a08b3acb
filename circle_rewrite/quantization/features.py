"""Inputs whose features have unlike ranges are normalized in float, and quantized after that."""

from collections.abc import Iterator

import numpy as np

from circle_rewrite.analysis.channel_ranges import channel_count
from circle_rewrite.ir import Array, DType, Node, Padding, Value
from circle_rewrite.ops import Emitter, stored_constant
from circle_rewrite.passes.shared.values import real_numbers_of
from circle_rewrite.quantization.calibration import Feed
from circle_rewrite.quantization.precision import has_constant_weights
from circle_rewrite.quantization.statistics import Channels
from circle_rewrite.rewrite import Rewriter

_WORTHWHILE = 32
"""By this factor the power of the rounding noise has to fall: two and a half bits."""
_WORTH_A_SHIFT = 3
_REASON = "it normalizes features of unlike ranges, which one scale would not hold"


def normalize_features(rewriter: Rewriter, feed: Feed) -> dict[Node, str]:
    """Returns the nodes that have to stay float.

    Where the model's own normalization was folded into its first layers, it is taken out again.
    """
    chains = [list(_preprocessing(v)) for v in rewriter.graph.inputs if v.dtype is DType.FLOAT32]
    tensors = [value for chain in chains for value in chain if channel_count(value) > 1]
    seen = feed.observe({value: (value, Channels(channel_count(value))) for value in tensors})
    nodes: list[Node | None] = []
    for chain in chains:
        noise = {n: _unlikeness(seen[value]) for n, value in enumerate(chain) if value in seen}
        last = chain[-1]
        if last in seen and (added := _unfolded(rewriter, last, seen[last])):
            nodes += [*(value.producer for value in chain[1:]), *added]
        elif noise and max(noise.values()) > _WORTHWHILE * noise[max(noise)]:
            unlike = max(n for n in noise if noise[n] > 2 * noise[max(noise)])
            nodes += [value.producer for value in chain[1 : unlike + 2]]
    return dict.fromkeys(filter(None, nodes), _REASON)


def _preprocessing(value: Value) -> Iterator[Value]:
    """An input, and what moves and arithmetic with constants make of it."""
    yield value
    while len(users := value.users) == 1 and not value.is_output:
        node = users[0]
        is_plain = (node.op.elementwise or node.op.moves_data) and len(node.outputs) == 1
        is_alone = all(each is value or stored_constant(each) for each in node.operands)
        if not (is_plain and is_alone and node.output.dtype is DType.FLOAT32):
            return
        yield (value := node.output)


def _unlikeness(seen: Channels) -> float:
    """The rounding noise that one scale leaves in a channel, against a scale of its own."""
    spans = seen.spans()
    return float(np.mean((seen.span() / spans[spans > 0]) ** 2)) if spans.max() > 0 else 1


def _unfolded(rewriter: Rewriter, x: Value, seen: Channels) -> list[Node]:
    """layer(x, w) → layer((x - centre) / spread, w * spread), where that is much more precise"""
    layers, count, b = x.users, channel_count(x), Emitter()
    if not (layers and all(_reads_channels(layer, x) for layer in layers)):
        return []
    filters = [real_numbers_of(layer.filter).astype(float) for layer in layers]
    gains = np.sqrt(sum((each.reshape(-1, count) ** 2).sum(0) for each in filters)) + 1e-30
    # A padded zero stands for zero only as long as nothing is subtracted.
    is_padded = any(n.options.get("padding") == Padding.SAME and _taps(n) > 1 for n in layers)
    if not (found := _normalization(seen, gains, may_shift=not is_padded)):
        return []
    centres, factors = found
    with rewriter.transaction("normalized features", forced=True) as edit:
        normal = b.Mul(b.Add(x, -centres) if centres.any() else x, factors)
        edit.insert(b.nodes, next(node for node in rewriter.graph if node in layers))
        for layer, weights in zip(layers, filters, strict=True):
            biases = weights.reshape(len(weights), -1, count).sum(1) @ centres
            biases += real_numbers_of(layer.bias).ravel() if layer.bias else 0
            changes = {"filter": weights / np.resize(factors, weights.shape), "bias": biases}
            edit.set_operand(layer, layer.op.positions["x"], normal)
            for name, numbers in changes.items():
                edit.set_operand(layer, layer.op.positions[name], b.constant(numbers), name)
    return b.nodes


def _normalization(seen: Channels, gains: Array, may_shift: bool) -> tuple[Array, Array] | None:
    """A centre and a factor for each feature. `gains` says how much of each reaches the layers."""

    def noise(spreads: Array | float) -> float:
        return float(np.sum((spreads * gains) ** 2))

    if not 0 < seen.span() < np.inf:
        return None
    centres, spreads = np.zeros_like(gains), 2 * seen.peaks
    if may_shift and noise(spreads) > _WORTH_A_SHIFT * noise(seen.spans()):
        centres, spreads = (seen.lows + seen.highs) / 2, seen.spans()
    # A feature that matters little gets room for numbers that the samples lack.
    spreads = np.maximum(spreads, np.minimum(np.mean(spreads * gains) / gains / 2, seen.span()))
    if noise(seen.span()) < _WORTHWHILE * noise(spreads) or not spreads.all():
        return None
    return centres.astype(np.float32), (1 / spreads).astype(np.float32)


def _reads_channels(layer: Node, x: Value) -> bool:
    if layer.kind not in ("FULLY_CONNECTED", "CONV_2D") or not has_constant_weights(layer):
        return False
    depth, count = channel_count(layer.filter), channel_count(x)
    return depth == count or (layer.kind == "FULLY_CONNECTED" and depth % count == 0)


def _taps(layer: Node) -> int:
    return int(np.prod(real_numbers_of(layer.filter).shape[1:3]))
