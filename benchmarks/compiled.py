"""What the generated C of each model takes, beside the original on TFLite Micro.

    python benchmarks/compiled.py MODELS

It takes the models of the folder's manifest. Flash and stack come from arm-none-eabi-gcc at -O2
for a Cortex-M4: the object's code and constants, and its four largest frames.
"""

import csv
import subprocess
from pathlib import Path
from statistics import geometric_mean, median
from tempfile import TemporaryDirectory
from time import process_time

import click

import circle_rewrite as cr

_BUILD = "arm-none-eabi-gcc -mcpu=cortex-m4 -mthumb -mfpu=fpv4-sp-d16 -mfloat-abi=hard -O2"
_DEEPEST_CALL = 4


def flash_and_stack(source: Path) -> tuple[int, int]:
    built = source.with_suffix(".o")
    subprocess.run([*_BUILD.split(), "-fstack-usage", "-c", source, "-o", built], check=True)
    sizes = subprocess.check_output(["arm-none-eabi-size", built], text=True)
    usage = source.with_suffix(".su").read_text().splitlines()
    frames = sorted(int(line.split("\t")[1]) for line in usage)
    return int(sizes.splitlines()[1].split()[0]), sum(frames[-_DEEPEST_CALL:])


@click.command(help=__doc__)
@click.argument("models", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(models: Path) -> None:
    click.echo("| model | RAM before | arena and state | share | file | flash | stack | seconds |")
    click.echo("|---|--:|--:|--:|--:|--:|--:|--:|")
    shares: dict[str, list[float]] = {}
    for row in csv.DictReader((models / "manifest.tsv").read_text().splitlines(), delimiter="\t"):
        path, before = models / row["file"], int(row["ram_bytes"])
        with TemporaryDirectory() as folder:
            start, source = process_time(), Path(folder, "net.c")
            result = cr.compile(path, source)
            seconds = process_time() - start
            if result.failures or not result.program:
                raise click.ClickException(f"{path.name}: {result.failures[0]}")
            flash, stack = flash_and_stack(source)
        ram, file = result.program.ram, path.stat().st_size
        shares.setdefault(f"RAM of the {row['kind']} models", []).append(ram / before)
        shares.setdefault("flash of all", []).append(flash / file)
        cells = f"{before:,} | {ram:,} | {ram / before:.2f} | {file:,} | {flash:,} | {stack}"
        click.echo(f"| {path.stem} | {cells} | {seconds:.1f} |")
    click.echo()
    for title, each in shares.items():
        click.echo(f"{title}: geometric mean {geometric_mean(each):.3f}, median {median(each):.3f}")


if __name__ == "__main__":
    main()
