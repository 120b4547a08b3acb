"""Finding inputs that the original model runs on, and what it answers."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import cycle

from circle_rewrite.analysis.memory.sizes import elements
from circle_rewrite.errors import UsageError
from circle_rewrite.evaluation.entries import Entry
from circle_rewrite.ir import DType, Value, is_static
from circle_rewrite.ops import mac_count
from circle_rewrite.runtime import InterpreterDied, Outcome, Series, Tensors
from circle_rewrite.verification.comparison import varies
from circle_rewrite.verification.indices import rows_to_try
from circle_rewrite.verification.inputs import (
    CALLS_IN_A_ROW,
    DATA_STYLES,
    GENTLER_STYLES,
    SECOND_SIZES,
    SIGNED_STYLES,
    Style,
    draw,
    main_entry,
    resized,
    stored_size,
    with_rows,
)
from circle_rewrite.verification.subject import Subject

_MOST_NUMBERS = 1 << 28
_WORK_FOR_MORE_CALLS = 2e9
"""A small model gets more calls, until they take this many multiplications."""
_WORK_OF_A_CALL = 4e6
_LARGER_COUNTS = SIGNED_STYLES[0]._replace(integers=(8, 63))
"""For an integer input that sizes nothing, such as the number of stages to use."""
_SECONDS_FOR_A_LOOP = 5
_MOST_CALLS_OF_A_STYLE = 8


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
    extreme: set[int] = field(default_factory=set)
    """Which series have numbers that the model may not have been made for."""
    resized: set[int] = field(default_factory=set)
    """Which have other sizes than static inputs state. A rewritten model may refuse those."""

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
    original: Subject,
    entry: Entry,
    seed: int,
    samples: Sequence[Series] = (),
    *,
    twin: Entry | None = None,
    any_scale: bool = False,
    at_stored_sizes: bool = False,
) -> Reference:
    """Run those of the user's samples that are for this entry, and random inputs.

    `twin` is the entry of the model to compare with, whose tables tell which rows to try first.
    """
    if problem := why_not_fed(entry):
        return Reference(entry, problem=problem)
    samples = [series for series in samples if series.signature == entry.signature]
    attempts = [Reference(entry), Reference(entry, delegate=True)]
    for reference in attempts:
        is_rejected = samples and not reference.attempt(original, samples)
        _explore(reference, original, seed, at_stored_sizes)
        if twin and reference.series:
            _widen(reference, original, seed, twin, any_scale)
        if reference.series and is_rejected:
            raise UsageError(f"the original rejects the given samples: {reference.problem}")
        if reference.series:
            return reference
    return attempts[0]


def main_reference(original: Subject, samples: Sequence[Series] = ()) -> Reference:
    """For the main graph at its stored sizes, which is all that a device runs."""
    return find_reference(original, main_entry(original.model), 0, samples, at_stored_sizes=True)


def add_resized(reference: Reference, original: Subject, seed: int) -> None:
    """At sizes that it was not made for, state or a loop may overrun its buffers or never end."""
    if not any(node.has_effects or node.subgraphs for node in original.model.nodes()):
        first, before = len(reference.series), (reference.problem, reference.crashed)
        reference.attempt(original, list(resized(reference.entry, seed)))
        reference.resized = set(range(first, len(reference.series)))
        reference.extreme |= reference.resized
        reference.problem, reference.crashed = before


def why_not_fed(entry: Entry) -> str | None:
    for value in entry.inputs.values():
        if not (value.dtype.has_numpy or value.dtype is DType.STRING):
            return f"its input {value.name!r} is of type {value.dtype}"
    count = sum(map(elements, entry.inputs.values()))
    return f"its inputs take {count:,} numbers, too many to try" if count > _MOST_NUMBERS else None


def _explore(reference: Reference, original: Subject, seed: int, at_stored_sizes: bool) -> None:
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
    for sizes in SECOND_SIZES if entry.is_dynamic and not at_stored_sizes else ():
        if sizes_wanted and attempt([style], sizes):
            reference.has_second_size = True
            if not reference.silent_outputs():
                sizes_wanted -= 1


def _widen(
    reference: Reference, original: Subject, seed: int, twin: Entry, any_scale: bool
) -> None:
    """Add every row of each table, as far as time allows, and the scales of real data."""
    entry, nodes = reference.entry, list(original.model.nodes())
    work = sum(mac_count(n) + 10 * sum(map(elements, n.outputs)) for n in nodes) + _WORK_OF_A_CALL
    affordable = max(int(_WORK_FOR_MORE_CALLS / work), CALLS_IN_A_ROW)
    orders = {key: rows_to_try(v, twin.inputs.get(key)) for key, v in entry.inputs.items()}
    rows = {key: order for key, order in orders.items() if order is not None}
    problem = reference.problem
    if rows:
        needed = max(len(rows[key]) // max(stored_size(entry.inputs[key]), 1) for key in rows) + 1
        count = min(max(needed, CALLS_IN_A_ROW), affordable)
        for style in (SIGNED_STYLES[0], *GENTLER_STYLES[1:]):  # Other inputs may be positions.
            if reference.attempt(original, [with_rows(draw(entry, style, seed, (), count), rows)]):
                break
    # A large count could keep a loop running, or have a tensor of that size made.
    free = (v for key, v in entry.inputs.items() if key not in rows and stored_size(v))
    if any_scale and any(v.quantization or v.dtype.is_float or v.dtype.bits <= 16 for v in free):
        count = min(max(affordable // len(DATA_STYLES) // 4, 2), _MOST_CALLS_OF_A_STYLE)
        first, ordinary = len(reference.series), reference.series[-1].calls
        is_safe = not any(node.kind in ("WHILE", "RANGE") for node in nodes)
        series = [
            draw(entry, style, seed, (), count) for style in DATA_STYLES[:: 1 if is_safe else 3]
        ]
        counts = {key for key, value in entry.inputs.items() if _may_count(value)}
        shapes_are_static = (is_static(v.shape) for node in nodes for v in node.outputs)
        larger = []
        if is_safe and counts - set(rows) and all(shapes_are_static):
            larger.append(draw(entry, _LARGER_COUNTS, seed, (), count))
        for key in entry.inputs:
            for each in series + larger if key in rows else series * (key in counts):
                for call, known in zip(each.calls, cycle(ordinary), strict=False):
                    call[key] = known[key]
        if is_safe:
            reference.attempt(original, series + larger)
        else:  # Numbers that it was not made for may never end a loop.
            hasty = replace(
                original.runtime, timeout=min(original.runtime.timeout, _SECONDS_FOR_A_LOOP)
            )
            with suppress(InterpreterDied):
                reference.attempt(replace(original, runtime=hasty), series)
        reference.extreme = set(range(first, len(reference.series)))
    reference.problem = problem


def _may_count(value: Value) -> bool:
    return value.dtype.is_integer and value.dtype.bits > 16 and not value.quantization
