"""How many operators Vela leaves on the CPU, before and after `optimize --target ethos-u`.

python benchmarks/vela.py MODELS
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from circle_rewrite import load, optimize_file
from circle_rewrite.targets import blockers, load_target


def cpu_operators(model: Path, accelerator: str) -> int | None:
    """Over all subgraphs. None if Vela cannot compile the model."""
    with tempfile.TemporaryDirectory() as folder:
        options = ["--accelerator-config", accelerator, "--output-dir", folder]
        command = [sys.executable, "-m", "ethosu.vela", str(model), *options]
        vela = subprocess.run(command, capture_output=True, text=True, errors="replace")
    counts = re.findall(r"^CPU operators = (\d+)", vela.stdout, re.MULTILINE)
    return sum(map(int, counts)) if counts and not vela.returncode else None


def is_quantized(path: Path) -> bool:
    return any(value.quantization for node in load(path).nodes() for value in node.outputs)


@click.command(help=__doc__)
@click.argument("models", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--accelerator", default="ethos-u55-128", show_default=True)
def main(models: Path, accelerator: str) -> None:
    target, worse = load_target("ethos-u"), False
    click.echo("| model | CPU operators before | after | listed by `check` |\n|---|--:|--:|--:|")
    for path in filter(is_quantized, sorted(models.glob("*.tflite"))):
        with tempfile.TemporaryDirectory() as folder:
            written = Path(folder, path.name)
            optimize_file(path, written, target="ethos-u")
            before, after = (cpu_operators(each, accelerator) for each in (path, written))
            listed = sum(bool(blocker.kind) for blocker in blockers(load(written), target))
        worse |= before is not None and (after is None or after > before)
        cells = ["Vela fails" if count is None else count for count in (before, after)]
        click.echo(f"| {path.stem} | {cells[0]} | {cells[1]} | {listed} |")
    if worse:
        raise click.ClickException("a model has more operators on the CPU than before")


if __name__ == "__main__":
    main()
