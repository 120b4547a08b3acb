"""What to do to one model. Flags, configuration files and the library fill in the same record."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from circle_rewrite.analysis.memory.arena import current_plan
from circle_rewrite.edits.request import Edits
from circle_rewrite.errors import UsageError
from circle_rewrite.ir import Model
from circle_rewrite.passes import expanded, select_passes
from circle_rewrite.pipeline.user_rules import RuleSource, user_passes
from circle_rewrite.quantization.request import Quantizing
from circle_rewrite.rewrite import Pass
from circle_rewrite.rewrite.options import PassOptions
from circle_rewrite.schema import schema_of
from circle_rewrite.support.limits import check_verification
from circle_rewrite.support.sizes import parse_size
from circle_rewrite.support.spelling import nearest, unknown
from circle_rewrite.support.toml import blaming
from circle_rewrite.targets import Target, load_target
from circle_rewrite.targets.releases import on_release

FILE_OPTIONS = (
    "verify",
    "verify_data",
    "runner",
    "c_array",
    "max_bytes",
    "max_arena",
    "forbidden_operators",
)
"""Those that only mean something for a model that is written."""
C_EXTENSIONS = (".c", ".cc", ".cpp")


@dataclass(frozen=True, kw_only=True, eq=False)
class Options(Edits, PassOptions, Quantizing):
    """The keyword arguments of `optimize` and `optimize_file`."""

    passes: Sequence[str] | None = None
    """The passes to run in place of the default ones. Empty runs none."""
    enable: Sequence[str] = ()
    disable: Sequence[str] = ()
    rules: Sequence[RuleSource] = ()
    """The user's own rules and passes, or modules and .py files that define some."""
    target: str | Path | None = None
    """A built-in target's name, or a TOML file."""
    runtime: str | None = None
    """The release of TFLite that the result has to load on, such as "2.7"."""
    allow_partial: bool = False
    """Write the result even if the target cannot run all of it."""
    c_array: str | Path | None = None
    """A C or C++ file to write as well, or just its extension to put it beside the model."""

    verify: bool = False
    verify_data: str | Path | None = None
    """Samples to verify with, besides random inputs. Giving them turns verification on."""
    tolerance: float | None = None
    """The share of an output's range that verification accepts, in place of what passes state."""

    runner: str | None = None
    """A command that runs a model on the user's device. Verification then runs there too."""
    strict: bool = False
    """Fail if verification has no evidence, or if an accelerator leaves operators to the CPU."""
    max_bytes: int | None = None
    max_arena: int | None = None
    max_ram: int | str | None = None
    """For TFLite Micro's whole arena: bytes, a size such as "256KB", or "min"."""
    max_slowdown: float = 15
    """The percentage of the target's cost, and of the MACs, that meeting `max_ram` may add."""
    forbidden_operators: Sequence[str] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.rules, RuleSource):
            object.__setattr__(self, "rules", [self.rules])
        if self.max_ram is not None and not self.target:
            object.__setattr__(self, "target", "tflm")
        if self.target:
            object.__setattr__(self, "fixed_shapes", True)
        object.__setattr__(self, "forbidden_operators", _words(self.forbidden_operators))

    def checked(self) -> "Options":
        """Raise UsageError for what is wrong whatever the model, and make paths absolute."""
        target = self.loaded_target()
        if self.ram_budget is not None and target and not target.cost.memory:
            raise UsageError(
                f"max_ram is for TFLite Micro's arena, and {target.name} has none or plans its own"
            )
        if not 0 <= self.max_slowdown < math.inf:
            raise UsageError(
                f"max_slowdown has to be a percentage from 0 up, not {self.max_slowdown}"
            )
        self.check_quantizing()
        user_passes(self.rules)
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
            rules=[
                _absolute(each) if isinstance(each, str | Path) else each for each in self.rules
            ],
            target=self.target and _absolute(self.target),
            calibrate=self.calibrate and os.path.abspath(self.calibrate),
            verify_data=self.verify_data and os.path.abspath(self.verify_data),
        )

    @property
    def ram_budget(self) -> int | None:
        """In bytes, and 0 for as few as can be."""
        if self.max_ram is None:
            return None
        return 0 if str(self.max_ram).lower() == "min" else parse_size(str(self.max_ram))

    @property
    def verifies(self) -> bool:
        return bool(self.verify or self.verify_data or self.runner)

    def c_array_for(self, destination: Path) -> Path | None:
        if self.c_array in C_EXTENSIONS:
            return destination.with_suffix(str(self.c_array))
        return Path(self.c_array) if self.c_array else None

    def files_for(self, destination: Path) -> list[Path]:
        """All that is written: the model, and then any C array and its header."""
        c_array = self.c_array_for(destination)
        return [destination, *((c_array, c_array.with_suffix(".h")) if c_array else ())]

    def loaded_target(self) -> Target | None:
        target = load_target(self.target) if self.target else None
        with blaming(self.target):
            expanded(target.passes if target else ())
        return target if self.runtime is None else on_release(target, str(self.runtime))

    def named_passes(self) -> set[str]:
        """Those that the user asked for, and so accepts the consequences of."""
        own = (each.name for each in user_passes(self.rules))
        return {*own, *expanded(pass_names([*_words(self.passes or ()), *_words(self.enable)]))}

    def selected_passes(self, model: Model) -> list[Pass]:
        """Raises UsageError for a name that no pass has."""
        chosen = None if self.passes is None else pass_names(self.passes)
        target = self.loaded_target()
        enabled = [*pass_names(self.enable), *(target.passes if target else ())]
        if self.max_ram is not None:
            enabled += ["tile_to_fit", "plan_memory"]
        elif chosen is None and not target and current_plan(model):
            enabled.append("plan_memory")  # Any edit outdates the plan that it came with.
        return [
            *user_passes(self.rules),
            *select_passes(chosen, enabled, pass_names(self.disable), model),
        ]


def pass_names(given: Sequence[str]) -> list[str]:
    """Names from a list, or from the command line's "a,b" and "none"."""
    return [name for name in _words(given) if name != "none"]


def _words(given: Sequence[str]) -> list[str]:
    words = ",".join([given] if isinstance(given, str) else given).split(",")
    return [word.strip() for word in words if word.strip()]


def _absolute(name: str | Path) -> str:
    return os.path.abspath(name) if Path(name).suffix and os.path.isfile(name) else str(name)
