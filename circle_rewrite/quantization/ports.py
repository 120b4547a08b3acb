"""What an integer interface asks of the quantizer."""

import shlex
from collections.abc import Iterator, Sequence

import numpy as np

from circle_rewrite.errors import UsageError
from circle_rewrite.evaluation.scaling import WHITE, PixelScaling
from circle_rewrite.ir import DType, Graph, Model, Node, Quantization
from circle_rewrite.ir.walks import upstream
from circle_rewrite.ops import stored_constant
from circle_rewrite.quantization.precision import FLOAT, Precisions, final_moves
from circle_rewrite.quantization.scales import Stored

_FEWEST_STEPS = 16
"""That the smaller part of an output has to keep."""


def port_type_for(io_type: str | None, dtype: DType) -> DType | None:
    """uint8 is int8 with another zero point, and is made of it afterwards."""
    return {"int8": DType.INT8, "uint8": DType.INT8, "int16": dtype}.get(io_type or "")


def pixel_scales(
    graphs: Sequence[Graph], scaling: PixelScaling, io_type: str | None
) -> dict[Stored, Quantization]:
    """Apps copy raw pixels into a uint8 image, or pixels less 128 into an int8 one."""
    if not scaling or scaling.camera or io_type not in ("int8", "uint8"):
        return {}
    lows, highs = np.broadcast_arrays(*scaling.ends())
    low, high = float(lows[0]), float(highs[0])
    if np.ptp(lows) or np.ptp(highs) or not low <= 0 <= high:
        if io_type == "int8":
            return {}
        raise UsageError(
            "apps copy raw pixels into a uint8 input, and one scale and zero point cannot turn "
            "those into this model's numbers: use --io-type int8, and normalize in the app"
        )
    scale = Quantization.of((high - low) / WHITE, round(-low / (high - low) * WHITE) - 128)
    inputs = (v for graph in graphs for v in graph.inputs if len(graph.inputs) == 1 or v.rank == 4)
    return {(value, DType.INT8): scale for value in inputs if value.dtype is FLOAT}


def unlike_joins(
    graph: Graph, precisions: Precisions, port_type: DType, original: Model
) -> Iterator[str]:
    """Where one integer output would hold boxes and scores, say, and lose the scores."""
    steps = np.iinfo(port_type.numpy).max * 2
    moves = list(final_moves(graph))
    for join in (node for node in moves if node.op.variadic and node.output.dtype is FLOAT):
        extents = {v: precisions.extent(v) for v in join.data if not stored_constant(v)}
        small, large = min(extents.values(), default=0), max(extents.values(), default=0)
        if 0 < small * steps < large * _FEWEST_STEPS:
            flags = (f"--outputs {shlex.quote(name)}" for name in _split_outputs(join, original))
            yield (
                f"{join} joins numbers up to {large:.3g} and up to {small:.3g} into one "
                f"{port_type} output, which leaves the small ones under {_FEWEST_STEPS} steps: "
                f"split it with {' '.join(flags)}, or leave out --io-type"
            )


def _split_outputs(join: Node, original: Model) -> Iterator[str]:
    """By their names in the user's file, which rewrites may have fused away."""
    sources = original.source_names
    names = {join.name, *(sources[number] for number in join.origin if number < len(sources))}
    join = [join, *(n for n in original.nodes() if n.op.variadic and n.name in names)][-1]
    assert join.graph
    others = [value for value in join.graph.outputs if join not in upstream([value])]
    return (v.name for v in dict.fromkeys((*join.data, *others)) if not stored_constant(v))
