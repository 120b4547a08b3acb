"""The rest of an LSTM or SVDF, PRELU, and QUANTIZE from floats, with Helium's intrinsics."""

import math

from circle_rewrite.codegen.kernels.interface import Call, Core, Cost, Kernel
from circle_rewrite.codegen.kernels.portable.recurrent import AnyLstm, AnySvdf
from circle_rewrite.codegen.layers import Elementwise, Lstm, Svdf
from circle_rewrite.codegen.lowering.scales import requantization, scale, zero
from circle_rewrite.ir import DType
from circle_rewrite.ops.micro_evaluation import int8_quantization


class HeliumLstm(AnyLstm):
    cell_instructions, cell_code = 68, 900

    def accepts(self, layer: Lstm) -> bool:
        is_int8 = layer.output.tensor.dtype is DType.INT8
        return is_int8 and layer.output.row_size % 4 == 0 and -43 <= layer.cell_exponent <= 0

    def emit(self, layer: Lstm, call: Call) -> list[str]:
        return super().emit(layer, call.given(lstm_cell="lstm_cell_helium"))


class HeliumSvdf(AnySvdf):
    tap_instructions = 2.2

    def accepts(self, layer: Svdf) -> bool:
        return bool(layer.requantization) and (layer.times.itemsize == 1 or not layer.state_zero)

    def emit(self, layer: Svdf, call: Call) -> list[str]:
        load = "vldrbq_z_s16" if layer.times.itemsize == 1 else "vldrhq_z_s16"
        call = call.given(svdf_sum="svdf_sum_helium", memmove="copy_helium", LOAD_HALVES=load)
        return super().emit(layer, call)


class HeliumPrelu(Kernel[Elementwise]):
    computes = Elementwise

    def accepts(self, layer: Elementwise) -> bool:
        node, *others = layer.nodes
        if others or node.kind != "PRELU" or layer.operands != (node.x, node.alpha):
            return False
        is_int8 = all(map(int8_quantization, (*layer.operands, node.output)))
        by_channel = [((1,), (1,)), ((*layer.shape[-1:], 1), (0, 1))]
        return is_int8 and layer.strides in by_channel and layer.shape[-1] >= 4

    def cost(self, layer: Elementwise, core: Core) -> Cost:
        *pixels, channels = layer.shape
        return Cost(20 + math.prod(pixels) * (6 + 21 * -(-channels // 4)), inline_code=140)

    def emit(self, layer: Elementwise, call: Call) -> list[str]:
        (node,), (*pixels, channels) = layer.nodes, layer.shape
        below = requantization(scale(node.x) * scale(node.alpha) / scale(node.output))
        above = requantization(scale(node.x) / scale(node.output))
        call = call.given(
            INPUT_ZERO=zero(node.x),
            SLOPE_ZERO=zero(node.alpha),
            ZERO=zero(node.output),
            BELOW_MULTIPLIER=int(below.multipliers),
            BELOW_SHIFT=int(below.shifts),
            ABOVE_MULTIPLIER=int(above.multipliers),
            ABOVE_SHIFT=int(above.shifts),
        )
        return [call.of("prelu_helium", *call.operands, math.prod(pixels), channels, size=0)]


class HeliumQuantize(Kernel[Elementwise]):
    computes = Elementwise

    def accepts(self, layer: Elementwise) -> bool:
        node, *others = layer.nodes
        if others or node.kind != "QUANTIZE" or node.x.dtype is not DType.FLOAT32:
            return False
        # Helium flushes the least numbers to 0, which no remainder that matters may be.
        found = int8_quantization(node.output)
        return bool(layer.inputs and found and 2**-60 < found.scale < 2**60)

    def cost(self, layer: Elementwise, core: Core) -> Cost:
        fours, rest = divmod(math.prod(layer.shape), 4)
        return Cost(12 + 12 * fours + 30 * rest, inline_code=90 + 110 * bool(rest))

    def emit(self, layer: Elementwise, call: Call) -> list[str]:
        result, count = layer.nodes[0].output, math.prod(layer.shape)
        bounds = -128 - zero(result), 127 - zero(result), zero(result)
        return [call.of("quantize_helium", *call.operands, count, scale(result), *bounds, size=0)]
