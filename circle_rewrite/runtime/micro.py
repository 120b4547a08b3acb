"""TFLite Micro with its reference kernels, from the tflite-micro wheel."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from circle_rewrite.runtime.base import (
    PLAIN,
    Outcome,
    RunError,
    RunOptions,
    Runtime,
    Series,
    Tensors,
    content_of,
)
from circle_rewrite.runtime.worker import captured_log, in_worker, text_of

LIBRARY = "tflite_micro.python.tflite_micro.runtime"
_ARENA_BYTES = 1 << 30
"""Only the pages that a model touches become memory."""


class Micro(Runtime):
    """It runs the main graph only, at its stored sizes."""

    def run(
        self, model: str | bytes, series: Sequence[Series], options: RunOptions = PLAIN
    ) -> list[Outcome]:
        return in_worker(LIBRARY, self.timeout, _run, model, series)

    def arena(self, model: str | bytes) -> int:
        """The bytes of the arena that the runtime uses, head and tail. Raises RunError."""
        log = in_worker(LIBRARY, self.timeout, _allocation_log, model)
        if not (total := re.search(r"Arena allocation total (\d+)", log)):
            raise RunError(log)
        return int(total[1])


def _run(model: str | bytes, series: Sequence[Series]) -> list[Outcome]:
    from tflite_micro.python.tflite_micro import runtime

    content = content_of(model)
    outputs = runtime.schema_fb.Model.GetRootAs(content).Subgraphs(0).OutputsLength()
    outcomes: list[Outcome] = []
    for _, calls in series:
        with captured_log() as log:
            try:
                interpreter = runtime.Interpreter.from_bytes(content, arena_size=_ARENA_BYTES)
                outcomes.append([_call(interpreter, inputs, outputs) for inputs in calls])
            except (RuntimeError, ValueError, MemoryError) as error:
                outcomes.append(text_of(log) or str(error))
    return outcomes


def _allocation_log(model: str | bytes) -> str:
    from tflite_micro.python.tflite_micro.runtime import Interpreter

    with captured_log() as log:
        with suppress(RuntimeError):  # The log says why.
            Interpreter.from_bytes(content_of(model), arena_size=_ARENA_BYTES).print_allocations()
        return text_of(log)


def _call(interpreter: Any, inputs: Tensors, outputs: int) -> Tensors:
    for position, array in inputs.items():
        interpreter.set_input(np.asarray(array, order="C"), position)
    interpreter.invoke()
    return {position: interpreter.get_output(position).copy() for position in range(outputs)}
