"""How a rule says no."""

from typing import Any, NoReturn


class Refusal(Exception):
    """The rule does not apply here. The message is the reason that `explain` prints."""


def refuse(reason: str) -> NoReturn:
    raise Refusal(reason)


def require(condition: Any, reason: str) -> None:
    """Refuse the rewrite, for this reason, unless the condition holds."""
    if not condition:
        raise Refusal(reason)
