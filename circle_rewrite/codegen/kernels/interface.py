"""What a kernel is, what it is given to write its call, and what a core is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from circle_rewrite.codegen.c import indices
from circle_rewrite.codegen.c.syntax import literal
from circle_rewrite.codegen.c.unit import Unit
from circle_rewrite.codegen.lowering.context import refuse
from circle_rewrite.codegen.rows import Layer
from circle_rewrite.ir import Array

L = TypeVar("L", bound=Layer)


class Cost(NamedTuple):
    instructions: float
    """Of one step."""
    scratch: int = 0
    """Bytes of the arena, aligned to 8, that it needs during a step. Nothing in them lasts."""
    inline_code: int = 0
    """Bytes of flash for statements that are written out for each layer. Constants and
    functions are counted as they are written."""


class Kernel(ABC, Generic[L]):
    """One way to compute a step of some layers. A core takes the cheapest that accepts."""

    computes: ClassVar[type[Layer]]
    applies_table = False
    """It sees to `layer.table` itself. Otherwise a look-up follows it."""

    def accepts(self, layer: L) -> bool:
        return True

    @abstractmethod
    def cost(self, layer: L, core: Core) -> Cost: ...

    @abstractmethod
    def emit(self, layer: L, call: Call) -> list[str]:
        """Packs the layer's constants, and gives the statements of one step."""


@dataclass(frozen=True)
class Core:
    """The kernels for one kind of processor."""

    name: str
    kernels: tuple[Kernel[Any], ...]
    files: tuple[Path, ...]
    """The C files that hold their definitions."""
    preamble: str = ""
    """Further includes, and an #error for a build that cannot run them."""
    chosen: Mapping[Layer, Kernel[Any]] = field(default_factory=dict)
    """The layers that do not get the fastest kernel."""

    def extended(
        self, name: str, kernels: Sequence[Kernel[Any]], folder: Path, preamble: str = ""
    ) -> Core:
        """With more kernels, whose C is in the folder. Those here remain for all other layers."""
        files = (*self.files, *sorted(folder.glob("*.[ch]")))
        return Core(name, (*kernels, *self.kernels), files, self.preamble + preamble)

    def kernel_for(self, layer: Layer) -> Kernel[Any]:
        if layer in self.chosen:
            return self.chosen[layer]
        able = [k for k in self.kernels if isinstance(layer, k.computes) and k.accepts(layer)]
        if not able:
            types = dict.fromkeys(str(access.tensor.dtype) for access in layer.accesses)
            refuse(f"there is no kernel for {' and '.join(types)}")
        return min(able, key=lambda kernel: kernel.cost(layer, self).instructions)

    def cost(self, layer: Layer) -> Cost:
        return self.kernel_for(layer).cost(layer, self)


@dataclass(frozen=True)
class Call:
    """Where a kernel finds its operands in one step, and how it gets C and constants.

    Each operand is a C expression: a pointer to the row, or for a window an array of pointers.
    Rows are aligned to their element only. Results never overlap operands.
    """

    unit: Unit
    core: Core
    stem: str
    """Of the names of this layer's constants."""
    inputs: Sequence[str]
    outputs: Sequence[str]
    scratch: str = "NULL"
    """A `uint8_t *`."""
    parameters: Mapping[str, Any] = field(default_factory=dict)

    def given(self, **parameters: Any) -> Call:
        """With values for the upper-case words of the C files: types, numbers or other names."""
        return replace(self, parameters={**self.parameters, **parameters})

    def c(self, text: str) -> str:
        """A statement or expression. The definitions that it names go into the generated file."""
        return self.unit.library.resolve(text, self.parameters)

    def of(self, function: str, *arguments: Any, size: int) -> str:
        """The statement that calls a function, which takes `size` bytes of flash."""
        self.unit.function_sizes.setdefault(name := self.c(function), size)
        return f"{name}({', '.join(map(literal, arguments))});"

    @property
    def operands(self) -> list[str]:
        return [*self.inputs, *self.outputs]

    def array(self, role: str, numbers: Array, alignment: int = 1) -> str:
        """The name of these numbers in flash."""
        return self.unit.array(f"{self.stem}_{role}", numbers, alignment)

    def record(self, struct: str, **fields: Any) -> str:
        """The address of a constant struct. It holds no pointer, which a loader would write."""
        return "&" + self.unit.record(f"{self.stem}_{struct}", struct, self.c(struct), fields)

    def records(self, struct: str, **columns: Array) -> str:
        """The name of an array of constant structs."""
        return self.unit.records(f"{self.stem}_{struct}", struct, self.c(struct), columns)

    def of_step(self, numbers: Array, matters: Array | None = None) -> str:
        """An expression for the number that belongs to the current step."""
        matters = np.ones(len(numbers), bool) if matters is None else matters
        return indices.of_step(numbers, matters, self.step_table)

    def when(self, holds: Array) -> str | None:
        """A condition for the steps at which this holds. None if it always does."""
        return indices.condition(holds, self.step_table)

    def step_table(self, numbers: Array) -> str:
        return self.array("steps", numbers)

    def delegate(
        self, part: Layer, inputs: list[str], outputs: list[str], scratch: str
    ) -> list[str]:
        """The statements of the core's best kernel for a part of this layer."""
        call = replace(self, inputs=inputs, outputs=outputs, scratch=scratch, parameters={})
        return self.core.kernel_for(part).emit(part, call)
