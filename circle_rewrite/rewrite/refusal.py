"""How a rule says no."""

from typing import Any, NoReturn

from circle_rewrite.ops import NotInferable, ShapeError


class Refusal(Exception):
    """The rule does not apply here. The message is the reason that `explain` prints."""


REFUSALS = (Refusal, ShapeError, NotInferable)
"""A replacement whose shapes do not work out is refused too."""


def refuse(reason: str) -> NoReturn:
    raise Refusal(reason)


def require(condition: Any, reason: str) -> None:
    """Refuse the rewrite, for this reason, unless the condition holds."""
    if not condition:
        raise Refusal(reason)
