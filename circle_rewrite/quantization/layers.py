"""Builds an integer layer in a form that firmware computes rightly."""

from collections.abc import Callable
from typing import Any

from circle_rewrite.ir import Activation, Node, Padding, Value, marked
from circle_rewrite.ops import Emitter
from circle_rewrite.ops.functions import FUSED_CLAMPS
from circle_rewrite.quantization.scales import Format
from circle_rewrite.quantization.weights import Weights

_TOLERATED_NOISE = 0.5
"""What one scale for a dense filter may add, as a share of the noise that the layer has anyway."""


def integer_layer(
    b: Emitter,
    layer: Node,
    x: Value,
    weights: Weights,
    result: Format,
    misread: Callable[[Node], str | None],
) -> Value:
    """`misread` says why firmware would get a node wrong."""
    kernel, bias = weights.by_channel.operands(x)
    changes: dict[str, Any] = {"x": x, "filter": kernel, "bias": bias, **result._asdict()}
    if "asymmetric_quantize_inputs" in layer.options:
        changes["asymmetric_quantize_inputs"] = False
    trial = Emitter()
    trial.like(layer, **changes)
    if misread(trial.nodes[-1]):
        if layer.kind == "FULLY_CONNECTED" and (shape := layer.output.shape) is not None:
            if marked(shape).count(-1) <= 1:
                return _dense(b, layer, x, weights, result)
        elif (clamp := FUSED_CLAMPS.get(layer.activation)) and x.dtype in (clamp.types or ()):
            unclamped = b.like(layer, **changes, activation=Activation.NONE)
            return b.emit(clamp, unclamped, **result._asdict())
    return b.like(layer, **changes)


def _dense(b: Emitter, layer: Node, x: Value, weights: Weights, result: Format) -> Value:
    """With one scale where that costs little, and else as a 1x1 convolution, which is slower."""
    assert result.quantization and layer.output.shape is not None
    (units, depth), shape = weights.by_channel.steps.shape, layer.output.shape
    options: dict[str, Any] = {"activation": layer.activation, **result._asdict()}
    noise = weights.by_channel.noise
    if weights.by_tensor.noise - noise <= _TOLERATED_NOISE * (
        noise + result.quantization.scale**2 / 12
    ):
        rows = b.FullyConnected(x, *weights.by_tensor.operands(x), **options)
        return rows if len(shape) == 2 else b.reshape(rows, shape)
    kernel, bias = weights.by_channel.operands(x)
    kernel.shape = (units, 1, 1, depth)
    pixels = b.Conv2D(
        b.Reshape(x, [1, 1, -1, depth]), kernel, bias, padding=Padding.VALID, **options
    )
    return b.Reshape(pixels, [-1, units]) if len(shape) == 2 else b.reshape(pixels, shape)
