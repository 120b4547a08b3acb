"""The steps that a plain loop takes for each operator, as TFLite's reference kernels have them."""

import math
from collections.abc import Callable, Iterable, Sequence

from circle_rewrite.analysis.cost import Steps, Work
from circle_rewrite.analysis.memory.sizes import elements, sizes, stored_bytes
from circle_rewrite.ir import DType, Node, Value
from circle_rewrite.ops import (
    JOINS,
    PADS,
    SLICES,
    SPLITS,
    NotInferable,
    ShapeError,
    constant,
    mac_count,
)
from circle_rewrite.ops.slicing import subscript
from circle_rewrite.targets.costs.windows import Window

Counter = Callable[[Node], tuple[str, Steps]]
"""Gives a word for the variant of the kernel, which may be empty, and the steps."""

_COUNTERS: dict[str, Counter] = {}
_COARSE_SCALE, _UNSATURATED_AT_COARSE_SCALE = 0.25, 0.65
"""Only outliers make a scale that coarse. Most inputs of a real detector still lie near zero."""


def plain_work(node: Node) -> Work:
    """The kernel's name is the operator, its variant, and the type that it computes on."""
    variant, steps = "", _sizes_only(node)
    if is_countable(node):
        if counter := _COUNTERS.get(node.kind):
            variant, steps = counter(node)
        elif node.op.elementwise and node.data:
            variant, steps = _elementwise(node)
    return Work(" ".join(filter(None, (node.kind, variant, str(data_type(node))))), steps)


def is_countable(node: Node) -> bool:
    """Whether the node fits its description, with every rank known."""
    if node.op.is_opaque or (node.pinned and not node.op.recurrent) or not node.outputs:
        return False
    return all(value.shape is not None for value in (*node.operands, *node.outputs))


def data_type(node: Node) -> DType:
    if node.kind in ("QUANTIZE", "DEQUANTIZE", "CAST") and node.operands:
        return node.operands[0].dtype
    if node.outputs and node.output.dtype is not DType.BOOL:
        return node.output.dtype
    return node.operands[-1].dtype if node.operands else DType.BOOL


def _sizes_only(node: Node) -> Steps:
    moved = node.outputs or node.operands[-1:]
    return {
        "outputs": sum(map(elements, moved)),
        "bytes": sum(map(stored_bytes, moved)),
        "macs": mac_count(node),
    }


def _counts(*kinds: str) -> Callable[[Counter], Counter]:
    def add(counter: Counter) -> Counter:
        _COUNTERS.update(dict.fromkeys(kinds, counter))
        return counter

    return add


def broadcasts(node: Node) -> bool:
    count = elements(node.output)
    return any(elements(value) != count for value in node.data)


def innermost_run(node: Node) -> int:
    """How many results in a row come from operands that each either advance or stand still."""
    result, run, pattern = sizes(node.output), 1, None
    shapes = [(1,) * len(result) + sizes(value) for value in node.data]
    for axis in range(-1, -len(result) - 1, -1):
        if result[axis] > 1:
            advancing = [shape[axis] > 1 for shape in shapes]
            if advancing != (pattern := pattern or advancing):
                break
            run *= result[axis]
    return run


@_counts("PRELU")
def _elementwise(node: Node) -> tuple[str, Steps]:
    count = elements(node.output)
    if not broadcasts(node):
        return "", {"outputs": count}
    # The kernels merge axes, but keep a last one of size 1 as their innermost loop.
    run = innermost_run(node) if sizes(node.output)[-1] > 1 else 1
    return "broadcast", {"outputs": count, "rows": count / run}


@_counts("LOGISTIC", "TANH")
def _saturating(node: Node) -> tuple[str, Steps]:
    """TFLite Micro's int8 kernels skip the arithmetic where the result is at its limit."""
    count, scales = elements(node.output), node.x.quantization
    if node.x.dtype is not DType.INT8 or not (scales and scales.per_tensor and scales.scale > 0):
        return "", {"outputs": count}
    radius, zero = 15 * 2.0 ** -math.frexp(scales.scale)[1] // 1, scales.zero_point
    inside = min(zero + radius, 128) - max(zero - radius + 1, -128)
    share = inside / 256 if scales.scale < _COARSE_SCALE else _UNSATURATED_AT_COARSE_SCALE
    return "", {"outputs": count * max(share, 0.1)}


@_counts("SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION")
def _along_rows(node: Node) -> tuple[str, Steps]:
    return "", {"outputs": elements(node.x), "rows": math.prod(sizes(node.x)[:-1])}


@_counts("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "REDUCE_ALL", "REDUCE_ANY")
def _reduction(node: Node) -> tuple[str, Steps]:
    """For each input, the kernel works out both offsets from a list of indices."""
    inputs, rank, axes = elements(node.x), len(sizes(node.x)), constant(node.axes)
    named = [] if axes is None else sorted((axes.ravel() % max(rank, 1)).tolist())
    is_float_mean = node.kind == "MEAN" and node.x.dtype is DType.FLOAT32
    variant = "last" if named == [rank - 1] else "spatial" if named == [1, 2] and rank == 4 else ""
    return variant * is_float_mean, {
        "inputs": inputs,
        "indices": inputs * rank,
        "axis_tests": inputs * rank * elements(node.axes),
        "outputs": elements(node.output),
    }


@_counts("ARG_MAX", "ARG_MIN")
def _search(node: Node) -> tuple[str, Steps]:
    return "", {"inputs": elements(node.x), "outputs": elements(node.output)}


@_counts("CONV_2D", "DEPTHWISE_CONV_2D", "AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
def _windowed(node: Node) -> tuple[str, Steps]:
    window = Window.of(node)
    depth = sizes(node.filter)[3] if node.kind == "CONV_2D" else 1
    return "", {
        "outputs": window.outputs,
        "window_rows": window.outputs * window.rows.taps,
        "taps": window.outputs * window.taps,
        "macs": window.taps_inside * window.channels * depth,
    }


@_counts("TRANSPOSE_CONV")
def _transpose_conv(node: Node) -> tuple[str, Steps]:
    taps = elements(node.x) * math.prod(sizes(node.filter)[1:3])
    return "", {"outputs": elements(node.output), "taps": taps, "macs": mac_count(node)}


@_counts("BATCH_MATMUL")
def _batch_matmul(node: Node) -> tuple[str, Steps]:
    """A constant is transposed only in the first call."""
    turned = [node.x] * node.adj_x + [node.y] * (not node.adj_y and not node.y.is_constant)
    return "", {**_sizes_only(node), "transposed": sum(map(elements, turned))}


@_counts("SVDF", "UNIDIRECTIONAL_SEQUENCE_LSTM")
def _recurrent(node: Node) -> tuple[str, Steps]:
    rows = math.prod(sizes(node.x)[:-1])
    matrices = [sizes(v) for v in node.operands[1:] if v.is_constant and v.rank == 2]
    vectors = rows * sum(count * -(-depth // 16) for count, depth in matrices)
    leftovers = rows * sum(count * (depth % 4) for count, depth in matrices)
    return "", {**_sizes_only(node), "rows": rows, "vectors": vectors, "leftover_macs": leftovers}


@_counts("TRANSPOSE")
def _transpose(node: Node) -> tuple[str, Steps]:
    shape = sizes(node.output)
    return "", {"outputs": math.prod(shape), "rows": math.prod(shape[:-1])}


def copies(runs: Iterable[tuple[float, int]]) -> Steps:
    """The steps of memcpy, given how many runs there are of each length in bytes."""
    steps = dict.fromkeys(("runs", "bytes", "odd_bytes", "short_bytes"), 0.0)
    for count, length in runs:
        steps["runs"] += count
        steps["bytes"] += count * length
        steps["odd_bytes"] += count * length * (count > 1 and length % 4 != 0)
        steps["short_bytes"] += count * min(length, 64)
    return steps


def _runs(part: Value, axis: int) -> tuple[int, int]:
    shape = sizes(part)
    return math.prod(shape[:axis]), part.dtype.bytes_for(math.prod(shape[axis:]))


def _differing_axes(a: Sequence[int], b: Sequence[int]) -> list[int]:
    return [axis for axis, pair in enumerate(zip(a, b, strict=False)) if pair[0] != pair[1]]


@_counts(*JOINS, *SPLITS)
def _parts(node: Node) -> tuple[str, Steps]:
    is_join = node.kind in JOINS
    whole, parts = (node.output, node.operands) if is_join else (node.x, node.outputs)
    if "axis" in node.options:
        axis = node.axis % max(len(sizes(whole)), 1)
    else:
        axis = min(_differing_axes(sizes(whole), sizes(parts[0])), default=0)
    steps = copies(_runs(part, axis) for part in parts)
    return "", {**steps, "parts": len(parts), "outputs": elements(whole)}


@_counts("GATHER", "EMBEDDING_LOOKUP", "GATHER_ND")
def _gather(node: Node) -> tuple[str, Steps]:
    shape = sizes(node.x)
    if node.kind == "GATHER_ND":
        axis = math.prod(sizes(node.indices)[-1:])
    else:
        axis = node.options.get("axis", 0) % max(len(shape), 1) + 1
    length = max(math.prod(shape[axis:]), 1)
    return "", copies([(elements(node.output) / length, node.x.dtype.bytes_for(length))])


@_counts("BROADCAST_TO")
def _broadcast(node: Node) -> tuple[str, Steps]:
    """Along each axis that it repeats, it copies all that it has written of the later axes."""
    result = sizes(node.output)
    given = ((1,) * len(result) + sizes(node.x))[len(sizes(node.x)) :]
    axes = _differing_axes(given, result)
    runs = ((math.prod(given[:n]) * (result[n] - 1), _runs(node.output, n + 1)[1]) for n in axes)
    return "", {**copies(runs), "sources": math.prod(given[: max(axes, default=0)])}


@_counts("RESIZE_NEAREST_NEIGHBOR", "SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND")
def _pixels(node: Node) -> tuple[str, Steps]:
    return "", copies([_runs(node.output, -1)])


@_counts(*SLICES, *PADS)
def _rows(node: Node) -> tuple[str, Steps]:
    """They go through the last axis on its own, even where longer runs lie side by side."""
    shape, variant = sizes(node.output), ""
    if node.kind == "STRIDED_SLICE":
        steps, shape = slice_steps(node)
        variant = "" if steps[-1:] in ([], [1]) else "stepping"
    rows = copies([(math.prod(shape[:-1]), node.output.dtype.bytes_for(math.prod(shape[-1:])))])
    return variant, {**rows, "planes": math.prod(shape[:-2]), "outputs": math.prod(shape)}


def slice_steps(node: Node) -> tuple[list[int | None], tuple[int, ...]]:
    """The step along each axis of a STRIDED_SLICE, and the result's sizes with no axis dropped."""
    try:
        items = subscript(node)
    except (NotInferable, ShapeError):
        return [None], sizes(node.output)
    kept = iter(sizes(node.output))
    shape = [next(kept, 1) if item is None or isinstance(item, slice) else 1 for item in items]
    steps = [item.step or 1 if isinstance(item, slice) else 1 for item in items]
    return [*steps, *[1] * len(rest := list(kept))], (*shape, *rest)
