"""Forms that ESP-NN 1.2.3 silently gets wrong on the ESP32-S3. `docs/targets.md` lists them."""

from circle_rewrite.analysis.memory.sizes import aligned, sizes
from circle_rewrite.ir import DType, Node
from circle_rewrite.targets import esp32_s3 as esp
from circle_rewrite.targets.checks import node_check
from circle_rewrite.targets.costs.windows import Window


@node_check
def esp_nn(node: Node) -> str | None:
    if node.kind == "SOFTMAX" and esp.is_accelerated(node):
        fits = node.x.rank != 1 and 4 * sizes(node.x)[-1] <= aligned(esp.softmax_scratch(node))
        return None if fits else "ESP-NN sizes its buffer by the second axis, and overruns it"
    if not (window := _window(node)):
        return None
    if node.kind == "DEPTHWISE_CONV_2D":
        return _depthwise(window, node)
    return None if esp.gathers_windows(window) else _uneven_padding(window)


def earlier_esp_nn(node: Node) -> str | None:
    """Version 1.1 has no kernel of its own for convolutions with short rows."""
    window = _window(node) if node.kind == "CONV_2D" else None
    return _uneven_padding(window) if window else None


def _window(node: Node) -> Window | None:
    """None if a reference kernel runs the layer."""
    if node.kind == "SOFTMAX" or not esp.is_accelerated(node):
        return None
    window = Window.of(node)
    return None if window.is_dilated or node.filter.dtype is not DType.INT8 else window


def _uneven_padding(window: Window) -> str | None:
    axes = window.rows, window.columns
    if any(esp.both_sides(window)) and any(axis.overhang > axis.padding for axis in axes):
        return "ESP-NN pads the end of an axis only as much as its start"
    return None


def _depthwise(window: Window, node: Node) -> str | None:
    rows, columns, depth = window.rows, window.columns, window.depth
    if window.channels != depth or depth % 8:
        return None
    if not rows.taps == columns.taps == 3:
        widened = 2 * depth * (window.taps + rows.size * columns.size)
        has_offset = node.x.quantization and node.x.quantization.zero_point
        pads_rows = rows.padding or rows.overhang > 0
        if widened > esp.MOST_WIDENED_BYTES and has_offset and pads_rows:
            return "on so large an input, ESP-NN pads the rows with the wrong number"
        return None
    if depth % esp.VECTOR:
        return None
    if rows.padding != columns.padding:
        return "ESP-NN overruns its buffer if the start of only one axis is padded"
    end = esp.at_the_end(window)
    if not rows.padding and any(end) and end.pixels(window) * depth > esp.MOST_PADDED_BYTES:
        return "ESP-NN overruns its buffer when it pads the end of so large an input"
    return None
