"""The memory of an SVDF with SMLALD."""

from circle_rewrite.codegen.kernels.interface import Call
from circle_rewrite.codegen.kernels.portable.recurrent import AnySvdf
from circle_rewrite.codegen.layers import Svdf


class DspSvdf(AnySvdf):
    tap_instructions = 5

    def accepts(self, layer: Svdf) -> bool:
        return layer.times.dtype == "int16" and not layer.state_zero

    def emit(self, layer: Svdf, call: Call) -> list[str]:
        return super().emit(layer, call.given(svdf_sum="svdf_sum_dsp", memmove="shift_halves"))
