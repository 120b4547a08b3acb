"""TFLite Micro with CMSIS-NN: the operators that it speeds up, and the rest."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from circle_rewrite.analysis.cost import Steps, Work
from circle_rewrite.analysis.memory.model import MemoryModel
from circle_rewrite.analysis.memory.sizes import elements, sizes
from circle_rewrite.ir import DType, Node
from circle_rewrite.targets.costs import cmsis_layers as layers
from circle_rewrite.targets.costs import loops
from circle_rewrite.targets.costs.cmsis_layers import Dispatch, vectors
from circle_rewrite.targets.costs.loops import broadcasts, copies, is_countable, plain_work
from circle_rewrite.targets.costs.windows import Window

_SUFFIXES = {DType.INT8: "s8", DType.INT16: "s16"}


@dataclass(frozen=True)
class CmsisNn(MemoryModel):
    """A 32-bit build that is optimized for speed, as TFLite Micro's are by default."""

    helium: bool = False

    def work(self, node: Node) -> Work:
        if found := self._dispatch(node):
            return found.work
        if _flips_sign_bit(node):
            return Work("QUANTIZE flip", {"outputs": elements(node.x)})
        return plain_work(node)._replace(slow_path=_why_not_accelerated(node))

    def scratch_bytes(self, node: Node) -> list[int]:
        found = self._dispatch(node)
        return list(found.scratch) if found else super().scratch_bytes(node)

    def kept_buffers(self, node: Node) -> list[int]:
        if node.op.is_convolution and loops.data_type(node) is DType.FLOAT32:
            return []
        found = self._dispatch(node)
        return [*super().kept_buffers(node), *(found.kept if found else ())]

    def _dispatch(self, node: Node) -> Dispatch | None:
        choose = _KERNELS.get(node.kind)
        is_candidate = choose and is_countable(node) and node.x.dtype in _SUFFIXES
        return choose(node, self.helium) if choose and is_candidate else None


def _flips_sign_bit(node: Node) -> bool:
    """Between uint8 and int8 at one scale, QUANTIZE has a loop without arithmetic."""
    if node.kind != "QUANTIZE" or not is_countable(node):
        return False
    scales = {value.dtype: value.quantization for value in (node.x, node.output)}
    low, high = scales.get(DType.INT8), scales.get(DType.UINT8)
    return bool(low and high and (high.scale, high.zero_point) == (low.scale, low.zero_point + 128))


def _why_not_accelerated(node: Node) -> str | None:
    if node.op.moves_data or not is_countable(node) or node.kind == "SHAPE":
        return None
    if node.kind not in _KERNELS:
        return f"CMSIS-NN has no {node.kind}: reference kernel"
    cause = "broadcasting" if node.x.dtype in _SUFFIXES and node.op.elementwise else node.x.dtype
    return f"{cause} {node.kind}: reference kernel"


def _named(node: Node) -> str:
    return f"{node.kind.lower()}_{_SUFFIXES[node.x.dtype]}"


def _arithmetic(node: Node, helium: bool) -> Dispatch | None:
    return None if broadcasts(node) else Dispatch(Work(_named(node), plain_work(node).steps))


def _extremum(node: Node, helium: bool) -> Dispatch | None:
    if node.x.dtype is not DType.INT8:
        return None
    count, run = elements(node.output), loops.innermost_run(node)
    steps: Steps = {"rows": count / run, "vectors": count / run * vectors(run, 16 if helium else 1)}
    # With one number on one side, the loop loads half as much.
    lengths = [math.prod(sizes(value)[-1:]) for value in node.data]
    steps["paired_vectors"] = steps["vectors"] * (min(lengths) > 1 or not broadcasts(node))
    return Dispatch(Work("maximum_s8", steps))


def _pool(node: Node, helium: bool) -> Dispatch:
    window = Window.of(node)
    channels, inside = window.channels, window.taps_inside
    lanes = 128 // node.x.dtype.bits if helium else 32 // node.x.dtype.bits
    groups, rest = (vectors(channels, lanes), 0) if helium else divmod(channels, lanes)
    steps: Steps = {
        "pixels": window.pixels,
        "outputs": window.outputs,
        "vectors": window.pixels * groups,
        "window_rows": window.rows_inside * (groups if helium else 1),
        "taps": inside,
        "vector_taps": inside * groups,
        "leftover_taps": inside * rest,
    }
    has_sums = node.kind == "AVERAGE_POOL_2D" and not helium
    return Dispatch(Work(_named(node), steps), [4 * channels] * has_sums)


def _softmax(node: Node, helium: bool) -> Dispatch:
    steps = plain_work(node).steps
    steps["leftover_outputs"] = steps["rows"] * (math.prod(sizes(node.x)[-1:]) % 4)
    return Dispatch(Work(_named(node), steps))


def _pad(node: Node, helium: bool) -> Dispatch | None:
    if node.x.dtype is not DType.INT8:
        return None
    shape, padded = (1, 1, *sizes(node.x)), (1, 1, *sizes(node.output))
    axis = -2 if shape[-1] == padded[-1] else -1
    steps = copies([(math.prod(shape[:axis]), math.prod(shape[axis:]))])
    steps["filled"] = elements(node.output) - elements(node.x)
    return Dispatch(Work("pad_s8", steps))


def _transpose(node: Node, helium: bool) -> Dispatch | None:
    if node.x.dtype is not DType.INT8:
        return None
    shape, perm = sizes(node.x), node.perm.array
    swaps_last = len(shape) == 2 or (helium and perm is not None and list(perm) == [0, 1, 3, 2])
    steps: Steps = {"outputs": math.prod(shape), "rows": math.prod(shape[:-1])}
    steps["planes"] = math.prod(shape[:-2])
    return Dispatch(Work("transpose_s8_matrix" if swaps_last else "transpose_s8", steps))


def _lstm(node: Node, helium: bool) -> Dispatch | None:
    states = [value for value in node.operands if value.is_variable]
    if not states or states[-1].dtype is not DType.INT16:
        return None
    cells, bias_bytes = math.prod(sizes(states[-1])[-1:]), 4 if node.x.dtype is DType.INT8 else 8
    work = Work(f"lstm_{_SUFFIXES[node.x.dtype]}", plain_work(node).steps)
    return Dispatch(work, [2 * elements(states[-1])] * 3, [bias_bytes * cells] * 8)


def _svdf(node: Node, helium: bool) -> Dispatch:
    work, sums = Work("svdf_s8", plain_work(node).steps), 4 * sizes(node.features)[0]
    return Dispatch(work, MemoryModel().scratch_bytes(node), [sums] * helium)


_KERNELS: dict[str, Callable[[Node, bool], Dispatch | None]] = {
    "ADD": _arithmetic,
    "AVERAGE_POOL_2D": _pool,
    "BATCH_MATMUL": layers.batch_matmul,
    "CONV_2D": layers.convolution,
    "DEPTHWISE_CONV_2D": layers.depthwise,
    "FULLY_CONNECTED": layers.fully_connected,
    "MAXIMUM": _extremum,
    "MAX_POOL_2D": _pool,
    "MINIMUM": _extremum,
    "MUL": _arithmetic,
    "PAD": _pad,
    "PADV2": _pad,
    "SOFTMAX": _softmax,
    "SVDF": _svdf,
    "TRANSPOSE": _transpose,
    "TRANSPOSE_CONV": layers.transpose_conv,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _lstm,
}
