"""Runs each kernel on copies of its rows, which lie right against memory that faults."""

from dataclasses import replace

from circle_rewrite.codegen.c.syntax import block, c_type
from circle_rewrite.codegen.kernels.interface import Kernel
from circle_rewrite.codegen.kernels.portable import PORTABLE

_AREAS, _AREA_BYTES = 6, 1 << 17
_FENCES = """
#define AREA(n) (%(start)du + (n) * %(size)du)
#define MPU ((volatile uint32_t *)0xE000ED94)

/* The first KB of each area is a fence. In Armv8, it is overlapping regions that fault. */
static inline void raise_fences(void) {
    for (uint32_t n = 0; n <= %(count)d; n++) {
        MPU[1] = n;
#ifdef __ARM_FEATURE_MVE
        MPU[2] = AREA(n) | 3, MPU[3] = (AREA(n) + 992) | 1;
        MPU[1] = 7, MPU[2] = AREA(0) | 3, MPU[3] = AREA(8) | 1;
#else
        MPU[2] = AREA(n), MPU[3] = 9 << 1 | 1;
#endif
    }
    MPU[0] = 5;
}

static inline void *fenced(uint32_t area, size_t bytes, int is_at_end) {
    if (!MPU[0]) raise_fences();
    return (void *)(is_at_end ? AREA(area + 1) - bytes : AREA(area) + 1024);
}
"""


def with_fences(core, board):
    kernels = [each if each in PORTABLE.kernels else Fenced(each) for each in core.kernels]
    numbers = {"start": board.ram_start + (12 << 20), "size": _AREA_BYTES, "count": _AREAS}
    chosen = {layer: Fenced(kernel) for layer, kernel in core.chosen.items()}
    preamble = core.preamble + _FENCES % numbers
    return replace(core, kernels=tuple(kernels), preamble=preamble, chosen=chosen)


class Fenced(Kernel):
    """Its calls take turns at the two ends of each area."""

    def __init__(self, kernel):
        self.kernel, self.computes, self.applies_table = (
            kernel,
            kernel.computes,
            kernel.applies_table,
        )

    def accepts(self, layer):
        return self.kernel.accepts(layer)

    def cost(self, layer, core):
        return self.kernel.cost(layer, core)

    def emit(self, layer, call):
        if len(layer.inputs) > _AREAS - 2 or len(layer.outputs) > 1:
            return self.kernel.emit(layer, call)
        lines, inputs = ["static int turn;", "turn = !turn;"], []
        for area, (access, given) in enumerate(zip(layer.inputs, call.inputs, strict=True)):
            kind, rows = c_type(access.tensor.dtype), access.index.shape[1]
            size = (access.row_size + sum(access.margins)) * access.tensor.item_bytes
            if access.is_span:
                rows, size = 1, rows * size
            source = f"{given}[k]" if access.is_window else given
            place = f"(char *)fenced({area}, {rows * size}, turn) + k * {size}"
            copy = f"(const {kind} *)memcpy({place}, {source}, {size})"
            if access.is_window:
                copy = f"{source} ? {copy} : NULL"
            lines += [
                f"const {kind} *copy{area}[{rows}];",
                f"for (int k = 0; k < {rows}; k++) copy{area}[k] = {copy};",
            ]
            inputs.append(f"copy{area}" if access.is_window else f"copy{area}[0]")
        kind, size = (
            c_type(layer.output.tensor.dtype),
            layer.output.row_size * layer.output.tensor.item_bytes,
        )
        scratch = -(-self.cost(layer, call.core).scratch // 8) * 8
        inner = replace(
            call,
            inputs=inputs,
            outputs=["result"],
            scratch=f"((uint8_t *)fenced({_AREAS - 1}, {scratch}, turn))",
        )
        lines += [
            f"{kind} *result = ({kind} *)fenced({_AREAS - 2}, {size}, turn);",
            *self.kernel.emit(layer, inner),
            f"memcpy({call.outputs[0]}, result, {size});",
        ]
        return block("", lines)
