"""Neighbours that LiteRT's GPU accelerator fuses although it must not.

It fuses an operator with its only reader on the GPU. The tensor between them is then never
written, even if it is an output or the CPU reads it. A fused PAD becomes the window's own padding,
whatever number it added, and a join of all parts of a split goes, whatever their order.
"""

from collections.abc import Collection, Mapping

import numpy as np

from circle_rewrite.analysis.ranges import known_bounds
from circle_rewrite.ir import Model, Node, Value, product, unresized_shape
from circle_rewrite.ops import JOINS, PADS, SPLITS, constant, stored_constant
from circle_rewrite.targets.checks import Findings, model_check
from circle_rewrite.targets.checks.gpu_faults import (
    MAX_RANK,
    REAL_TYPES,
    WrongResult,
    is_whole_slice,
)

_LONGEST_CHAIN = 8


@model_check
def gpu_fusions(model: Model) -> Findings:
    for node in model.nodes():
        for value in node.outputs:
            if found := wrong_fusion(value, value.users, value.is_output):
                yield found


def wrong_fusion(
    value: Value,
    readers: Collection[Node],
    is_output: bool,
    replacements: Mapping[Value, Value] = {},
) -> tuple[Node, str] | None:
    """The reader that the accelerator would fuse with the writer, and what is wrong with that."""
    writer = value.producer
    if not writer or writer.pinned or value.dtype not in REAL_TYPES or stored_constant(value):
        return None
    for reader in readers:
        if writer.kind in SPLITS and (
            _rejoins(writer, reader) or _mixes(writer, reader, replacements)
        ):
            return reader, WrongResult("the GPU accelerator confuses the parts of its split")
        if is_output and is_whole_slice(reader):
            return reader, WrongResult("the GPU accelerator drops it, and one of two outputs")
        if reader.pinned or (value.rank or 0) > MAX_RANK or not _are_fused(writer, reader):
            continue
        if is_output or len(readers) > 1:
            fault = "never writes the tensor between them"
        elif _changes_padding(writer, reader):
            fault = "pads in its own way"
        else:
            continue
        if not any(_runs_on_gpu(other) for other in readers if other is not reader):
            return reader, WrongResult(f"the GPU accelerator fuses it with its source, and {fault}")
    return None


def _rejoins(split: Node, join: Node) -> bool:
    """Whether it joins all parts of a split, but not into the tensor that they came from."""
    if join.kind not in JOINS:
        return False
    whole, joined = (unresized_shape(value.shape or ()) for value in (split.x, join.output))
    is_inverse = list(join.inputs) == list(split.outputs) and whole == joined
    return set(join.inputs) == set(split.outputs) and len(whole) <= MAX_RANK and not is_inverse


def _mixes(split: Node, reader: Node, replacements: Mapping[Value, Value]) -> bool:
    """Whether it combines two parts, where the accelerator assumes a writer of one result."""
    parts = [value for value in reader.operands if value in split.outputs]
    if not reader.op.elementwise or len(set(reader.inputs)) != 2 or not parts:
        return False
    if len(parts) == 2:
        others = (user for value in split.outputs if value not in parts for user in value.users)
        return not any(map(_runs_on_gpu, others))
    value = next(value for value in reader.operands if value not in parts)
    for _ in range(_LONGEST_CHAIN):
        node = value.producer
        computed = [v for v in node.operands if not stored_constant(v)] if node else []
        if not (node and node.op.elementwise and len(computed) == 1):
            break
        value = replacements.get(computed[0], computed[0])
    return value is split.outputs[0] and value not in parts


def _runs_on_gpu(node: Node) -> bool:
    from circle_rewrite.targets.loading import kernels_of  # That imports every check.

    is_low = all((value.rank or 0) <= MAX_RANK for value in (*node.data, *node.outputs))
    return is_low and not kernels_of("gpu").unsupported_reason(node)


def _are_fused(writer: Node, reader: Node) -> bool:
    if _is_pad(writer):
        before, after = (unresized_shape(v.shape or ()) for v in (writer.data[0], writer.output))
        if before[-1:] != after[-1:]:
            return reader.kind == "ADD" and before[:-1] == after[:-1]
        return before[:1] == after[:1] and bool(reader.op.macs or reader.op.is_pool)
    if writer.options.get("activation"):
        return False
    if reader.op.macs or (_is_pad(reader) and any(user.op.macs for user in reader.output.users)):
        return _is_affine(writer)
    return _is_affine(reader) and _ends_layer(writer, _is_offset(reader))


def _is_pad(node: Node) -> bool:
    if node.kind == "CONCATENATION" and len(node.inputs) == 2:
        return any(c is not None and not c.any() for c in map(constant, node.operands))
    return node.kind in PADS


def _is_affine(node: Node) -> bool:
    """An ADD or MUL with one number for each channel. The accelerator takes x + x for 2 * x."""
    if node.kind not in ("ADD", "MUL") or node.pinned:
        return False
    shapes = [value.shape or () for value in node.operands if stored_constant(value)]
    return product(shapes[0][:-1]) == 1 if shapes else node.kind == "ADD" and node.x is node.y


def _is_offset(affine: Node) -> bool:
    return affine.kind == "ADD" and affine.x is not affine.y


def _ends_layer(node: Node | None, with_offsets: bool) -> bool:
    """Whether it is a layer, or is fused into one. All factors are fused before any offset."""
    for _ in range(_LONGEST_CHAIN):
        if not node or node.options.get("activation") or not _is_affine(node):
            break
        if _is_offset(node) and not with_offsets:
            return False
        node = (node.y if stored_constant(node.x) else node.x).producer
    return bool(node and node.op.macs and not node.options.get("activation"))


def _changes_padding(pad: Node, reader: Node) -> bool:
    if not _is_pad(pad):
        return False
    scales = pad.output.quantization
    fill = constant(pad.value) if pad.kind == "PADV2" else np.zeros(1)
    if fill is None:
        return False
    if scales and pad.kind == "PADV2":
        fill = scales.dequantize(fill)
    if reader.kind == "MAX_POOL_2D":
        least = max(known_bounds(pad.data[0])[0], float(np.finfo(np.float32).min))
        return bool((fill > least).any())
    return reader.kind == "AVERAGE_POOL_2D" or bool(fill.any())
