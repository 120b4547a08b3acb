"""A chain of elementwise operators as one loop, and the call of a custom operator."""

import math

import numpy as np

from circle_rewrite.codegen.c.syntax import c_type, literal, loop, sum_of
from circle_rewrite.codegen.kernels.interface import Call, Core, Cost, Kernel
from circle_rewrite.codegen.kernels.portable.expressions import expression
from circle_rewrite.codegen.layers import Custom, Elementwise
from circle_rewrite.codegen.lowering.context import blaming, known
from circle_rewrite.ir import Node, Value
from circle_rewrite.targets.c_source import identifier

_FLOAT_INSTRUCTIONS = {
    "QUANTIZE": 19, "EXP": 70, "LOG": 70, "LOGISTIC": 85, "TANH": 110, "SIN": 70, "COS": 70,
    "ELU": 50, "POW": 200, "FLOOR_MOD": 90, "FLOOR_DIV": 600, "ROUND": 50, "FLOOR": 25, "CEIL": 25,
    "ADD": 7, "SUB": 7, "MUL": 7, "DIV": 7,
}  # fmt: skip
_QUANTIZED_INSTRUCTIONS = {"ADD": 31, "SUB": 31, "SQUARED_DIFFERENCE": 33, "DIV": 150, "RSQRT": 260}


def _instructions(node: Node) -> int:
    if node.operands[0].quantization and not node.output.dtype.is_float:
        return _QUANTIZED_INSTRUCTIONS.get(node.kind, 16)
    return _FLOAT_INSTRUCTIONS.get(node.kind, 3)


class AnyElementwise(Kernel[Elementwise]):
    computes = Elementwise

    def cost(self, layer: Elementwise, core: Core) -> Cost:
        each = [_instructions(node) for node in layer.nodes]
        body = 3 + len(layer.inputs) + sum(each)
        instructions = math.prod(layer.shape) * body + 6 * math.prod(layer.shape[:-1]) + 10
        code = 16 * len(layer.shape) + 4 * len(layer.inputs) + sum(5 * min(n, 32) for n in each)
        return Cost(instructions, inline_code=code)

    def emit(self, layer: Elementwise, call: Call) -> list[str]:
        indices = [f"i{axis}" for axis in range(len(layer.shape))]
        names: dict[Value, str] = {}
        lines = []

        def define(value: Value, text: str) -> None:
            names[value] = f"v{len(names)}"
            lines.append(f"const {c_type(value.dtype)} {names[value]} = {text};")

        for value, pointer, strides in zip(layer.operands, call.inputs, layer.strides, strict=True):
            place = sum_of(*zip(strides, indices, strict=True))
            define(value, f"{pointer}[{place}]")
        for node in layer.nodes:
            for value in node.operands:
                if value not in names:
                    define(value, literal(known(value, "operand").item()))
            with blaming(node):
                text = expression(node, [names[value] for value in node.operands], call)
            define(node.output, text)
        steps = [math.prod(layer.shape[axis + 1 :]) for axis in range(len(indices))]
        place = sum_of(*zip(steps, indices, strict=True))
        lines.append(f"{call.outputs[0]}[{place}] = {names[layer.nodes[-1].output]};")
        for index, count in reversed(list(zip(indices, layer.shape, strict=True))):
            lines = loop(index, count, lines)
        return lines


def custom_function(prefix: str, layer: Custom) -> str:
    return f"{prefix}_custom_{identifier(layer.node.kind)}"


class CustomCall(Kernel[Custom]):
    computes = Custom

    def cost(self, layer: Custom, core: Core) -> Cost:
        return Cost(20, inline_code=30)

    def emit(self, layer: Custom, call: Call) -> list[str]:
        given = layer.node.custom_options
        options = np.frombuffer(given.view if given else b"", np.uint8)
        stored = call.array("options", options) if options.size else "NULL"
        function = custom_function(call.unit.prefix, layer)
        return [
            f"const void *const inputs[] = {literal(call.inputs or ['NULL'])};",
            f"void *const outputs[] = {literal(call.outputs or ['NULL'])};",
            f"{function}({layer.instance}, inputs, outputs, {stored}, {options.size});",
        ]
