"""Builds generated C with this machine's compiler, and runs it."""

import math
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from circle_rewrite.codegen.program import Program
from circle_rewrite.ir import Array
from circle_rewrite.runtime.base import RunError
from circle_rewrite.support.limits import DEFAULT_TIMEOUT

Calls = Sequence[Sequence[Array]]
"""The inputs of calls in a row, which start from a reset."""
DRIVER = Path(__file__).with_name("host.c")
BUILD_SECONDS = 1800


def compiler() -> list[str]:
    """$CC, or the machine's own, or else the one in the ziglang wheel. Raises RunError."""
    if named := os.environ.get("CC"):
        return shlex.split(named)
    if found := next(filter(None, map(shutil.which, ("cc", "gcc", "clang"))), None):
        return [found]
    if find_spec("ziglang"):
        return [sys.executable, "-m", "ziglang", "cc"]
    raise RunError("there is no C compiler: set CC, or `pip install ziglang`")


def run_on_host(
    jobs: Sequence[tuple[Program, Sequence[Calls]]],
    flags: Sequence[str] = ("-O1",),
    timeout: float = DEFAULT_TIMEOUT,
    command: Sequence[str] | None = None,
) -> list[list[list[list[Array]]]]:
    """For each program, each of its series and each call, the outputs. Raises RunError.

    All programs are linked into one, so their names have to differ.
    """
    programs = [program for program, _ in jobs]
    require_no_custom_operators(programs)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        executable = folder / "host"
        # Fused multiply-adds would round differently from the interpreter.
        options = [*flags, "-ffp-contract=off", "-I", str(folder), "-o", str(executable)]
        sources = map(str, [DRIVER, *write_programs(programs, folder)])
        execute([*(command or compiler()), *options, *sources, "-lm"], b"", BUILD_SECONDS)
        return outputs_of(jobs, execute([str(executable)], requests_of(jobs), timeout))


def require_no_custom_operators(programs: Sequence[Program]) -> None:
    for program in programs:
        if program.custom_operators:
            raise RunError(f"only the firmware has {', '.join(program.custom_operators)}")


def write_programs(programs: Sequence[Program], folder: Path) -> list[Path]:
    """Their files, and the list of them that `host.c` includes. Gives the sources."""
    for number, program in enumerate(programs):
        (own := folder / str(number)).mkdir()
        (own / f"{program.stem}.h").write_text(program.header)
        (own / f"{program.stem}.c").write_text(program.source)
    includes = (f'#include "{i}/{program.stem}.h"\n' for i, program in enumerate(programs))
    entries = " ".join(f"MODEL({program.name}, {program.name.upper()})" for program in programs)
    (folder / "models.h").write_text(f"{''.join(includes)}#define MODELS {entries}\n", "utf-8")
    return [folder / str(number) / f"{program.stem}.c" for number, program in enumerate(programs)]


def requests_of(jobs: Sequence[tuple[Program, Sequence[Calls]]]) -> bytes:
    """What `host.c` reads."""
    chunks = []
    for number, (program, series) in enumerate(jobs):
        for calls in series:
            chunks.append(np.array([number, len(calls)], "<u4").tobytes())
            for inputs in calls:
                for port, array in zip(program.inputs, inputs, strict=True):
                    if (array.dtype, array.size) != (port.dtype.numpy, math.prod(port.shape)):
                        raise RunError(f"an input is not {port.dtype}{list(port.shape)}")
                    chunks.append(array.tobytes())
    return b"".join(chunks)


def outputs_of(
    jobs: Sequence[tuple[Program, Sequence[Calls]]], written: bytes
) -> list[list[list[list[Array]]]]:
    """From what `host.c` wrote."""
    offset = 0

    def outputs(program: Program) -> list[Array]:
        nonlocal offset
        arrays = []
        for dtype, shape in program.outputs:
            array = np.frombuffer(written, dtype.numpy, math.prod(shape), offset)
            arrays.append(array.reshape(shape).copy())
            offset += array.nbytes
        return arrays

    return [[[outputs(program) for _ in calls] for calls in series] for program, series in jobs]


def execute(command: list[str], given: bytes, timeout: float, folder: Path | None = None) -> bytes:
    name = Path(command[0]).name
    try:
        done = subprocess.run(
            command, input=given, capture_output=True, timeout=timeout, cwd=folder
        )
    except OSError as error:
        raise RunError(f"cannot start {name}: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise RunError(f"{name} took more than {timeout:g} s") from None
    if done.returncode:
        log = done.stderr.decode(errors="replace").strip()[:2000]
        raise RunError(f"{name} ended with the status {done.returncode}: {log}")
    return done.stdout
