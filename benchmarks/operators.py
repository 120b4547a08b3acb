"""Operators and bytes that --fixed-shapes leaves, beside another optimizer's.

python benchmarks/operators.py FOLDER [--peer "PYTHON google_optimizer.py"] [--keep FOLDER]

Without --peer, its counts come from the column operators_after_google of FOLDER/manifest.tsv.
"""

import csv
import shlex
import subprocess
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

import click

from circle_rewrite import load, optimize_file


def peer_count(model: Path, peer: str | None, results: Path) -> int | None:
    if peer:
        written = results / model.name
        done = subprocess.run([*shlex.split(peer), model, written], capture_output=True)
        return None if done.returncode else load(written).operator_counts().total()
    manifest = model.with_name("manifest.tsv")
    lines = manifest.read_text().splitlines() if manifest.exists() else []
    rows = csv.DictReader(lines, delimiter="\t")
    count = next((row["operators_after_google"] for row in rows if row["file"] == model.name), "")
    return int(count) if count.isdigit() else None


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--peer", help="A command that takes IN and OUT.")
@click.option("--keep", type=click.Path(path_type=Path), help="A folder for the peer's results.")
def main(folder: Path, peer: str | None, keep: Path | None) -> None:
    click.echo("| model | operators | peer | ours | transposes | bytes |")
    click.echo("|---|--:|--:|--:|--:|--:|")
    shares = []
    with TemporaryDirectory() as scratch:
        results = keep or Path(scratch)
        results.mkdir(parents=True, exist_ok=True)
        for model in sorted(folder.glob("*.tflite")):
            result = optimize_file(model, Path(scratch, "ours"), fixed_shapes=True)
            counts = result.operators_before, result.operators_after
            before, ours = (count.total() for count in counts)
            theirs = peer_count(model, peer, results)
            size = result.bytes_after / result.bytes_before
            old, new = (count["TRANSPOSE"] for count in counts)
            transposes = f"{old} → {new}" if old else ""
            cells = model.stem, before, theirs or "fails", ours, transposes, f"{size:.1%}"
            click.echo(f"| {' | '.join(map(str, cells))} |")
            if before:
                shares.append(((theirs or before) / before, max(ours, 1) / before, size))
    theirs, ours, size = map(geometric_mean, zip(*shares, strict=True))
    click.echo(f"| **geometric mean** | 100% | {theirs:.1%} | **{ours:.1%}** | | {size:.1%} |")


if __name__ == "__main__":
    main()
