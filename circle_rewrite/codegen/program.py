"""From a model to its two C files and their figures."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from circle_rewrite.codegen.c.header import header_text
from circle_rewrite.codegen.c.source import Source
from circle_rewrite.codegen.kernels.interface import Core
from circle_rewrite.codegen.kernels.portable import PORTABLE
from circle_rewrite.codegen.layers import Custom
from circle_rewrite.codegen.lowering import Network, lower
from circle_rewrite.codegen.lowering.context import sizes
from circle_rewrite.codegen.pricing import parts_of, price
from circle_rewrite.codegen.rows import Layer, Place, Tensor
from circle_rewrite.codegen.schedule import Schedule, find_schedule
from circle_rewrite.codegen.schedule.search import ALIGNMENT
from circle_rewrite.errors import UsageError
from circle_rewrite.ir import DType, Model
from circle_rewrite.targets.c_source import identifier

_SYSTEM_HEADERS = ("arm_mve", "features", "math", "stddef", "stdint", "string", "strings")
"""Those that the generated files include, themselves or through the C library."""


class Port(NamedTuple):
    dtype: DType
    shape: tuple[int, ...]


class LayerCost(NamedTuple):
    kind: str
    name: str
    kernel: str
    instructions: int
    is_portable: bool
    """The core has no kernel of its own for it."""


@dataclass(frozen=True)
class Program:
    """A model as C."""

    stem: str
    """The name of its files, without .c and .h."""
    name: str
    """What its identifiers start with."""
    source: str = field(repr=False)
    header: str = field(repr=False)
    arena: int
    state: int
    flash: int
    """Its constants, and an estimate of its code without the C library's."""
    instructions: int
    """An estimate for one call, with both sides of each branch."""
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    layers: tuple[LayerCost, ...] = field(repr=False)
    """In the order of their numbers in the source."""
    custom_operators: tuple[str, ...]
    """Those that the firmware has to supply."""

    @property
    def ram(self) -> int:
        return self.arena + self.state


def generate(
    model: Model,
    stem: str = "net",
    max_ram: int | None = None,
    slowdown: float | None = None,
    core: Core = PORTABLE,
) -> Program:
    """The C for a model that is lowered for TFLite Micro. Raises NotCompilable.

    It is the fastest whose arena and state fit `max_ram`, or if none does, the smallest. No
    schedule takes more than 1 + `slowdown` times the instructions of the fastest: 3% by default,
    and any with a `max_ram`.
    """
    return Draft(lower(model), core, max_ram, slowdown).program(stem)


class Draft:
    """A network with its kernels and its schedule. The arguments are those of `generate`."""

    def __init__(
        self, network: Network, core: Core, max_ram: int | None, slowdown: float | None = None
    ) -> None:
        self.network, self.core = network, core
        forms = [form for layer in network.layers for form in layer.forms]
        self._parts = {layer: parts_of(layer, core) for layer in forms}
        self._prices = {layer: price(layer, self._parts[layer]) for layer in forms}
        self._state, self.state_bytes = _state_offsets(network.layers)
        self._limits = max_ram, slowdown

    @cached_property
    def schedule(self) -> Schedule:
        return self.scheduled(*self._limits)

    def scheduled(self, max_ram: int | None, slowdown: float | None = None) -> Schedule:
        max_arena = None if max_ram is None else max(max_ram - self.state_bytes, 0)
        layers, inputs, outputs, _ = self.network
        return find_schedule(layers, inputs, outputs, self._prices, max_arena, slowdown)

    @property
    def least_instructions(self) -> float:
        """Those of the fastest schedule."""
        layers = self.network.layers
        return sum(min(self._prices[form].instructions for form in each.forms) for each in layers)

    def program(self, stem: str) -> Program:
        if not stem.isprintable() or set(stem) & set("\"'\\/") or "??" in stem:
            raise UsageError(f"C cannot include a header with the name {stem + '.h'!r}")
        if stem.lower() in _SYSTEM_HEADERS:
            raise UsageError(f"{stem}.h would hide the C library's header: choose another name")
        name, schedule, parts, state = (
            identifier(stem),
            self.schedule,
            self._parts,
            self.state_bytes,
        )
        source = Source(name, self.core, self.network, schedule, self._state, parts)
        customs = [layer for layer in self.network.layers if isinstance(layer, Custom)]
        summary = (
            f"{schedule.arena} bytes of arena and {state} of state, with {self.core.name} kernels."
        )
        unpacked, graph = replace(self.core, chosen={}), self.network.graph
        return Program(
            stem=stem,
            name=name,
            source=source.text(f"{stem}.h", summary),
            header=header_text(name, graph, schedule.arena, state, customs),
            arena=schedule.arena,
            state=state,
            flash=source.flash,
            instructions=round(schedule.instructions),
            inputs=tuple(Port(value.dtype, sizes(value)) for value in graph.inputs),
            outputs=tuple(Port(value.dtype, sizes(value)) for value in graph.outputs),
            layers=tuple(
                LayerCost(
                    layer.kind,
                    layer.name,
                    type(parts[layer][0].kernel).__name__,
                    round(self._prices[layer].instructions),
                    unpacked.kernel_for(layer) in PORTABLE.kernels,
                )
                for run in schedule.runs
                for layer in run.layers
                if parts[layer]
            ),
            custom_operators=tuple(dict.fromkeys(layer.kind for layer in customs)),
        )


def _state_offsets(layers: list[Layer]) -> tuple[dict[Tensor, int], int]:
    tensors = dict.fromkeys(access.tensor for layer in layers for access in layer.accesses)
    offsets, end = {}, 0
    for tensor in tensors:
        if tensor.place is Place.STATE and not tensor.turning:
            alignment = max(tensor.item_bytes, 4)
            offsets[tensor] = -(-end // alignment) * alignment
            end = offsets[tensor] + tensor.bytes
    return offsets, -(-end // ALIGNMENT) * ALIGNMENT
