"""What to do to a model. The command line and the library fill in the same record."""

from collections.abc import Sequence
from dataclasses import dataclass

from circle_rewrite.passes import select_passes
from circle_rewrite.rewrite import Pass, Phase, Rule
from circle_rewrite.verification.runners import DEFAULT_TIMEOUT

USER_RULES = "user_rules"


@dataclass(frozen=True, kw_only=True)
class Options:
    passes: Sequence[str] | None = None
    """The passes to run in place of the default ones. Empty runs none."""
    enable: Sequence[str] = ()
    disable: Sequence[str] = ()
    rules: Sequence[Rule] = ()
    """The user's own rules. They are tried before the built-in ones."""
    verify: bool = False
    tolerance: float | None = None
    """The share of an output's range that verification accepts, in place of what passes state."""
    timeout: float = DEFAULT_TIMEOUT

    def selected_passes(self) -> list[Pass]:
        """Raises UsageError for a name that no pass has."""
        own = Pass(USER_RULES, "The user's own rules.", Phase.RESOLVE, rules=list(self.rules))
        names = (_names(each) for each in (self.enable, self.disable))
        return [own, *select_passes(None if self.passes is None else _names(self.passes), *names)]


def _names(given: Sequence[str]) -> list[str]:
    """Names from a list, or from the command line's "a,b" and "none"."""
    words = given.split(",") if isinstance(given, str) else given
    return [name for word in words if (name := word.strip()) and name != "none"]
