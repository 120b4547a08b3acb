"""Comparing tensors inside the main graph. A rewrite keeps a name only with its contents."""

from circle_rewrite.ir import Model, Value
from circle_rewrite.ops import stored_constant
from circle_rewrite.runtime import Series, completed
from circle_rewrite.verification.comparison import Difference, difference, varies
from circle_rewrite.verification.reference import Reference
from circle_rewrite.verification.subject import Subject

_LAST_TENSORS = 32


def differences(
    original: Subject, candidate: Subject, reference: Reference, last: int = 0
) -> dict[str, tuple[bool, Difference]]:
    """For each computed tensor of both, in order: whether it varies, and how far they differ.

    `last` narrows that to so many at the end of the graph.
    """
    theirs = set(_computed(candidate.model))
    names = [name for name in _computed(original.model) if name in theirs][-last:]
    series = reference.series
    if not last:  # Every tensor of every call is held at once, so a whole graph gets few calls.
        series = [Series(signature, calls[:2]) for signature, calls in series[:2]]
    expected = completed(original.run(series, reference.delegate, names))
    actual = completed(candidate.run(series, reference.delegate, names))
    if not (expected and actual):
        return {}
    calls = [call for run in (*expected, *actual) for call in run]
    keys = [("inner", name) for name in names if all(("inner", name) in c for c in calls)]
    return {key[1]: (varies(key, expected), difference(key, expected, actual)) for key in keys}


def telling_tensor(
    original: Subject, candidate: Subject, reference: Reference, tolerance: float | None
) -> str | None:
    """A tensor that varies and agrees, if from such tensors on the two models are identical."""
    if original.model.main.outputs == candidate.model.main.outputs:
        return None  # Across an edit, the candidate only wears the original's interface.
    found = differences(original, candidate, reference, _LAST_TENSORS)
    telling = {name for name, (varying, gap) in found.items() if varying and gap.within(tolerance)}
    ours, theirs = original.model.main, candidate.model.main
    our_names, their_names = _names(original.model), _names(candidate.model)
    pending = list(zip(ours.outputs, theirs.outputs, strict=True))
    seen, evidence = {*zip(ours.inputs, theirs.inputs, strict=True)}, None
    while pending:
        if (pair := pending.pop()) in seen:
            continue
        seen.add(pair)
        a, b = pair
        if (name := our_names[a]) in telling and name == their_names[b]:
            evidence = name
        elif not _is_made_alike(a, b):
            return None
        elif a.producer and b.producer:
            pending += zip(a.producer.operands, b.producer.operands, strict=True)
    return evidence


def _is_made_alike(a: Value, b: Value) -> bool:
    def recipe(value: Value) -> tuple[object, ...]:
        kind = value.dtype, value.quantization, value.buffer and bytes(value.buffer)
        if not (node := value.producer):
            return kind, value.shape, value.is_variable
        operands = [operand is None for operand in node.inputs]
        return kind, node.op, node.options, node.custom_options, node.outputs.index(value), operands

    return not a.is_input and recipe(a) == recipe(b)


def _names(model: Model) -> dict[Value, str]:
    return {value: value.name or f"#{index}" for index, value in enumerate(model.main.values())}


def _computed(model: Model) -> list[str]:
    names = _names(model)
    results = (value for node in model.main for value in node.outputs)
    return [
        names[value] for value in results if value.dtype.has_numpy and not stored_constant(value)
    ]
