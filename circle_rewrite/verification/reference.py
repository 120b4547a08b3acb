"""Finding inputs that the original model runs on, and what it answers."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from circle_rewrite.errors import UsageError
from circle_rewrite.ir import hint
from circle_rewrite.verification import inputs
from circle_rewrite.verification.comparison import varies
from circle_rewrite.verification.inputs import Entry
from circle_rewrite.verification.runners import InterpreterDied, Outcome, Tensors
from circle_rewrite.verification.subject import Subject
from circle_rewrite.verification.worker import Series

_MOST_NUMBERS = 1 << 28


@dataclass
class Reference:
    """The series that one entry ran, and its outputs for each call of them."""

    entry: Entry
    delegate: bool = False
    """Whether it took the default delegate, because the builtin kernels cannot run the model."""
    series: list[Series] = field(default_factory=list)
    outputs: list[list[Tensors]] = field(default_factory=list)
    problem: str = ""
    """The first reason that a series did not run."""
    crashed: bool = False
    has_second_size: bool = False

    def silent_outputs(self) -> list[object]:
        """Those that prove nothing, being NaN or the same for every input."""
        return [key for key in self.entry.outputs if not varies(key, self.outputs)]

    def attempt(self, original: Subject, series: Sequence[Series]) -> bool:
        """Keep those of the series that run, and say whether any did."""
        before = len(self.series)
        for each, outcome in zip(series, self._outcomes(original, series), strict=True):
            if isinstance(outcome, str):
                self.problem = self.problem or outcome
            else:
                self.series.append(each)
                self.outputs.append(outcome)
        return len(self.series) > before

    def _outcomes(self, original: Subject, series: Sequence[Series]) -> Iterable[Outcome]:
        try:
            return original.run(series, self.delegate)
        except InterpreterDied as death:
            if death.hung:
                raise
            self.crashed = True
            if len(series) == 1:
                return [str(death)]
            return [outcome for each in series for outcome in self._outcomes(original, [each])]


def find_reference(
    original: Subject, entry: Entry, seed: int, samples: Sequence[Series] = ()
) -> Reference:
    """Run the user's samples and random inputs."""
    if unfed := [value for value in entry.inputs.values() if not _can_draw(value.dtype.name)]:
        return Reference(entry, problem=f"its input {unfed[0].name!r} is of type {unfed[0].dtype}")
    if (
        count := sum(math.prod(map(hint, v.shape or ())) for v in entry.inputs.values())
    ) > _MOST_NUMBERS:
        return Reference(entry, problem=f"its inputs take {count:,} numbers, too many to try")
    attempts = [Reference(entry), Reference(entry, delegate=True)]
    for reference in attempts:
        rejection = (
            reference.problem if samples and not reference.attempt(original, samples) else ""
        )
        _explore(reference, original, seed)
        if reference.series and rejection:
            raise UsageError(f"the original rejects the given samples: {rejection[:300]}")
        if reference.series:
            return reference
    return attempts[0]


def _can_draw(type_name: str) -> bool:
    return type_name.startswith(
        ("FLOAT16", "FLOAT32", "FLOAT64", "INT", "UINT", "BOOL", "STRING", "COMPLEX")
    )


def _explore(reference: Reference, original: Subject, seed: int) -> None:
    entry = reference.entry
    styles = inputs.SIGNED_STYLES
    reference.attempt(original, [inputs.draw(entry, style, seed) for style in styles])
    if reference.problem or reference.silent_outputs():
        reference.attempt(
            original, [inputs.draw(entry, style, seed) for style in inputs.GENTLER_STYLES]
        )
    has_indices = any(
        value.dtype.is_integer and not value.quantization for value in entry.inputs.values()
    )
    style = inputs.GENTLER_STYLES[1] if has_indices and reference.problem else styles[0]
    # Stored sizes are often 1, at which a spatial model is empty or does not run.
    wanted = 1 if reference.series and not reference.silent_outputs() else 2
    for sizes in inputs.SECOND_SIZES if entry.is_dynamic else ():
        if wanted and reference.attempt(original, [inputs.draw(entry, style, seed, sizes)]):
            reference.has_second_size = True
            wanted -= not reference.silent_outputs()
