"""Finding inputs that the original model runs on, and what it answers."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from circle_rewrite.errors import UsageError
from circle_rewrite.ir import DType, hint
from circle_rewrite.verification.comparison import varies
from circle_rewrite.verification.inputs import (
    GENTLER_STYLES,
    SECOND_SIZES,
    SIGNED_STYLES,
    Entry,
    Style,
    draw,
)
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
    """Run those of the user's samples that are for this entry, and random inputs."""
    if problem := _why_not_fed(entry):
        return Reference(entry, problem=problem)
    samples = [series for series in samples if series.signature == entry.signature]
    attempts = [Reference(entry), Reference(entry, delegate=True)]
    for reference in attempts:
        is_rejected = samples and not reference.attempt(original, samples)
        _explore(reference, original, seed)
        if reference.series and is_rejected:
            raise UsageError(f"the original rejects the given samples: {reference.problem}")
        if reference.series:
            return reference
    return attempts[0]


def _why_not_fed(entry: Entry) -> str | None:
    for value in entry.inputs.values():
        if not (value.dtype.has_numpy or value.dtype is DType.STRING):
            return f"its input {value.name!r} is of type {value.dtype}"
    count = sum(math.prod(map(hint, value.shape or ())) for value in entry.inputs.values())
    return f"its inputs take {count:,} numbers, too many to try" if count > _MOST_NUMBERS else None


def _explore(reference: Reference, original: Subject, seed: int) -> None:
    entry = reference.entry

    def attempt(styles: Iterable[Style], sizes: tuple[int, ...] = ()) -> bool:
        return reference.attempt(original, [draw(entry, style, seed, sizes) for style in styles])

    attempt(SIGNED_STYLES)
    if reference.problem or reference.silent_outputs():
        attempt(GENTLER_STYLES)
    has_indices = any(v.dtype.is_integer and not v.quantization for v in entry.inputs.values())
    style = GENTLER_STYLES[1] if has_indices and reference.problem else SIGNED_STYLES[0]
    # Stored sizes are often 1, at which a spatial model is empty or does not run.
    sizes_wanted = 1 if reference.series and not reference.silent_outputs() else 2
    for sizes in SECOND_SIZES if entry.is_dynamic else ():
        if sizes_wanted and attempt([style], sizes):
            reference.has_second_size = True
            if not reference.silent_outputs():
                sizes_wanted -= 1
