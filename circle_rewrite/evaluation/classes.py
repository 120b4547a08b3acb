"""Reads an output as a choice of class, and labels as that output's class numbers."""

import math
from typing import NamedTuple

import numpy as np

from circle_rewrite.errors import UsageError
from circle_rewrite.evaluation.fitting import has_scale
from circle_rewrite.evaluation.samples import Samples
from circle_rewrite.ir import Array, DType, Graph, Model, Node, Value, hint


class Head(NamedTuple):
    """The output that classifies."""

    position: int
    classes: int | None
    """None for an output that is the class number itself."""
    gives_probabilities: bool

    def fits(self, output: Array) -> bool:
        """The file may not state the size that an output turns out to have."""
        return output.size == (self.classes or 1) or (output.size == 1 and self.classes == 2)

    def answers(self, outputs: Array) -> Array:
        """`outputs` has a row for each sample. A lone score is that of class 1."""
        if self.classes is None:
            return outputs[:, 0].astype(int)
        if outputs.shape[1] > 1:
            return outputs.argmax(1)
        return (outputs[:, 0] > (0.5 if self.gives_probabilities else 0)).astype(int)

    def probabilities(self, outputs: Array) -> Array:
        """Scores that are none are taken as logits."""
        scores = outputs.astype(float)
        if scores.shape[1] == 1:
            scores = np.hstack([1 - scores if self.gives_probabilities else 0 * scores, scores])
        if self.gives_probabilities:
            return scores
        powers = np.exp(scores - scores.max(1, keepdims=True))
        return powers / powers.sum(1, keepdims=True)


def maker_of(value: Value) -> Node | None:
    """The operator that computed these numbers, before any were moved or converted."""
    while (node := value.producer) and len(node.data) == 1:
        if not (node.op.moves_data or node.kind in ("QUANTIZE", "DEQUANTIZE")):
            break
        (value,) = node.data
    return node


def is_probability(value: Value) -> bool:
    maker = maker_of(value)
    return bool(maker and maker.kind in ("LOGISTIC", "SOFTMAX"))


def head_of(graph: Graph, labels: Array | None) -> Head | None:
    """Of several rows of scores, the shortest that has room for the labels."""
    heads = []
    for position, value in enumerate(graph.outputs):
        sizes = [size for size in map(hint, value.shape or ()) if size != 1]
        is_real = value.dtype.is_float or has_scale(value)
        if is_real and len(sizes) <= 1:
            heads.append(Head(position, max((*sizes, 2)), is_probability(value)))
        elif not is_real and not sizes and (value.dtype.is_integer or value.dtype is DType.BOOL):
            heads.append(Head(position, None, False))
    needed = 0 if labels is None else len(np.unique(labels))
    roomy = [head for head in heads if (head.classes or needed) >= needed] or heads
    if labels is None:
        roomy = [head for head in roomy if head.gives_probabilities] or roomy
    return min(roomy, key=lambda head: head.classes or math.inf, default=None)


def class_labels(labels: Array | None) -> Array | None:
    """One number or name for each sample. None if they are no classes, as for a regression."""
    if labels is None or labels.dtype.kind not in "fiubSU":
        return None
    rows = labels.reshape(len(labels), -1)
    if labels.dtype.kind in "SU":
        names = rows[:, 0].astype(str)
        return names.astype(int) if np.char.isdecimal(names).all() else names
    if rows.shape[1] > 1:
        is_one_hot = np.isin(rows, (0, 1)).all() and (rows.sum(1) == 1).all()
        return rows.argmax(1) if is_one_hot else None
    return rows[:, 0].astype(int) if not np.any(rows % 1) else None


class Truth(NamedTuple):
    numbers: Array
    """The class of each sample."""
    names: dict[int, str]


def truth_of(samples: Samples, labels: Array, head: Head, model: Model) -> Truth:
    """Names go by the model's own list of labels, or else in sorted order, as Keras takes them."""
    own, present = labels[list(samples.numbers)], np.unique(labels).tolist()
    if labels.dtype.kind != "U":
        if present[0] < 0 or present[-1] >= (head.classes or math.inf):
            raise UsageError(
                f"{samples.path}: its labels go from {present[0]} to {present[-1]}, and the "
                f"model's classes from 0 to {head.classes - 1 if head.classes else 'any number'}"
            )
        return Truth(own, {})
    listed = (names for names in _label_lists(model) if len(names) == head.classes)
    names = next((each for each in listed if set(each) >= set(present)), present)
    if len(names) != (head.classes or len(names)):
        raise UsageError(
            f"{samples.path}: it has {len(names)} classes, and the model has {head.classes}: "
            f"check {names[:12]}, or name each class by its number in the model's output"
        )
    numbers = {name: number for number, name in enumerate(names)}
    return Truth(np.array([numbers[name] for name in own.tolist()]), dict(enumerate(names)))


def _label_lists(model: Model) -> list[list[str]]:
    files = model.archive.files if model.archive else []
    return [content.decode(errors="replace").splitlines() for _, content in files]
