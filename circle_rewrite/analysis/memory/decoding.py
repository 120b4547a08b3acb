"""TFLM_DECODE, which unpacks weights for the operator that follows it.

With a separate decompression buffer, each TFLM_DECODE writes over the results of the one before.
"""

from circle_rewrite.ir import Node

DECODE = "TFLM_DECODE"
HEADER_BYTES = 16
"""The second constant of each pair starts with a header, whose first byte is one of the next."""
TABLES, MASK = 0, 2


def is_decode(node: Node) -> bool:
    """Its operands are a pair of constants for each result."""
    return (
        node.kind == DECODE
        and len(node.operands) == 2 * len(node.outputs) > 0
        and all(value.is_constant for value in node.operands)
    )


def is_in_time(decode: Node) -> bool:
    """Whether only the next operator reads its results, or only the caller if it comes last."""
    return all(
        set(value.users) <= {decode.next} and not (value.is_output and decode.next)
        for value in decode.outputs
    )
