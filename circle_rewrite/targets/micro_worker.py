"""Runs a model on TFLite Micro. As a script, it does so in a process that the runtime may abort.

It imports nothing of this package, so that it starts quickly.
"""

import os
import pickle
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

ARENA_BYTES = 1 << 30
"""Only the pages that a model touches become memory."""


def run(model: str | bytes, series: list[Any], outputs: int) -> tuple[list[Any], int | None]:
    """For each series the outputs of each call or an error message, and the arena's used bytes."""
    from tflite_micro.python.tflite_micro.runtime import Interpreter

    content = Path(model).read_bytes() if isinstance(model, str) else model
    outcomes: list[Any] = []
    arena = None
    for _, calls in series:
        with _captured_log() as log:
            try:
                interpreter = Interpreter.from_bytes(content, arena_size=ARENA_BYTES)
                outcomes.append([_call(interpreter, inputs, outputs) for inputs in calls])
                interpreter.print_allocations()
                arena = int(re.findall(r"Arena allocation total (\d+)", _text(log))[0])
            except (RuntimeError, ValueError, MemoryError) as error:
                outcomes.append(_text(log) or str(error))
    return outcomes, arena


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


if __name__ == "__main__":
    with os.fdopen(os.dup(1), "wb") as answers:
        os.dup2(2, 1)
        pickle.dump(run(*pickle.load(sys.stdin.buffer)), answers)
