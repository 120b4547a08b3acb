"""The options of `compile`: those of `optimize`, for a result that is C and has no interpreter."""

from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from circle_rewrite.errors import UsageError
from circle_rewrite.pipeline.options import C_EXTENSIONS, Options
from circle_rewrite.rewrite import Pass, Phase
from circle_rewrite.targets import Target
from circle_rewrite.targets.target import MICRO_RUNTIME


class CompileOptions(Options):
    writes_c: ClassVar[bool] = True
    keeps_quantized_bits: ClassVar[bool] = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "target", self.target or "tflm")
        # A configuration may serve `optimize` too, and C is never partial nor an array.
        object.__setattr__(self, "c_array", None)
        object.__setattr__(self, "allow_partial", False)
        super().__post_init__()

    def files_for(self, destination: Path) -> list[Path]:
        if destination.suffix not in C_EXTENSIONS:
            raise UsageError(f"{destination}: the name of the source has to end in .c, .cc or .cpp")
        return [destination, destination.with_suffix(".h")]

    def loaded_target(self) -> Target | None:
        """Without the faults of vendors' kernels, which the C does not call."""
        target = super().loaded_target()
        assert target
        if target.runtime != MICRO_RUNTIME or target.compiler:
            raise UsageError(
                f"compile is for a microcontroller's own core, and {target.name} is none"
            )
        return replace(target, libraries=())

    def selected_passes(self, format_name: str, is_planned: bool = False) -> list[Pass]:
        """Tuning, tiling and planning work around the interpreter."""
        return [each for each in super().selected_passes(format_name) if each.phase < Phase.TUNE]
