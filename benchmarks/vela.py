"""How many operators Vela leaves on the CPU, before and after `optimize --target ethos-u`.

python benchmarks/vela.py MODELS
"""

import tempfile
from pathlib import Path

import click

from circle_rewrite import load, optimize_file
from circle_rewrite.runtime.vela import Compiled, VelaRefusal, compile_with_vela
from circle_rewrite.targets import blockers, load_target


def is_quantized(path: Path) -> bool:
    return any(value.quantization for node in load(path).nodes() for value in node.outputs)


def compiled(path: Path, accelerator: str) -> Compiled | None:
    try:
        return compile_with_vela(path, 600, accelerator)
    except VelaRefusal:
        return None


@click.command(help=__doc__)
@click.argument("models", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--accelerator", default="ethos-u55-128", show_default=True)
def main(models: Path, accelerator: str) -> None:
    target, worse = load_target("ethos-u"), False
    click.echo("| model | CPU operators | listed by `check` | SRAM bytes | NPU cycles |")
    click.echo("|---|--:|--:|--:|--:|")
    for path in filter(is_quantized, sorted(models.glob("*.tflite"))):
        with tempfile.TemporaryDirectory() as folder:
            optimize_file(path, written := Path(folder, path.name), target="ethos-u")
            old, new = (compiled(each, accelerator) for each in (path, written))
            listed = sum(bool(blocker.kind) for blocker in blockers(load(written), target))
        if not (old and new):
            worse |= bool(old)
            click.echo(f"| {path.stem} | Vela fails | {listed} | | |")
            continue
        counts = old.cpu_operators, new.cpu_operators
        worse |= counts[1] > counts[0]
        pairs = counts, (old.sram_bytes, new.sram_bytes), (old.cycles, new.cycles)
        operators, sram, cycles = (f"{was:,} → {now:,}" for was, now in pairs)
        click.echo(f"| {path.stem} | {operators} | {listed} | {sram} | {cycles} |")
    if worse:
        raise click.ClickException("a model has more operators on the CPU than before")


if __name__ == "__main__":
    main()
