"""What to do to one model. Flags, configuration files and the library fill in the same record."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from circle_rewrite.edits.request import Edits
from circle_rewrite.errors import UsageError
from circle_rewrite.ir import Model
from circle_rewrite.limits import DEFAULT_TIMEOUT, check_verification
from circle_rewrite.passes import expanded, select_passes
from circle_rewrite.rewrite import Pass, Phase, Rule
from circle_rewrite.schema import schema_of
from circle_rewrite.spelling import nearest, unknown
from circle_rewrite.user_rules import load_rules

if TYPE_CHECKING:
    from circle_rewrite.targets import Target

USER_RULES = "user_rules"
C_EXTENSIONS = (".c", ".cc", ".cpp")


@dataclass(frozen=True, kw_only=True, eq=False)
class Options(Edits):
    """The keyword arguments of `optimize` and `optimize_file`."""

    passes: Sequence[str] | None = None
    """The passes to run in place of the default ones. Empty runs none."""
    enable: Sequence[str] = ()
    disable: Sequence[str] = ()
    rules: Sequence[Rule | str | Path] = ()
    """The user's own rules, or modules and .py files that define some. They are tried first."""
    target: str | Path | None = None
    """A built-in target's name, or a TOML file."""
    allow_partial: bool = False
    """Write the result even if the target cannot run all of it."""
    c_array: str | Path | None = None
    """A C or C++ file to write as well, or just its extension to put it beside the model."""

    verify: bool = False
    verify_data: str | Path | None = None
    """Samples to verify with, besides random inputs. Giving them turns verification on."""
    tolerance: float | None = None
    """The share of an output's range that verification accepts, in place of what passes state."""
    timeout: float = DEFAULT_TIMEOUT

    max_bytes: int | None = None
    max_arena: int | None = None
    forbidden_operators: Sequence[str] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.rules, Rule | str | Path):
            object.__setattr__(self, "rules", [self.rules])
        object.__setattr__(self, "forbidden_operators", _words(self.forbidden_operators))

    def checked(self) -> "Options":
        """Raise UsageError for what is wrong whatever the model, and make paths absolute."""
        self.loaded_target()
        self._own_rules()
        for names in (self.passes or (), self.enable, self.disable):
            expanded(pass_names(names))
        if self.verify_data and not Path(self.verify_data).exists():
            raise UsageError(f"{self.verify_data}: there is no such file or folder of samples")
        if self.c_array and not str(self.c_array).endswith(C_EXTENSIONS):
            raise UsageError(f"{self.c_array}: a C array's name has to end in .c, .cc or .cpp")
        check_verification(self.timeout, self.tolerance)
        builtin = schema_of("tflite").codes["BuiltinOperator"]
        for name in self.forbidden_operators:
            # Custom operators have any name, but hardly one in capitals that is nearly a builtin's.
            if (
                name.isupper()
                and name.isidentifier()
                and name not in builtin
                and nearest(name, builtin, 0.75)
            ):
                raise UsageError(unknown("operator", name, builtin))
        return replace(
            self,
            rules=[each if isinstance(each, Rule) else _absolute(each) for each in self.rules],
            target=self.target and _absolute(self.target),
            verify_data=self.verify_data and os.path.abspath(self.verify_data),
        )

    def c_array_for(self, destination: Path) -> Path | None:
        if self.c_array in C_EXTENSIONS:
            return destination.with_suffix(str(self.c_array))
        return Path(self.c_array) if self.c_array else None

    def loaded_target(self) -> "Target | None":
        if not self.target:
            return None
        from circle_rewrite.targets import load_target  # Most runs have no target.

        return load_target(self.target)

    def selected_passes(self, model: Model) -> list[Pass]:
        """Raises UsageError for a name that no pass has."""
        own = Pass(USER_RULES, "The user's own rules.", Phase.RESOLVE, rules=self._own_rules())
        chosen = None if self.passes is None else pass_names(self.passes)
        target = self.loaded_target()
        enabled = [*pass_names(self.enable), *(target.passes if target else ())]
        return [own, *select_passes(chosen, enabled, pass_names(self.disable), model)]

    def _own_rules(self) -> list[Rule]:
        return [rule for source in self.rules for rule in load_rules(source)]


def pass_names(given: Sequence[str]) -> list[str]:
    """Names from a list, or from the command line's "a,b" and "none"."""
    return [name for name in _words(given) if name != "none"]


def _words(given: Sequence[str]) -> list[str]:
    words = ",".join([given] if isinstance(given, str) else given).split(",")
    return [word.strip() for word in words if word.strip()]


def _absolute(name: str | Path) -> str:
    return os.path.abspath(name) if Path(name).suffix and os.path.isfile(name) else str(name)
