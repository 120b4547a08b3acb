"""The C function of a layer: it finds the rows of one step, and calls the kernel."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from circle_rewrite.codegen.c import indices
from circle_rewrite.codegen.c.indices import STEP
from circle_rewrite.codegen.c.syntax import block, c_type, loop, sum_of
from circle_rewrite.codegen.c.unit import Unit
from circle_rewrite.codegen.kernels.interface import Call, Core
from circle_rewrite.codegen.lowering.context import blaming
from circle_rewrite.codegen.pricing import MOST_STACKED_ROWS, Part, pointer_count, pointer_scratch
from circle_rewrite.codegen.rows import NO_ROW, Access, Layer, Place, Tensor
from circle_rewrite.codegen.schedule import Schedule

_FUNCTION_BYTES, _OPERAND_BYTES, _WINDOW_BYTES, _RING_BYTES, _MARGIN_BYTES = 22, 10, 14, 18, 12
_PARAMETERS = {"arena": "uint8_t *", "state": "uint8_t *", STEP: "int32_t "}


class Functions:
    def __init__(
        self, unit: Unit, core: Core, schedule: Schedule, state: Mapping[Tensor, int]
    ) -> None:
        self.texts: list[str] = []
        self.code_bytes = 0
        self._unit, self._core, self._schedule = unit, core, schedule
        self._offsets = {**schedule.offsets, **state}
        self._padding: dict[tuple[str, int], int] = {}
        """The longest row of padding of each type and fill, in elements."""
        for run in schedule.runs:
            for access in (access for layer in run.layers for access in layer.inputs):
                if access.fill is not None and (access.index == NO_ROW).any():
                    key = c_type(access.tensor.dtype), access.fill
                    size = access.row_size + sum(access.margins)
                    self._padding[key] = max(size, self._padding.get(key, 0))

    def add(
        self, layer: Layer, parts: Sequence[Part], name: str, title: str, scratch: int
    ) -> list[str]:
        """Writes the function, and gives the parameters that it turned out to need."""
        inputs, outputs = _names("in", layer.inputs), _names("out", layer.outputs)
        own = f"(arena + {scratch + pointer_scratch(layer)})"
        call = Call(self._unit, self._core, name, inputs, outputs, own)
        lines = []
        for access, variable in zip(layer.inputs, inputs, strict=True):
            if access.is_window:
                lines += self._window(access, variable, call, scratch)
            else:
                kind = f"const {c_type(access.tensor.dtype)} *"
                lines.append(f"{kind}{variable} = {self.pointer(access, call, kind)};")
        for access, variable in zip(layer.outputs, outputs, strict=True):
            kind = f"{c_type(access.tensor.dtype)} *"
            lines.append(f"{kind}{variable} = {self.pointer(access, call, kind)};")
            lines += self._margins(access, variable, call)
        for part in parts:
            with blaming(layer):
                lines += part.kernel.emit(part.layer, call)
            self.code_bytes += part.cost.inline_code
            call = Call(self._unit, self._core, name, outputs[:1], outputs[:1], own)
        self.code_bytes += _FUNCTION_BYTES + _OPERAND_BYTES * len(layer.accesses)
        words = set(re.findall(r"\w+", "\n".join(lines)))
        needed = [parameter for parameter in _PARAMETERS if parameter in words]
        listed = ", ".join(_PARAMETERS[parameter] + parameter for parameter in needed) or "void"
        start = f"{call.c('NOT_INLINED')} static void {name}({listed})"
        self.texts.append("\n".join([f"/* {title} */", *block(start, lines)]))
        return needed

    def pointer(self, access: Access, call: Call, kind: str) -> str:
        """To the one row of a step. Where the step has none, to some row."""
        rows = access.index[:, 0]
        if self._is_ring(access.tensor) and self._schedule.slots[access.tensor] == 1:
            row = "0"
        elif (rows == NO_ROW).any():
            row = call.of_step(rows, rows != NO_ROW)
            row = row if row.isdigit() else f"{call.when(rows != NO_ROW)} ? {row} : 0"
        else:
            row = call.of_step(rows)
        return self._address(access, row, call, kind)

    def _address(self, access: Access, row: str, call: Call, kind: str) -> str:
        tensor = access.tensor
        if turning := tensor.turning:
            head = f"*(const int32_t *)(state + {self._offsets[turning.head]})"
            terms = (
                [(int(row) + turning.first, "")]
                if row.isdigit()
                else [(1, _grouped(row)), (turning.first, "")]
            )
            tensor = turning.slots
            row = f"(uint32_t)({sum_of((1, head), *terms)}) % {tensor.rows}"
            self.code_bytes += _RING_BYTES
        elif self._is_ring(tensor):
            slots = self._schedule.slots[tensor]
            if row.isdigit() or slots == 1:
                row = str(int(row) % slots) if slots > 1 else "0"
            else:
                row = f"(uint32_t){_grouped(row)} % {slots}"
                self.code_bytes += _RING_BYTES
        if tensor.data is not None and tensor.place is Place.FLASH:
            base, first, pitch = call.array("constant", tensor.data), 0, access.row_size
        else:
            base = tensor.place.value
            first = (
                self._offsets[tensor] + (tensor.margins[0] - access.margins[0]) * tensor.item_bytes
            )
            pitch = (access.row_size + sum(tensor.margins)) * tensor.item_bytes
        if row.isdigit():
            address = sum_of((1, base), (first + int(row) * pitch, ""))
        else:
            row = row if row.startswith("(uint32_t)") else _grouped(row)
            address = sum_of((1, base), (first, ""), (pitch, row))
        return address if tensor.place is Place.FLASH else f"({kind}){call.c('row_at')}({address})"

    def _is_ring(self, tensor: Tensor) -> bool:
        return self._schedule.slots.get(tensor, tensor.rows) < tensor.rows

    def _window(self, access: Access, variable: str, call: Call, scratch: int) -> list[str]:
        dtype, count = c_type(access.tensor.dtype), pointer_count(access)
        kind, is_padded = f"const {dtype} *", bool((access.index == NO_ROW).any())
        if count == 1 and not is_padded:
            return [f"{kind}const {variable}[1] = {{{self.pointer(access, call, kind)}}};"]
        self.code_bytes += _WINDOW_BYTES * min(count, 4)
        pointer = self._address(access, "row", call, kind)
        if is_padded:
            pointer = f"row < 0 || row >= {access.rows} ? {self._padding_row(access)} : {pointer}"
        body = [f"{variable}[k] = {pointer};"]
        if "row" in re.findall(r"\w+", pointer):
            row = indices.of_window(access.index, access.rows, call.step_table)
            body.insert(0, f"const int32_t row = {row};")
        declaration = f"{kind}{variable}[{count}];"
        if count > MOST_STACKED_ROWS:
            declaration = f"{kind}*{variable} = ({kind}*)(arena + {scratch});"
        return [declaration, *loop("k", count, body)]

    def _padding_row(self, access: Access) -> str:
        if access.fill is None:
            return "NULL"
        tensor = access.tensor
        size = self._padding[c_type(tensor.dtype), access.fill] * tensor.item_bytes
        row = np.full(size, access.fill, np.uint8).view(tensor.dtype.numpy)
        return self._unit.array("padding_row", row, alignment=4)

    def _margins(self, access: Access, variable: str, call: Call) -> list[str]:
        """They are filled as a row is first written. A ring keeps them from then on."""
        tensor = access.tensor
        starts = f"{variable} - {tensor.margins[0]}", f"{variable} + {access.row_size}"
        lines = [
            f"memset({start}, {tensor.fill}, {size * tensor.item_bytes});"
            for start, size in zip(starts, tensor.margins, strict=True)
            if size
        ]
        self.code_bytes += _MARGIN_BYTES * len(lines)
        if lines and self._is_ring(tensor):
            return block(
                f"if ({call.when(access.index[:, 0] < self._schedule.slots[tensor])})", lines
            )
        return lines


def _names(stem: str, accesses: Sequence[Access]) -> list[str]:
    return [stem] if len(accesses) == 1 else [f"{stem}{i}" for i in range(len(accesses))]


def _grouped(text: str) -> str:
    return text if re.fullmatch(r"\w+(\[\w+\])?", text) else f"({text})"
