"""Finds chains of CONCATENATIONs that each add a few constants to a large constant.

Folding them link by link would copy the tensor at each link, which takes quadratic time.
"""

from circle_rewrite.ir import Node, Value, is_static, quantized_alike
from circle_rewrite.ops import stored_constant
from circle_rewrite.passes.shared.values import byte_count, sole_user
from circle_rewrite.rewrite import ANY, Weights
from circle_rewrite.rewrite.operators import Concatenation

_LARGE_BYTES = 1 << 16
_MOST_OPERANDS = 16

_link, _added = Concatenation(..., axis=ANY), Weights("added")
_appended = Concatenation(_link, _added, ..., axis=ANY).node("join")
_prepended = Concatenation(_added, _link, ..., axis=ANY).node("join")
CONCAT_CHAIN = _appended | _prepended


def next_in_chain(link: Node) -> Node | None:
    """The concatenation that only adds constants to the large result of this one, if any."""
    if not (Concatenation.matches(link) and is_static(link.output.shape)):
        return None
    result, user = link.output, sole_user(link.output)
    if not (user and Concatenation.matches(user) and byte_count(result) >= _LARGE_BYTES):
        return None
    if not (1 < len(user.values) <= _MOST_OPERANDS and result in user.values[:2]):
        return None
    is_alike = link.axis == user.axis and not (link.activation or user.activation)
    is_plain = quantized_alike(*link.values, *user.values, user.output)
    adds_constants = all(v is result or stored_constant(v) for v in user.values)
    return user if is_alike and is_plain and adds_constants else None


def joined_parts(last: Node) -> list[Value]:
    """What the chain that ends here joins, in order."""
    parts, pending = [], last.values[::-1]
    while pending:
        value = pending.pop()
        if value.producer and next_in_chain(value.producer):
            pending += value.producer.values[::-1]
        else:
            parts.append(value)
    return parts
