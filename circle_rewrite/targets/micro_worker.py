"""Runs a model on TFLite Micro. `isolated.py` calls it in a process that the runtime may abort.

It imports nothing of this package, so that it starts quickly.
"""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

ARENA_BYTES = 1 << 30
"""Only the pages that a model touches become memory."""


def run(model: str | bytes, series: list[Any], *_: Any) -> list[Any]:
    """For each series, the outputs of each call, or the runtime's error message.

    A series without calls gives the bytes of the arena that the runtime used.
    """
    from tflite_micro.python.tflite_micro import runtime

    content = Path(model).read_bytes() if isinstance(model, str) else model
    outputs = runtime.schema_fb.Model.GetRootAs(content).Subgraphs(0).OutputsLength()
    outcomes: list[Any] = []
    for _, calls in series:
        with _captured_log() as log:
            try:
                interpreter = runtime.Interpreter.from_bytes(content, arena_size=ARENA_BYTES)
                results = [_call(interpreter, inputs, outputs) for inputs in calls]
                outcomes.append(results or _used_arena(interpreter, log))
            except (RuntimeError, ValueError, MemoryError) as error:
                outcomes.append(_text(log) or str(error))
    return outcomes


def _used_arena(interpreter: Any, log: IO[bytes]) -> int:
    interpreter.print_allocations()
    return int(re.findall(r"Arena allocation total (\d+)", _text(log))[0])


def _call(interpreter: Any, inputs: dict[int, Any], outputs: int) -> dict[int, Any]:
    for position, array in inputs.items():
        interpreter.set_input(np.asarray(array, order="C"), position)
    interpreter.invoke()
    return {position: interpreter.get_output(position).copy() for position in range(outputs)}


@contextmanager
def _captured_log() -> Iterator[IO[bytes]]:
    """The runtime says what is wrong, and how large its arena is, only on standard error."""
    with tempfile.TemporaryFile() as log, open(os.dup(2), "wb") as standard_error:
        os.dup2(log.fileno(), 2)
        try:
            yield log
        finally:
            os.dup2(standard_error.fileno(), 2)


def _text(log: IO[bytes]) -> str:
    log.seek(0)
    return " ".join(log.read().decode(errors="replace").split())
