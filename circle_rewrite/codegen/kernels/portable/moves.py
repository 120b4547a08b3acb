"""Portable copies, look-ups and resizing."""

import math

import numpy as np

from circle_rewrite.codegen.c.indices import STEP, narrowest
from circle_rewrite.codegen.c.syntax import c_type
from circle_rewrite.codegen.kernels.interface import Call, Core, Cost, Kernel
from circle_rewrite.codegen.layers import (
    Bilinear,
    Block,
    Gather,
    Indexed,
    Lookup,
    Move,
    Pattern,
    Turn,
)
from circle_rewrite.codegen.lowering.patterns import MOST_LOOPS
from circle_rewrite.codegen.rows import NO_ROW, Layer
from circle_rewrite.ir import DType


def _copy(call: Call, layer: Layer, pattern: Pattern, target: str, source: str) -> str:
    dtype = layer.output.tensor.dtype
    if not pattern.loops and len(pattern.starts) == 1:
        target, source = map(_advanced, (target, source), map(str, pattern.starts[0]))
        return call.of("memcpy", target, source, dtype.bytes_for(pattern.run), size=0)
    loops = [*pattern.loops, *[(1, 0, 0)] * (MOST_LOOPS - len(pattern.loops))]
    counts, to_steps, from_steps = zip(*loops, strict=True)
    starts = narrowest(np.append(pattern.starts, 2**7))[:-1]  # One copy serves most layers.
    call = call.given(DATA=c_type(dtype), START=c_type(DType.of(starts)))
    shape = call.record(
        "pattern",
        run=pattern.run,
        counts=counts,
        to_steps=to_steps,
        from_steps=from_steps,
        start_count=len(pattern.starts),
    )
    return call.of("copy_pattern", shape, call.array("starts", starts), target, source, size=300)


def _advanced(pointer: str, offset: str) -> str:
    return (
        pointer if offset == "0" else f"{pointer} + {offset if offset.isdigit() else f'({offset})'}"
    )


def _copy_instructions(layer: Layer, pattern: Pattern) -> float:
    counts = [count for count, _, _ in pattern.loops]
    run = 6 if pattern.run == 1 else 12 + pattern.run * layer.output.tensor.item_bytes * 0.55
    if not counts and len(pattern.starts) == 1:
        return run
    return 35 + len(pattern.starts) * math.prod(counts[1:]) * (28 + math.prod(counts[:1]) * run)


class AnyMove(Kernel[Move]):
    computes = Move

    def copy(self, call: Call, layer: Layer, pattern: Pattern, target: str, source: str) -> str:
        return _copy(call, layer, pattern, target, source)

    def copy_instructions(self, layer: Layer, pattern: Pattern) -> float:
        return _copy_instructions(layer, pattern)

    def cost(self, layer: Move, core: Core) -> Cost:
        shares = (float((access.index != NO_ROW).mean()) for access in layer.inputs)
        each = (self.copy_instructions(layer, piece.pattern) for piece in layer.pieces)
        instructions = sum(share * cost for share, cost in zip(shares, each, strict=True))
        return Cost(instructions, inline_code=10 * len(layer.pieces))

    def emit(self, layer: Move, call: Call) -> list[str]:
        lines = []
        for access, piece, source in zip(layer.inputs, layer.pieces, call.inputs, strict=True):
            is_active = access.index[:, 0] != NO_ROW
            start = _advanced(source, call.of_step(piece.offsets, is_active))
            line = self.copy(call, layer, piece.pattern, call.outputs[0], start)
            lines.append(f"if ({test}) {line}" if (test := call.when(is_active)) else line)
        return lines


class AnyTurn(Kernel[Turn]):
    computes = Turn

    def cost(self, layer: Turn, core: Core) -> Cost:
        return Cost(2)

    def emit(self, layer: Turn, call: Call) -> list[str]:
        (head, slots), count = call.outputs, layer.outputs[1].tensor.rows
        return [f"(void){slots};", f"*{head} = (*{head} + {layer.rows}) % {count};"]


class AnyLookup(Kernel[Lookup]):
    computes = Lookup

    def cost(self, layer: Lookup, core: Core) -> Cost:
        return Cost(10 + 6 * layer.output.row_size)

    def emit(self, layer: Lookup, call: Call) -> list[str]:
        entries, count = call.array("table", layer.entries), layer.output.row_size
        return [call.of("look_up", entries, count, *call.operands, size=40)]


def _with_axes(layer: Indexed, call: Call) -> tuple[Call, str]:
    data, index = (c_type(access.tensor.dtype) for access in layer.inputs[:2])
    axes = np.array([layer.greatest, layer.strides], np.int32).T
    return call.given(DATA=data, INDEX=index), call.array("axes", axes)


class AnyGather(Kernel[Gather]):
    computes = Gather

    def cost(self, layer: Gather, core: Core) -> Cost:
        each = 45 + 12 * len(layer.strides) + layer.run * layer.output.tensor.item_bytes * 0.6
        return Cost(20 + layer.groups * layer.count * each)

    def emit(self, layer: Gather, call: Call) -> list[str]:
        call, axes = _with_axes(layer, call)
        shape = call.record(
            "gathering",
            groups=layer.groups,
            group_size=layer.input.row_size // layer.groups,
            count=layer.count,
            run=layer.run,
            rank=len(layer.strides),
        )
        return [call.of("gather", shape, axes, *call.operands, size=180)]


class AnyBlock(Kernel[Block]):
    computes = Block

    def cost(self, layer: Block, core: Core) -> Cost:
        whole = layer.output.tensor.bytes * 0.6 if len(layer.inputs) > 2 else 0
        return Cost(
            12 * len(layer.strides) + whole + _copy_instructions(layer, layer.pattern), 0, 60
        )

    def emit(self, layer: Block, call: Call) -> list[str]:
        call, axes = _with_axes(layer, call)
        (source, begin, *update), (result,) = call.inputs, call.outputs
        offset = f"{call.c('offset_of')}({axes}, {len(layer.strides)}, {begin})"
        if not update:
            return [_copy(call, layer, layer.pattern, result, f"{source} + {offset}")]
        return [
            f"memcpy({result}, {source}, {layer.output.tensor.bytes});",
            _copy(call, layer, layer.pattern, f"{result} + {offset}", update[0]),
        ]


class AnyBilinear(Kernel[Bilinear]):
    computes = Bilinear

    def cost(self, layer: Bilinear, core: Core) -> Cost:
        return Cost(30 + len(layer.columns) * (25 + 22 * layer.channels))

    def emit(self, layer: Bilinear, call: Call) -> list[str]:
        dtype = layer.output.tensor.dtype
        call = call.given(
            DATA=c_type(dtype),
            WEIGHT=c_type(DType.of(layer.row_weights)),
            BLEND="blend_floats" if dtype.is_float else "blend_bytes",
        )
        tables = call.array("columns", layer.columns), call.array("across", layer.column_weights)
        down = f"{call.array('down', layer.row_weights)}[{STEP if layer.steps > 1 else 0}]"
        sizes = len(layer.columns), layer.channels
        return [call.of("bilinear", *sizes, *tables, down, *call.operands, size=240)]
