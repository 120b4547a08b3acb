"""What TFLM_DECODE costs. It is plain C, so it takes the same instructions on every Cortex-M."""

from collections.abc import Callable

from circle_rewrite.analysis.cost import Steps, Work
from circle_rewrite.analysis.memory.decoding import DECODE, HEADER_BYTES, MASK, TABLES, is_decode
from circle_rewrite.analysis.memory.sizes import elements
from circle_rewrite.ir import DType, Node, Value

PRICES: dict[str, Steps] = {
    DECODE: {"call": 250, "unrolled": 3.6, "looped": 26, "masked": 17, "other": 30}
}
"""For each weight, measured as docs/benchmarks.md describes. "other" is a guess."""
_UNROLLED_WEIGHTS = {2: 16, 3: 32, 4: 16}
"""By the bits of an index: how many weights the kernel takes at once, within one table."""


def with_decoding(work: Callable[[Node], Work]) -> Callable[[Node], Work]:
    return lambda node: _work(node) if is_decode(node) else work(node)


def _work(node: Node) -> Work:
    steps: Steps = {}
    for ancillary, result in zip(node.operands[1::2], node.outputs, strict=True):
        for step, count in _steps(ancillary, result).items():
            steps[step] = steps.get(step, 0) + count
    return Work(DECODE, steps)


def _steps(ancillary: Value, result: Value) -> Steps:
    header = ancillary.buffer.view[:HEADER_BYTES] if ancillary.buffer else b""
    count, scales = elements(result), result.quantization
    if len(header) < HEADER_BYTES or header[0] not in (TABLES, MASK):
        return {"other": count}
    if header[0] == MASK:
        return {"masked": count}
    group = _UNROLLED_WEIGHTS.get(header[5] & 7)
    if not group or result.dtype is not DType.INT8 or (scales and scales.axis):
        return {"looped": count}
    # Groups start at multiples of their size, and a table's first and last weights lie outside.
    run = max(count // max(len(scales.scales) if scales else 1, 1), 1)
    whole = (max((start + run) // group - -(-start // group), 0) for start in range(0, count, run))
    unrolled = group * sum(whole)
    return {"unrolled": unrolled, "looped": count - unrolled}
