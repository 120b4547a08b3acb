"""The body of the invoke function: each run's layers in their order, within loops and branches."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from circle_rewrite.codegen.c.indices import STEP
from circle_rewrite.codegen.c.syntax import INDENT, loop
from circle_rewrite.codegen.c.unit import Unit
from circle_rewrite.codegen.rows import Flow, Layer
from circle_rewrite.codegen.schedule import Run
from circle_rewrite.ir import Array

_LONG_ORDER = 1024
_LONGEST_PERIOD = 4096


class Callee(NamedTuple):
    name: str
    parameters: list[str]
    title: str

    def called(self, step: str) -> str:
        arguments = (step if each == STEP else each for each in self.parameters)
        return f"{self.name}({', '.join(arguments)});"


class Body:
    def __init__(self, unit: Unit, callees: Mapping[Layer, Callee]) -> None:
        self.lines: list[str] = []
        self.counters = 0
        """The size of `next`, which holds the next step of each layer of a run."""
        self._unit, self._callees, self._depth = unit, callees, 0

    def control(self, flow: Flow, condition: str, title: str) -> None:
        self._depth -= flow in (Flow.REPEAT, Flow.ELSE, Flow.END_IF)
        line = {
            Flow.LOOP: f"for (;;) {{ /* {title} */",
            Flow.EXIT_UNLESS: f"if (!*({condition})) break;",
            Flow.IF: f"if (*({condition})) {{ /* {title} */",
            Flow.ELSE: "} else {",
        }.get(flow, "}")
        self._add([line])
        self._depth += flow in (Flow.LOOP, Flow.IF, Flow.ELSE)

    def run(self, run: Run) -> None:
        first = self._callees[run.layers[0]]
        if len(run.layers) > 1:
            self._add(self._fused(run))
        elif len(run.order) == 1:
            self._add([f"{first.called('0')} /* {first.title} */"])
        else:
            opening = f"for (int32_t {STEP} = 0; {STEP} < {len(run.order)}; {STEP}++)"
            self._add([f"{opening} {first.called(STEP)} /* {first.title} */"])

    def _fused(self, run: Run) -> list[str]:
        callees = [self._callees[layer] for layer in run.layers]
        cases = [
            f"case {i}: {callee.called(f'next[{i}]++')} break; /* {callee.title} */"
            for i, callee in enumerate(callees)
        ]
        start, period, skipped = _repetition(run.order)
        stored = np.delete(run.order, slice(start + period, start + period + skipped))
        order = self._unit.array(f"{callees[0].name}_order", stored.astype(np.uint8))
        entry = "i"
        if skipped:
            end = start + period + skipped
            entry = (
                f"i < {start} ? i : i < {end} ? {start} + (i - {start}) % {period} : i - {skipped}"
            )
        switch = [f"switch ({order}[{entry}]) {{", *cases, "}"]
        lines = loop("i", len(run.order), switch)
        if any(STEP in callee.parameters for callee in callees):
            self.counters = max(self.counters, len(callees))
            lines.insert(0, "memset(next, 0, sizeof next);")
        return ["/* Fused: each layer computes a row when the next needs it. */", *lines]

    def _add(self, lines: list[str]) -> None:
        self.lines += [INDENT * self._depth + line for line in lines]


def _repetition(order: Array) -> tuple[int, int, int]:
    """Where a long order starts to repeat, with what period, and how many entries that saves."""
    best, middle = (0, 0, 0), len(order) // 2
    if len(order) >= _LONG_ORDER:
        for period in range(1, min(_LONGEST_PERIOD, len(order) // 4)):
            if (order[middle - period : middle] == order[middle : middle + period]).all():
                breaks = np.flatnonzero(order[period:] != order[:-period])
                start = int(breaks[breaks < middle - period].max(initial=-1)) + 1
                stop = int(breaks[breaks >= middle].min(initial=len(order) - period))
                if (skipped := (stop - start) // period * period) > best[2]:
                    best = start, period, skipped
                if skipped > len(order) * 0.9:
                    break
    return best if best[2] > _LONG_ORDER // 4 else (0, 0, 0)
