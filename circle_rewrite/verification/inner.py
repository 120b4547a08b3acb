"""Comparing tensors inside the main graph. A rewrite keeps a name only with its contents."""

from circle_rewrite.ir import Model, Node
from circle_rewrite.ops import stored_constant
from circle_rewrite.verification.comparison import Difference, difference, varies
from circle_rewrite.verification.reference import Reference
from circle_rewrite.verification.subject import Subject
from circle_rewrite.verification.worker import Series

_LAST_TENSORS = 32


def differences(
    original: Subject, candidate: Subject, reference: Reference, last: int = 0
) -> dict[str, tuple[bool, Difference]]:
    """For each computed tensor of both, in order: whether it varies, and how far they differ."""
    theirs = _producers(candidate.model)
    names = [name for name in _producers(original.model) if name in theirs][-last:]
    # Every tensor of every call is held at once, so a whole graph gets few calls.
    series = (
        reference.series
        if last
        else [Series(s.signature, s.calls[:2]) for s in reference.series[:2]]
    )
    runs = [subject.run(series, reference.delegate, names) for subject in (original, candidate)]
    expected, actual = ([run for run in each if not isinstance(run, str)] for each in runs)
    if not len(expected) == len(actual) == len(series):
        return {}
    calls = [call for run in (*expected, *actual) for call in run]
    keys = [("inner", name) for name in names if calls and all(("inner", name) in c for c in calls)]
    return {key[1]: (varies(key, expected), difference(key, expected, actual)) for key in keys}


def last_telling_tensor(
    original: Subject, candidate: Subject, reference: Reference, tolerance: float | None
) -> str | None:
    """The last tensor that varies, if it agrees and the same operators follow it in both models."""
    found = differences(original, candidate, reference, _LAST_TENSORS)
    name = next((name for name in reversed(found) if found[name][0]), None)
    if name is None or not found[name][1].within(tolerance):
        return None
    return (
        name if _kinds_after(original.model, name) == _kinds_after(candidate.model, name) else None
    )


def _producers(model: Model) -> dict[str, Node]:
    index = {value: position for position, value in enumerate(model.main.values())}
    return {
        value.name or f"#{index[value]}": node
        for node in model.main
        for value in node.outputs
        if value.dtype.has_numpy and not stored_constant(value)
    }


def _kinds_after(model: Model, name: str) -> list[str]:
    nodes = list(model.main)
    return [node.kind for node in nodes[nodes.index(_producers(model)[name]) :]]
