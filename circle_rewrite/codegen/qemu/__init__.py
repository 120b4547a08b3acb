"""Builds generated C for a Cortex-M, runs it on QEMU, and counts its instructions."""

import re
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from circle_rewrite.codegen.host import (
    BUILD_SECONDS,
    DRIVER,
    Calls,
    execute,
    outputs_of,
    requests_of,
    require_no_custom_operators,
    write_programs,
)
from circle_rewrite.codegen.program import Port, Program
from circle_rewrite.ir import Array
from circle_rewrite.runtime.base import RunError
from circle_rewrite.support.limits import DEFAULT_TIMEOUT

GCC, QEMU = "arm-none-eabi-gcc", "qemu-system-arm"
_PACKAGES = "gcc-arm-none-eabi, libnewlib-arm-none-eabi and qemu-system-arm"
_FOLDER = Path(__file__).parent
_INSTRUCTION_NANOSECONDS = 128
"""What `-icount shift=7` makes of each instruction."""
_STACK_BYTES = 1 << 16
_LEAST_INSTRUCTIONS_A_SECOND = 2e6
"""On a busy machine. A timeout is for what hangs, so it starts after this much time."""


class Board(NamedTuple):
    machine: str
    flags: tuple[str, ...]
    ram_start: int
    ram_bytes: int
    """For code, constants and data together."""
    counter: int
    """The address of a register that counts ticks of the clock."""
    tick_nanoseconds: int


_HARD_FLOAT = ("-mthumb", "-mfloat-abi=hard")
CORTEX_M4 = Board(
    "mps2-an386",
    ("-mcpu=cortex-m4", "-mfpu=fpv4-sp-d16", *_HARD_FLOAT),
    0x21000000,
    16 << 20,
    0x40028018,
    40,
)
CORTEX_M55 = Board(
    "mps3-an547", ("-mcpu=cortex-m55", *_HARD_FLOAT), 0x60000000, 256 << 20, 0x59302018, 50
)
BOARDS = {"dsp": CORTEX_M4, "helium": CORTEX_M55}
"""By the kernels that they run."""


class Measurement(NamedTuple):
    instructions: int
    """Of one call."""
    layers: tuple[int, ...]
    """Those of each of the program's layers. The loops around them are not counted."""
    flash: int
    """Code and constants, without the C library's."""
    stack: int
    outputs: list[Array]


def missing_tools() -> str | None:
    """What to install, unless it is all there."""
    if missing := [tool for tool in (GCC, QEMU) if not shutil.which(tool)]:
        return f"{' and '.join(missing)} cannot be found (on Debian, install {_PACKAGES})"
    return None


def require_qemu(board: Board, programs: Sequence[Program]) -> None:
    """Raises RunError if they cannot be run here."""
    if missing := missing_tools():
        raise RunError(missing)
    needed = sum(program.flash for program in programs) + max(program.ram for program in programs)
    if needed * 1.05 + 2 * _STACK_BYTES > board.ram_bytes:
        raise RunError(
            f"QEMU's {board.machine} has {board.ram_bytes >> 20} MB, which is too little"
        )


def run_on_qemu(
    jobs: Sequence[tuple[Program, Sequence[Calls]]],
    board: Board,
    flags: Sequence[str] = ("-O2",),
    timeout: float = DEFAULT_TIMEOUT,
    command: Sequence[str] = (GCC,),
) -> list[list[list[list[Array]]]]:
    """As `run_on_host`. The command and the flags compile the programs, and GCC links them."""
    with tempfile.TemporaryDirectory() as name:
        return _run(jobs, board, [*command, *flags], timeout, Path(name))


def measure(
    program: Program,
    board: Board,
    inputs: Sequence[Array] | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> Measurement:
    """The first call after a reset, by default on noise, built by GCC at -O2. Raises RunError."""
    inputs = noise_for(program) if inputs is None else inputs
    probed = replace(program, source=_with_probes(program, board))
    with tempfile.TemporaryDirectory() as name:
        jobs = [(probed, [[inputs], [inputs]])]
        outputs = _run(jobs, board, [GCC, "-O2"], timeout, Path(name))[0][0][0]
        ticks, stack, flash, *halves = map(int, Path(name, "figures").read_text().split())
    layers = tuple(high << 32 | low for high, low in zip(halves[::2], halves[1::2], strict=True))
    per_tick = board.tick_nanoseconds / _INSTRUCTION_NANOSECONDS
    ticks += round((sum(layers) / per_tick - ticks) / 2**32) << 32  # The counter wraps around.
    return Measurement(round(ticks * per_tick), layers, flash, stack, outputs)


def noise_for(program: Program) -> list[Array]:
    """With 0 in the integers that may count the rounds of a loop."""
    rng = np.random.default_rng(0)
    return [_noise(port, rng) for port in program.inputs]


def _noise(port: Port, rng: np.random.Generator) -> Array:
    if port.dtype.is_float:
        return rng.standard_normal(port.shape).astype(port.dtype.numpy)
    if port.dtype.is_integer and port.dtype.bits <= 16:
        return rng.integers(0, 2**16, port.shape).astype(port.dtype.numpy)
    return np.zeros(port.shape, port.dtype.numpy)


def _with_probes(program: Program, board: Board) -> str:
    invoke = f"{program.name}_invoke"
    # Comments hold names from the model, which may look like calls.
    code = re.sub(r"/\*.*?\*/", " ", program.source, flags=re.DOTALL)
    before, _, entry = code.rpartition(f"void {invoke}(")
    timed = re.sub(r"\b(layer(\d+)\([^;]*\));", r"TIMED(\2, \1);", entry)
    macros = {
        "INVOKE": invoke,
        "LAYER_COUNT": len(program.layers),
        "COUNTER": board.counter,
        "TICK_NANOSECONDS": board.tick_nanoseconds,
    }
    return "\n".join(
        [
            f"{before}void invoke_unprobed({entry}",
            *(f"#define {name} {value}" for name, value in macros.items()),
            (_FOLDER / "probes.c").read_text(),
            f"static void invoke_probed({timed}",
        ]
    )


def _build(programs: Sequence[Program], board: Board, command: list[str], folder: Path) -> None:
    """Writes the file `image`."""
    objects = [f"model{number}.o" for number in range(len(programs))]
    for source, built in zip(write_programs(programs, folder), objects, strict=True):
        # Fused multiply-adds would round differently from the interpreter.
        options = [*board.flags, "-ffp-contract=off", "-c", str(source), "-o", built]
        execute([*command, *options], b"", BUILD_SECONDS, folder)
    end = board.ram_start + board.ram_bytes
    symbols = f"-Wl,--defsym=ram_start={board.ram_start},--defsym=stack_top={end}"
    linking = ["--specs=rdimon.specs", "-nostartfiles", symbols, "-T", str(_FOLDER / "memory.ld")]
    sources = [str(_FOLDER / "start.c"), str(DRIVER), *objects, "-lm"]
    options = [*board.flags, "-O1", "-I.", *linking, "-o", "image"]
    execute([GCC, *options, *sources], b"", BUILD_SECONDS, folder)


def _run(
    jobs: Sequence[tuple[Program, Sequence[Calls]]],
    board: Board,
    command: list[str],
    timeout: float,
    folder: Path,
) -> list[list[list[list[Array]]]]:
    programs = [program for program, _ in jobs]
    require_no_custom_operators(programs)
    require_qemu(board, programs)
    _build(programs, board, command, folder)
    (folder / "requests").write_bytes(requests_of(jobs))
    machine = ["-machine", board.machine, "-nodefaults", "-display", "none", "-icount", "shift=7"]
    work = sum(program.instructions * sum(map(len, series)) for program, series in jobs)
    timeout += work / _LEAST_INSTRUCTIONS_A_SECOND
    execute([QEMU, *machine, "-semihosting", "-kernel", "image"], b"", timeout, folder)
    return outputs_of(jobs, (folder / "outputs").read_bytes())
