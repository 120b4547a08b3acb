"""Turns the outputs of one model or two on the same samples into figures."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from circle_rewrite.errors import UsageError
from circle_rewrite.evaluation import intervals
from circle_rewrite.evaluation.classes import Head, Truth, class_labels, head_of, truth_of
from circle_rewrite.evaluation.figures import ChangedSample, ClassAccuracy, Evaluation
from circle_rewrite.evaluation.noise import compare
from circle_rewrite.evaluation.samples import Samples
from circle_rewrite.ir import Array, Model, hint

Metric = Callable[[Any, Any], float]
"""`metric(outputs, labels)`, for all samples at once. Higher is better."""
Outputs = Iterable[list[Array]]

_LEAST_SKILL, _CLEAR_SKILL = 0.05, 0.5
"""Shares of the way from chance to all right (Cohen's kappa)."""


def assess(
    model: Model, samples: Samples, runs: Sequence[Outputs], device: str, metric: Metric | None
) -> Evaluation:
    """`runs` has the outputs of `model`, and perhaps those of a second one."""
    labels = class_labels(samples.all_labels)
    head = head_of(samples.graph, labels)
    if head and labels is not None and _is_regression(samples, head, labels):
        labels = None
    positions = range(len(samples.graph.outputs)) if metric else [head.position] if head else []
    kept: list[list[list[Array]]] = [[] for _ in runs]
    streams = [_keeping(run, positions, own) for run, own in zip(runs, kept, strict=True)]
    found = Evaluation(len(samples), device)
    if len(runs) == 2:
        found.outputs = compare(samples.graph.outputs, *streams)
        broken = [output for output in found.outputs if output.not_finite]
        found.failures += [f"output {output.name!r} is {output}" for output in broken]
    elif count := sum(any(map(_is_not_finite, outputs)) for outputs in streams[0]):
        found.failures.append(f"the outputs are not finite on {count:,} samples")
    if metric:
        _by_metric(found, metric, kept, samples.labels)
    elif head and all(head.fits(outputs[0]) for own in kept for outputs in own):
        scores = [np.stack([outputs[0].ravel() for outputs in own]) for own in kept]
        truth = None if labels is None else truth_of(samples, labels, head, model)
        _by_class(found, head, scores, truth, samples)
    if samples.labels is not None and not found.scores:
        found.notes.append("the labels are no classes of an output, so accuracy needs a metric")
    return found


def _is_regression(samples: Samples, head: Head, labels: Array) -> bool:
    """Targets such as an age are whole numbers too, and a lone score has only two classes."""
    sizes = map(hint, samples.graph.outputs[head.position].shape or ())
    is_lone = head.classes == 2 and not head.gives_probabilities and 2 not in sizes
    return is_lone and labels.dtype.kind != "U" and len(np.unique(labels)) > 2


def _is_not_finite(array: Array) -> bool:
    return array.dtype.kind == "f" and not np.isfinite(array).all()


def _keeping(run: Outputs, positions: Sequence[int], kept: list[list[Array]]) -> Outputs:
    for outputs in run:
        kept.append([outputs[position] for position in positions])
        yield outputs


def _by_metric(
    found: Evaluation, metric: Metric, kept: list[list[list[Array]]], labels: Array | None
) -> None:
    def score(outputs: list[Array], rows: Array) -> float:
        chosen = [output[rows] for output in outputs]
        try:
            given = None if labels is None else labels[rows]
            return float(metric(chosen[0] if len(chosen) == 1 else chosen, given))
        except ValueError:  # A resample may lack a class that the metric needs.
            if np.array_equal(rows, np.arange(len(rows))):
                raise
            return np.nan

    scorers = [partial(score, list(_stacked(own))) for own in kept]
    found.metric = getattr(metric, "__name__", "metric")
    found.scores = [intervals.bootstrapped(scorer, found.samples) for scorer in scorers]
    if not np.isfinite(found.accuracy).all():
        raise UsageError(f"the metric is not finite: it gave {found.accuracy}")
    if len(scorers) == 2:
        first, second = scorers
        found.change = intervals.bootstrapped(
            lambda rows: second(rows) - first(rows), found.samples
        )


def _stacked(samples: list[list[Array]]) -> Iterator[Array]:
    """For each output, with the samples in the place of its batch of 1."""
    for arrays in zip(*samples, strict=True):
        yield np.concatenate(arrays) if arrays[0].shape[:1] == (1,) else np.stack(arrays)


def _by_class(
    found: Evaluation, head: Head, scores: list[Array], truth: Truth | None, samples: Samples
) -> None:
    answers = [head.answers(each) for each in scores]
    is_classifier = truth or head.gives_probabilities or head.classes is None
    if len(answers) == 2 and (is_classifier or scores[0].shape[1] > 1):
        found.agreement = float(np.mean(answers[0] == answers[1]))
        found.changed = list(_changed(samples, answers, truth))
        if is_classifier and head.classes and not found.failures:
            # Far less noisy than the labels: a swap of two near ties costs next to nothing.
            beliefs, rows = head.probabilities(scores[0]), np.arange(found.samples)
            found.expected_loss = intervals.mean(
                beliefs[rows, answers[0]] - beliefs[rows, answers[1]]
            )
    if truth is None:
        return
    hits = [each == truth.numbers for each in answers]
    found.scores = [intervals.share(int(each.sum()), found.samples) for each in hits]
    found.change = intervals.paired_difference(*hits) if len(hits) == 2 else None
    for number in np.unique(truth.numbers).tolist():
        members = truth.numbers == number
        count, name = int(members.sum()), truth.names.get(number, str(number))
        shares = [intervals.share(int(each[members].sum()), count) for each in hits]
        found.classes.append(ClassAccuracy(name, count, shares))
    found.chance = _chance(answers[0], truth.numbers, head)
    skill = (found.accuracy[0] - found.chance) / (1 - found.chance)
    if skill < _LEAST_SKILL or (skill < _CLEAR_SKILL and found.scores[0].low <= found.chance):
        found.is_at_chance = True
        found.failures.append(
            f"{samples.path}: the model is right on {found.accuracy[0]:.1%} of {found.samples:,} "
            f"samples, which is no better than chance ({found.chance:.1%}), so the samples are "
            "wrong for it: check their scaling (--pixel-range, or --mean and --std), the order of "
            "their channels or columns, and how the classes are numbered"
        )


def _chance(answers: Array, truth: Array, head: Head) -> float:
    """The accuracy of the same answers in a random order."""
    classes, counts = np.unique(truth, return_counts=True)
    if len(classes) == 1:
        return 1 / (head.classes or 2)
    return float((answers[:, None] == classes).mean(0) @ counts / len(truth))


def _changed(
    samples: Samples, answers: list[Array], truth: Truth | None
) -> Iterator[ChangedSample]:
    def class_name(number: Any) -> int | str:
        return truth.names.get(int(number), int(number)) if truth else int(number)

    names = samples.names
    for n in np.flatnonzero(answers[0] != answers[1]).tolist():
        label = class_name(truth.numbers[n]) if truth else None
        before, after = (class_name(each[n]) for each in answers)
        yield ChangedSample(samples.numbers[n], names[n], label, before, after)
