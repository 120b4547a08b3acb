"""Arm's Vela compiler, for what it makes of a model."""

import csv
import signal
import subprocess
import sys
from importlib.util import find_spec
from itertools import dropwhile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from circle_rewrite.formats.decoder import Decoder
from circle_rewrite.runtime.base import RunError
from circle_rewrite.schema import schema_of

ACCELERATOR = "ethos-u55-128"


class Compiled(NamedTuple):
    sram_bytes: int
    cycles: int
    """Of the NPU. What stays on the CPU is not counted."""
    cpu_operators: int
    """Over all subgraphs."""


class VelaRefusal(RunError):
    """Vela does not compile a file. The message is its own, or says how it died."""


def is_installed() -> bool:
    return find_spec("ethosu") is not None


def compile_with_vela(
    model: Path | bytes, timeout: float, accelerator: str = ACCELERATOR
) -> Compiled | None:
    """None if Vela is not installed. Raises VelaRefusal, or RunError if it takes too long."""
    if not is_installed():
        return None
    with TemporaryDirectory() as folder:
        source = Path(folder, "model.tflite")
        source.write_bytes(model if isinstance(model, bytes) else model.read_bytes())
        options = "--accelerator-config", accelerator, "--output-dir", folder
        command = [sys.executable, "-m", "ethosu.vela", str(source), *options]
        try:
            run = subprocess.run(
                command, capture_output=True, timeout=timeout, text=True, errors="replace"
            )
        except subprocess.TimeoutExpired:
            raise RunError(f"Vela did not finish within {timeout:g} seconds") from None
        compiled = Path(folder, "model_vela.tflite")
        if run.returncode or not compiled.exists():
            raise VelaRefusal(_complaint(run))
        summary = next(csv.DictReader(next(Path(folder).glob("*.csv")).read_text().splitlines()))
        return Compiled(
            round(1024 * float(summary["sram_memory_used"])),
            round(float(summary["cycles_total"])),
            _count_cpu_operators(compiled),
        )


def _complaint(run: subprocess.CompletedProcess[str]) -> str:
    """One line, without Python's traceback and the warnings that Vela gives for every file."""
    if run.returncode < 0:
        return f"it crashes ({signal.strsignal(-run.returncode)})"
    output = run.stderr.strip() or run.stdout
    lines = [line for line in output.splitlines() if not line.startswith("Warning")]
    if "Traceback" in output:
        last_frame = output.rpartition('\n  File "')[2].splitlines()[1:]
        lines = list(dropwhile(lambda line: line.startswith(" "), last_frame))
    return " ".join(" ".join(lines).split()) or f"it exits with {run.returncode}"


def _count_cpu_operators(compiled: Path) -> int:
    """Vela's own count covers one subgraph. Its file may write a tensor twice, so is no graph."""
    model = Decoder(compiled.read_bytes(), schema_of("tflite")).root("Model")
    codes = [code["custom_code"] for code in model["operator_codes"] or ()]
    operators = (each for graph in model["subgraphs"] for each in graph["operators"] or ())
    return sum(codes[each["opcode_index"]] != "ethos-u" for each in operators)
