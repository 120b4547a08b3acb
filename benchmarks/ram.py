"""The least RAM that `--max-ram min` finds for each slowdown, as TFLite Micro measures it.

    python benchmarks/ram.py MODELS [--chart FILE.svg] [--runner COMMAND]

It takes the image models of the folder's manifest. With a runner, outputs are compared there too.
"""

import csv
from pathlib import Path
from statistics import geometric_mean
from time import perf_counter

import click
from cortex_m import are_identical, calls_for

from circle_rewrite import load, optimize
from circle_rewrite.formats import to_bytes
from circle_rewrite.runtime import Micro, Runner, Runtime, Series

SLOWDOWNS = (0, 2, 5, 15)


def measure(path: Path, slowdown: float, devices: list[Runtime]) -> tuple[float, str]:
    original, model, start = load(path), load(path), perf_counter()
    result = optimize(model, max_ram="min", max_slowdown=slowdown)
    seconds, files = perf_counter() - start, [to_bytes(original), to_bytes(model)]
    series = [Series(None, calls_for(original))]
    if not all(are_identical(*(d.run(file, series)[0] for file in files)) for d in devices):
        raise click.ClickException(f"{path.name}: the outputs differ")
    before, after = map(Micro().arena, files)
    cost = result.after.cost / result.before.cost - 1
    cells = f"{before:,} | {after:,} | {after / before:.0%} | {cost:+.0%} | {seconds:.0f}"
    return after / before, f"| {path.stem} | {cells} |"


def chart(curves: dict[str, list[float]]) -> str:
    def line(shares: list[float], style: str) -> str:
        points = (
            f"{50 + 28 * x},{250 - 230 * y:.0f}" for x, y in zip(SLOWDOWNS, shares, strict=True)
        )
        return f'<polyline fill="none" {style} points="{" ".join(points)}"/>'

    means = [geometric_mean(column) for column in zip(*curves.values(), strict=True)]
    return "\n".join([
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 560 295" font-family="sans-serif"',
        ' font-size="12"><rect width="560" height="295" fill="white"/>',
        *(f'<text x="8" y="{254 - 2.3 * y:.0f}">{y}%</text>' for y in range(0, 101, 25)),
        *(f'<text x="{42 + 28 * x}" y="268">{x}%</text>' for x in SLOWDOWNS),
        '<text x="130" y="288">RAM, as a share of the original, against --max-slowdown</text>',
        '<path d="M50 20V250H470" fill="none" stroke="black"/>',
        *(line(shares, 'stroke="#aab4c4"') for shares in curves.values()),
        line(means, 'stroke="#2563eb" stroke-width="3"'),
        f'<text x="476" y="{254 - 230 * means[-1]:.0f}" fill="#2563eb">mean {means[-1]:.0%}</text>',
        "</svg>\n",
    ])  # fmt: skip


@click.command(help=__doc__)
@click.argument("models", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--chart", "svg", type=click.Path(path_type=Path))
@click.option("--runner", "command")
def main(models: Path, svg: Path | None, command: str | None) -> None:
    rows = csv.DictReader((models / "manifest.tsv").read_text().splitlines(), delimiter="\t")
    devices = [Micro(), *([Runner(command=command)] if command else [])]
    click.echo("| model | RAM before | after | share | estimated cost | seconds |")
    click.echo("|---|--:|--:|--:|--:|--:|")
    curves = {}
    for path in (models / row["file"] for row in rows if row["kind"] == "image"):
        share, row = measure(path, SLOWDOWNS[-1], devices)
        click.echo(row)
        curves[path.stem] = [*(measure(path, n, [])[0] for n in SLOWDOWNS[:-1] if svg), share]
    click.echo(f"\nGeometric mean: {geometric_mean(each[-1] for each in curves.values()):.1%}.")
    if svg:
        svg.write_text(chart(curves))


if __name__ == "__main__":
    main()
