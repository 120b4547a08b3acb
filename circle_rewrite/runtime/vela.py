"""Arm's Vela compiler, for what it makes of a model."""

import csv
import shutil
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from circle_rewrite.formats.decoder import Decoder
from circle_rewrite.schema import schema_of

ACCELERATOR = "ethos-u55-128"


class Compiled(NamedTuple):
    sram_bytes: int
    cycles: int
    """Of the NPU. What stays on the CPU is not counted."""
    cpu_operators: int
    """Over all subgraphs."""


def compile_with_vela(
    model: Path, timeout: float, accelerator: str = ACCELERATOR
) -> Compiled | None:
    """None if Vela is not installed, or cannot compile the model."""
    if not find_spec("ethosu"):
        return None
    with TemporaryDirectory() as folder, suppress(subprocess.SubprocessError, StopIteration):
        source = shutil.copy(model, Path(folder, "model.tflite"))
        options = "--accelerator-config", accelerator, "--output-dir", folder
        command = [sys.executable, "-m", "ethosu.vela", str(source), *options]
        subprocess.run(command, capture_output=True, timeout=timeout, check=True)
        summary = next(csv.DictReader(next(Path(folder).glob("*.csv")).read_text().splitlines()))
        return Compiled(
            round(1024 * float(summary["sram_memory_used"])),
            round(float(summary["cycles_total"])),
            _count_cpu_operators(next(Path(folder).glob("*_vela.tflite"))),
        )
    return None


def _count_cpu_operators(compiled: Path) -> int:
    """Vela's own count covers one subgraph. Its file may write a tensor twice, so is no graph."""
    model = Decoder(compiled.read_bytes(), schema_of("tflite")).root("Model")
    codes = [code["custom_code"] for code in model["operator_codes"] or ()]
    operators = (each for graph in model["subgraphs"] for each in graph["operators"] or ())
    return sum(codes[each["opcode_index"]] != "ethos-u" for each in operators)
