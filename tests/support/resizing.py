"""Holds a rewritten model to what LiteRT makes of the original after an app resizes its inputs.

The interpreter says which sizes are valid, and what the results are. Only where it reads memory
that nothing wrote, and so has no results to keep, do the shape rules have a say.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from circle_rewrite.errors import ModelError
from circle_rewrite.formats import from_bytes, to_bytes
from circle_rewrite.ir import model_text
from circle_rewrite.ops import infer_model

TOLERANCE = 1e-3
"""Of an output's range, or of 1 if that is smaller. Another meaning is far beyond it."""


class Kernels(NamedTuple):
    name: str
    resolver: OpResolverType
    allocates_first: bool = False
    """XNNPACK then holds the graph already, and follows the new sizes by its own rules."""


BUILTIN = Kernels("builtin", OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
XNNPACK = Kernels("XNNPACK", OpResolverType.AUTO)
XNNPACK_LATE = Kernels("XNNPACK, resized late", OpResolverType.AUTO, allocates_first=True)
ALL_KERNELS = (BUILTIN, XNNPACK, XNNPACK_LATE)


def run_resized(content, arrays, kernels=BUILTIN, inner=()):
    """The outputs, or the `inner` tensors, after each input was resized to its array.

    None if LiteRT gives an error.
    """
    try:
        interpreter = Interpreter(
            model_content=content,
            experimental_op_resolver_type=kernels.resolver,
            experimental_preserve_all_tensors=bool(inner),
            num_threads=1,
        )
        if kernels.allocates_first:
            interpreter.allocate_tensors()
        indices = [detail["index"] for detail in interpreter.get_input_details()]
        for index, array in zip(indices, arrays, strict=True):
            interpreter.resize_tensor_input(index, array.shape)
        interpreter.allocate_tensors()
        for index, array in zip(indices, arrays, strict=True):
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        wanted = inner or [detail["index"] for detail in interpreter.get_output_details()]
        return list(map(interpreter.get_tensor, wanted))
    except (RuntimeError, ValueError):
        return None


def stored_inputs(content):
    """The shape and the type of each input."""
    details = Interpreter(model_content=content).get_input_details()
    return [(tuple(detail["shape"].tolist()), detail["dtype"]) for detail in details]


def draw(inputs, shapes, seed=0):
    random = np.random.default_rng(seed)

    def one(shape, dtype):
        if np.issubdtype(dtype, np.floating):
            return random.standard_normal(shape).astype(dtype)
        is_data = np.dtype(dtype).itemsize < 4 and dtype is not np.bool_
        low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if is_data else (0, 2)
        return random.integers(low, high, shape).astype(dtype)

    return [one(shape, dtype) for shape, (_, dtype) in zip(shapes, inputs, strict=True)]


def resized(stored, changes):
    """New sizes by axis, for the first input and for those that share a size with it."""
    moved = {(axis, stored[0][axis]): new for axis, new in changes.items()}
    return tuple(tuple(moved.get(each, each[1]) for each in enumerate(shape)) for shape in stored)


def other_sizes(stored):
    """The shapes of all inputs, for each way to resize them. Odd ways are among them."""
    first, found = stored[0], []

    def add(changes):
        together = resized(stored, changes)
        found.extend([together, (together[0], *stored[1:])])

    for axis, size in enumerate(first):
        for new in (2 * size, size + 1, size - 1, 1):
            add({axis: max(new, 1)})
        for other, length in enumerate(first):
            if other != axis and length % 2 == 0:
                add({axis: 2 * size, other: length // 2})
            if other == axis + 1:
                add({axis: length, other: size})
                add({axis: 2 * size, other: 2 * length})
                add({axis: size + 1, other: length + 1})
    return [shapes for shapes in dict.fromkeys(found) if shapes != tuple(stored)]


def are_same(wanted, got, steps=0):
    return all(_is_same(a, b, steps) for a, b in zip(wanted, got, strict=True))


def _is_same(wanted, got, steps):
    if wanted.shape != got.shape or not wanted.size:
        return wanted.shape == got.shape
    if wanted.dtype.kind != "f":
        return np.abs(wanted.astype(np.int64) - got).max() <= steps
    finite = wanted[np.isfinite(wanted)]
    limit = TOLERANCE * max(np.abs(finite).max(initial=0), 1)
    return np.allclose(wanted, got, rtol=0, atol=limit, equal_nan=True)


def keeps_examples_apart(content, inputs):
    """Whether two batches in one call give the results of two calls."""
    stored = [shape for shape, _ in inputs]
    if not all(stored) or len({shape[0] for shape in stored}) > 1:
        return False
    first, second = (draw(inputs, stored, seed) for seed in (1, 2))
    both = [np.concatenate(pair) for pair in zip(first, second, strict=True)]
    *apart, together = (run_resized(content, arrays) for arrays in (first, second, both))
    if None in (*apart, together) or not all(output.ndim for output in together):
        return False
    return are_same([np.concatenate(pair) for pair in zip(*apart, strict=True)], together)


def is_fully_convolutional(content, inputs, shapes):
    """Whether `shapes` are larger images, of which every output is a larger image."""
    stored = [shape for shape, _ in inputs]

    def is_larger_image(old, new):
        grows = [a < b for a, b in zip(old, new, strict=False)]
        return len(old) == len(new) == 4 and grows == [False, True, True, False]

    before, after = (run_resized(content, draw(inputs, each)) for each in (stored, shapes))
    outputs = [(a.shape, b.shape) for a, b in zip(before or (), after or (), strict=False)]
    return all(is_larger_image(*pair) for pair in (*zip(stored, shapes, strict=True), *outputs))


def compare_resized(original, rewritten, sizes=None, all_kernels=ALL_KERNELS):
    """Counts the runs by outcome, and lists those that gave "other numbers" or "an error"."""
    inputs, counts, notable = stored_inputs(original), Counter(), []
    for shapes in sizes or other_sizes([shape for shape, _ in inputs]):
        arrays = draw(inputs, shapes)
        reference = run_resized(original, arrays)
        if reference is None or not all(output.size for output in reference):
            continue
        for kernels in all_kernels:
            outcome = _outcome(original, rewritten, arrays, kernels, reference)
            if outcome in ("other numbers", "an error") and _is_undefined(original, shapes):
                outcome = "no reference"
            counts[outcome] += 1
            if outcome in ("other numbers", "an error"):
                notable.append((outcome, shapes, kernels))
    return counts, notable


def _outcome(original, rewritten, arrays, kernels, reference):
    wanted = reference if kernels is BUILTIN else run_resized(original, arrays, kernels)
    if wanted is None:
        return "no reference"
    got = run_resized(rewritten, arrays, kernels)
    if got is None:
        return "an error"
    # XNNPACK rounds 8-bit results in its own way, and takes other parts of a rewritten graph.
    steps = 0 if kernels is BUILTIN else 3
    if are_same(wanted, got, steps) or are_same(reference, got, steps):
        return "the same"
    return "other numbers" if are_same(reference, wanted, steps) else "no reference"


def _is_undefined(original, shapes):
    """Kernels do not notice an index past the end, or a reduction of no elements."""
    model = from_bytes(original)
    for value, shape in zip(model.main.inputs, shapes, strict=True):
        value.shape = shape
    try:
        infer_model(model, strict=True)
    except ModelError:
        return True
    return any(0 in (value.shape or ()) for node in model.main for value in node.outputs)


def assert_resizes_alike(original, rewritten, sizes=None, all_kernels=ALL_KERNELS):
    """No size gives other numbers, and each of `sizes`, if given, gives the original's."""
    counts, notable = compare_resized(to_bytes(original), to_bytes(rewritten), sizes, all_kernels)
    wrong = [each for each in notable if sizes or each[0] == "other numbers"]
    assert not wrong, f"{wrong[0]}\n{model_text(original)}\n{model_text(rewritten)}"
    assert not sizes or counts["the same"] >= len(sizes), "the original does not take these sizes"
