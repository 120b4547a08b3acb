"""What a PAD adds."""

from circle_rewrite.ir import Node, quantized_alike
from circle_rewrite.passes.shared.values import numbers_of
from circle_rewrite.rewrite import require


def pad_fill(pad: Node) -> float:
    """The stored number that a PAD or PADV2 adds."""
    require(quantized_alike(*pad.data, pad.output), f"{pad} changes the scale")
    require(not pad.x.has_several_scales, f"{pad} does not have one scale")
    if pad.kind == "PAD":
        return pad.x.zero_point
    fill = numbers_of(pad.value)
    require(fill.size == 1, f"{pad} does not pad with one number")
    return fill.item()


def require_zero_fill(pad: Node) -> None:
    require(pad_fill(pad) == pad.x.zero_point, f"{pad} does not add zeros")
