"""A user's own board or simulator, behind a command. `docs/devices.md` gives the protocol."""

import io
import json
import math
import shlex
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from circle_rewrite.formats import from_bytes
from circle_rewrite.ir import Value, hint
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

_LONGEST_MESSAGE = 300


class Measurement(NamedTuple):
    """What the device reports of its last call. It may leave out any of it."""

    arena_bytes: int | None = None
    ticks: int | None = None
    operator_ticks: list[int] | None = None


@dataclass(frozen=True, kw_only=True)
class Runner(Runtime):
    """It runs the main graph only, at its stored sizes."""

    command: str

    def run(
        self, model: str | bytes, series: Sequence[Series], options: RunOptions = PLAIN
    ) -> list[Outcome]:
        outcomes: list[Outcome] = []
        for each in series:
            try:
                outcomes.append(self.measure(model, each.calls)[0])
            except RunError as error:
                outcomes.append(str(error))
        return outcomes

    def measure(
        self, model: str | bytes, calls: Sequence[Tensors]
    ) -> tuple[list[Tensors], Measurement]:
        """The outputs of each call in a row, and the device's figures. Raises RunError."""
        content = content_of(model)
        with TemporaryDirectory() as folder:
            files = [Path(folder, name) for name in ("model.tflite", "inputs.bin", "outputs.bin")]
            inputs = (call[position].tobytes() for call in calls for position in sorted(call))
            for file, data in zip(files, (content, b"".join(inputs), b""), strict=True):
                file.write_bytes(data)
            printed = self._execute([*map(str, files), str(len(calls))])
            written = files[2].read_bytes()
        return _unpacked(written, from_bytes(content).main.outputs, len(calls)), _figures(printed)

    def _execute(self, arguments: list[str]) -> str:
        try:
            done = subprocess.run(
                [*shlex.split(self.command), *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=self.timeout,
                errors="replace",
            )
        except subprocess.TimeoutExpired as error:
            raise RunError(f"the runner did not finish within {self.timeout:g} s") from error
        except OSError as error:
            raise RunError(f"the runner does not start: {error}") from error
        if done.returncode:
            said = " ".join((done.stderr or done.stdout).split())[-_LONGEST_MESSAGE:]
            raise RunError(f"the runner exited with status {done.returncode}: {said}")
        return done.stdout


def _unpacked(written: bytes, outputs: Sequence[Value], calls: int) -> list[Tensors]:
    shapes = [tuple(map(hint, value.shape or ())) for value in outputs]
    sizes = [v.dtype.bytes_for(math.prod(s)) for v, s in zip(outputs, shapes, strict=True)]
    if len(written) != calls * sum(sizes):
        raise RunError(f"the runner wrote {len(written):,} bytes, not {calls * sum(sizes):,}")
    stream, layout = io.BytesIO(written), list(zip(outputs, shapes, sizes, strict=True))
    return [
        {
            position: np.frombuffer(stream.read(size), value.dtype.numpy).reshape(shape)
            for position, (value, shape, size) in enumerate(layout)
        }
        for _ in range(calls)
    ]


def _figures(printed: str) -> Measurement:
    """From the last line that looks like a JSON object. A device may log other things."""
    last = [line for line in printed.splitlines() if line.lstrip().startswith("{")][-1:]
    try:
        given = json.loads(last[0]) if last else {}
        arena, ticks = (given.get(key) and int(given[key]) for key in ("arena_bytes", "ticks"))
        return Measurement(arena, ticks, list(map(int, given.get("operator_ticks") or ())) or None)
    except (ValueError, TypeError) as error:
        raise RunError(f"the runner's figures cannot be read: {error}") from error
