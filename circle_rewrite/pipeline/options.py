"""What to do to one model. Flags, configuration files and the library fill in the same record."""

import math
import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar

from circle_rewrite.edits.request import Edits
from circle_rewrite.errors import UsageError
from circle_rewrite.evaluation.names import split_key
from circle_rewrite.evaluation.scaling import PixelScaling
from circle_rewrite.formats.files import refuse_c_name
from circle_rewrite.passes import expanded, select_passes
from circle_rewrite.pipeline.budget import LEAST, Budget
from circle_rewrite.pipeline.footprint import require_instructions
from circle_rewrite.pipeline.user_rules import RuleSource, user_passes
from circle_rewrite.quantization.request import Quantizing
from circle_rewrite.rewrite import Pass
from circle_rewrite.rewrite.options import PassOptions
from circle_rewrite.schema import schema_of
from circle_rewrite.support.limits import check_verification
from circle_rewrite.support.sizes import parse_count, parse_frequency, parse_size
from circle_rewrite.support.spelling import known, nearest
from circle_rewrite.support.toml import blaming
from circle_rewrite.targets import Target, load_target
from circle_rewrite.targets.releases import on_release

FILE_OPTIONS = (
    "verify",
    "verify_data",
    "runner",
    "c_array",
    "max_arena",
    "forbidden_operators",
)
"""Those that only mean something for a model that is written."""
SAMPLE_OPTIONS = ("calibrate", "data", "verify_data")
STATE_FORMS = ("variables", "io")
C_EXTENSIONS = (".c", ".cc", ".cpp")
_SLOWDOWN, _ANY_SLOWDOWN = 15, 1e6


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Options(Edits, PassOptions, Quantizing):
    """The keyword arguments of `optimize` and `optimize_file`."""

    writes_c: ClassVar[bool] = False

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

    stream: int | None = None
    """The hop: a call takes so many new frames, and gives the results of the latest window."""
    time_axis: int | str | Sequence[str] | None = None
    """Of the inputs to stream: a number for all of them, or "INPUT=AXIS" for each."""
    state: str | None = None
    """With "io", all state becomes inputs and outputs. By default it is in "variables", inside."""

    verify: bool = False
    verify_data: str | Path | None = None
    """Samples to verify with, besides random inputs. Giving them turns verification on."""
    tolerance: float | None = None
    """The share of an output's range that verification accepts, in place of what passes state."""

    runner: str | None = None
    """A command that runs a model on the user's device. Verification then runs there too."""
    strict: bool = False
    """Fail if verification has no evidence, or if an accelerator leaves operators to the CPU."""
    max_ram: int | str | None = None
    """For TFLite Micro's whole arena, or Vela's SRAM: bytes, a size such as "256KB", or "min"."""
    max_flash: int | str | None = None
    """For the file: a size, or "min". The file gets as lean, and as packed, as that takes."""
    max_bytes: int | str | None = None
    """For the file too, but nothing is dropped or packed for it."""
    max_arena: int | str | None = None
    """For the tensors of the arena alone."""
    max_instructions: int | str | None = None
    """For one call, by the target's estimate: a number, or one such as "2.5M"."""
    max_slowdown: float | None = None
    """The percentage of the cost, and of the MACs, that less RAM or flash may add. By default 15,
    or whatever `max_instructions` leaves."""
    clock: int | str | None = None
    """The processor's, such as "80MHz", to turn instructions into time."""
    forbidden_operators: Sequence[str] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.rules, RuleSource):
            object.__setattr__(self, "rules", [self.rules])
        if not self.target and (self.max_ram, self.max_instructions, self.clock) != (None,) * 3:
            object.__setattr__(self, "target", "tflm")
        if self.target or self.changes_state:
            object.__setattr__(self, "fixed_shapes", True)
        object.__setattr__(self, "forbidden_operators", _words(self.forbidden_operators))

    def checked(self) -> "Options":
        """Raise UsageError for what is wrong whatever the model, and make paths absolute."""
        self._check_budget()
        self._check_streaming()
        if self.exact and self.quantize:
            raise UsageError(
                "exact keeps every bit, and quantize changes them: give one of the two"
            )
        self.check_quantizing(has_flash_budget=self.max_flash is not None)
        user_passes(self.rules)
        for names in (self.passes or (), self.enable, self.disable):
            expanded(pass_names(names))
        if self.verify_data and not split_key(self.verify_data)[0].exists():
            raise UsageError(f"{self.verify_data}: there is no such file or folder of samples")
        if self.c_array and not str(self.c_array).endswith(C_EXTENSIONS):
            raise UsageError(f"{self.c_array}: a C array's name has to end in .c, .cc or .cpp")
        check_verification(self.timeout, self.tolerance)
        builtin = schema_of("tflite").codes["BuiltinOperator"]
        for name in self.forbidden_operators:
            # Custom operators have any name, but hardly one in capitals that is nearly a builtin's.
            if name.isupper() and name.isidentifier() and nearest(name, builtin, 0.75):
                known("operator", name, builtin)
        samples: dict[str, Any] = {
            name: os.path.abspath(path) for name in SAMPLE_OPTIONS if (path := getattr(self, name))
        }
        if self.scaling and not (samples or self.camera):
            raise UsageError(
                "pixel_range, mean and std are for camera or for samples, and none are given"
            )
        return replace(
            self, rules=list(map(_absolute, self.rules)), target=_absolute(self.target), **samples
        )

    def _check_streaming(self) -> None:
        if self.stream is not None and (type(self.stream) is not int or self.stream < 1):
            raise UsageError(f"stream has to be a number of frames from 1 up, not {self.stream!r}")
        if self.state is not None:
            known("state", str(self.state), STATE_FORMS)
        if self.time_axes and not self.stream:
            raise UsageError("time_axis is for a model that is streamed: give the hop too")
        for word in self.time_axes:
            if not re.fullmatch(r"(.+=)?-?[0-9]{1,9}", word):
                raise UsageError(f"time_axis has to be a number or INPUT=AXIS, not {word!r}")

    @property
    def time_axes(self) -> list[str]:
        if isinstance(self.time_axis, list | tuple):
            return list(map(str, self.time_axis))
        return [] if self.time_axis is None else [str(self.time_axis)]

    @property
    def changes_state(self) -> bool:
        return bool(self.stream) or self.state == "io"

    def _check_budget(self) -> None:
        target, budget = self.loaded_target(), self.budget
        if budget.flash == LEAST and self.max_bytes is not None:
            raise UsageError("max_flash min sets no limit, and max_bytes does: give one of the two")
        if not 0 <= (self.max_slowdown or 0) < math.inf:
            raise UsageError(
                f"max_slowdown has to be a percentage from 0 up, not {self.max_slowdown}"
            )
        if target and budget.ram < math.inf and not target.cost.memory:
            if not target.compiler:
                raise UsageError(f"max_ram is for an arena, and {target.name} has none")
            if not find_spec("ethosu"):
                raise UsageError(f"max_ram for {target.name} needs Vela: install ethos-u-vela")
        if self.clock is not None:
            parse_frequency(self.clock)
        if target and (self.clock is not None or budget.instructions < math.inf):
            require_instructions(target)

    @property
    def may_round(self) -> bool:
        """Whether a budget for accuracy lets filters have fewer bits."""
        return self.trades_accuracy and not self.exact

    @property
    def budget(self) -> Budget:
        def limit(given: int | str | None, parse: Callable[[Any], int] = parse_size) -> float:
            return math.inf if given is None else parse(given)

        def size_or_least(given: int | str | None) -> float:
            return LEAST if str(given).strip().lower() == "min" else limit(given)

        slowdown = self.max_slowdown
        if slowdown is None:
            slowdown = _SLOWDOWN if self.max_instructions is None else _ANY_SLOWDOWN
        return Budget(
            ram=size_or_least(self.max_ram),
            flash=min(size_or_least(self.max_flash), limit(self.max_bytes)),
            instructions=limit(self.max_instructions, parse_count),
            arena=limit(self.max_arena),
            slowdown=slowdown / 100,
        )

    @property
    def scaling(self) -> PixelScaling:
        return replace(super().scaling, camera=self.camera)

    @property
    def verifies(self) -> bool:
        return bool(self.verify or self.verify_data or self.runner)

    def forbids(self, kind: str) -> bool:
        return any(fnmatchcase(kind.upper(), each.upper()) for each in self.forbidden_operators)

    def c_array_for(self, destination: Path) -> Path | None:
        if self.c_array in C_EXTENSIONS:
            return destination.with_suffix(str(self.c_array))
        return Path(self.c_array) if self.c_array else None

    def files_for(self, destination: Path) -> list[Path]:
        """All that is written: the model, and then any C array and its header."""
        refuse_c_name(destination)
        samples = (split_key(path)[0] for name in SAMPLE_OPTIONS if (path := getattr(self, name)))
        if os.path.realpath(destination) in map(os.path.realpath, samples):
            raise UsageError(f"{destination}: writing the model would overwrite the samples")
        c_array = self.c_array_for(destination)
        return [destination, *((c_array, c_array.with_suffix(".h")) if c_array else ())]

    def loaded_target(self) -> Target | None:
        target = load_target(self.target) if self.target else None
        with blaming(self.target):
            expanded(target.passes if target else ())
        return target if self.runtime is None else on_release(target, str(self.runtime))

    @property
    def own_passes(self) -> list[Pass]:
        return user_passes(self.rules)

    def named_passes(self) -> set[str]:
        """Those that the user asked for, and so accepts the consequences of."""
        own = (each.name for each in self.own_passes)
        return {*own, *expanded(pass_names([*_words(self.passes or ()), *_words(self.enable)]))}

    def selected_passes(self, format_name: str, is_planned: bool = False) -> list[Pass]:
        """With those that the target and the budget need."""
        target = self.loaded_target()
        needed = list(target.passes if target else ())
        if self.changes_state:
            needed.append("fix_dynamic_shapes")
        if self.state == "io":
            needed = [name for name in needed if name != "merge_variables"]
        if self.max_ram is not None and target and target.cost.memory:
            needed += ["tile_to_fit", "plan_memory"]
        elif self.passes is None and not self.target and is_planned:
            needed.append("plan_memory")  # Any edit outdates the plan that it came with.
        return self.portable_passes(format_name, needed)

    def portable_passes(
        self, format_name: str, needed: Iterable[str] = (), without: Iterable[str] = ()
    ) -> list[Pass]:
        """Whatever the target. Raises UsageError for a name that no pass has."""
        chosen = None if self.passes is None else pass_names(self.passes)
        enabled, disabled = pass_names(self.enable), pass_names(self.disable)
        built_in = select_passes(chosen, [*enabled, *needed], [*disabled, *without])
        return [*self.own_passes, *(p for p in built_in if p.only_format in (None, format_name))]


def pass_names(given: Sequence[str]) -> list[str]:
    """Names from a list, or from the command line's "a,b" and "none"."""
    return [name for name in _words(given) if name != "none"]


def _words(given: Sequence[str]) -> list[str]:
    words = ",".join([given] if isinstance(given, str) else given).split(",")
    return [word.strip() for word in words if word.strip()]


def _absolute(given: Any) -> Any:
    """Of a file's name. A module, a built-in target or a rule stays what it is."""
    if not isinstance(given, str | Path):
        return given
    return os.path.abspath(given) if Path(given).suffix and os.path.isfile(given) else str(given)
