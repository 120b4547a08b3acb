"""How fast each model of a folder runs before and after rewriting.

    python benchmarks/latency.py MODELS [--google FOLDER] [--chart FILE.svg]

Models run on LiteRT with its default delegate and one thread. The versions of a model take turns,
so that a change in the machine's speed meets all alike, and each figure is a median.
"""

import html
import operator
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import click
from ai_edge_litert.interpreter import Interpreter

from circle_rewrite import load, optimize
from circle_rewrite.evaluation.entries import entries
from circle_rewrite.formats import to_bytes
from circle_rewrite.verification.inputs import GENTLER_STYLES, draw

ORIGINAL, OURS, GOOGLE = "original", "circle-rewrite", "Google's optimizer"
FRESH_STARTS = 3
"""Where an interpreter's memory happens to lie moves its time by a few percent."""
LEAST_TURNS = 5
SHORTEST_SAMPLE = 1e-3
BEST = 10
COLORS = {OURS: "#2563eb", GOOGLE: "#9ca3af"}


class Row(NamedTuple):
    model: str
    seconds: dict[str, float]

    def speedup(self, version: str = OURS) -> float:
        """A version that is missing or does not run counts as the original."""
        return self.seconds[ORIGINAL] / self.seconds.get(version, self.seconds[ORIGINAL])


def sampler(content: bytes, inputs: list[Any]) -> Callable[[], float]:
    """A function that gives the seconds of one inference, from a sample long enough to time."""
    interpreter = Interpreter(model_content=content, num_threads=1)
    interpreter.allocate_tensors()
    indices = [detail["index"] for detail in interpreter.get_input_details()]

    def sample(calls: int) -> float:
        total = 0.0
        for _ in range(calls):
            # An inference may overwrite its inputs.
            for index, array in zip(indices, inputs, strict=True):
                interpreter.set_tensor(index, array)
            start = time.thread_time()
            interpreter.invoke()
            total += time.thread_time() - start
        return total / calls

    sample(1)
    calls = 1 + int(SHORTEST_SAMPLE / sample(1))
    return lambda: sample(calls)


def measure(versions: dict[str, bytes], inputs: list[Any], seconds: float) -> dict[str, float]:
    samples: dict[str, list[float]] = {name: [] for name in versions}
    for _ in range(FRESH_STARTS):
        turns = [(name, sampler(content, inputs)) for name, content in versions.items()]
        end, rounds = time.monotonic() + seconds / FRESH_STARTS, 0
        while rounds < LEAST_TURNS or time.monotonic() < end:
            for name, sample in turns:
                samples[name].append(sample())
            turns.append(turns.pop(0))
            rounds += 1
    # Each sample is compared with the original's of the same round, which cancels slow drift.
    base = samples[ORIGINAL]
    return {
        name: statistics.median(base) * statistics.median(map(operator.truediv, times, base))
        for name, times in samples.items()
    }


def runs(content: bytes, inputs: list[Any], title: str) -> bool:
    try:
        sampler(content, inputs)
    except (RuntimeError, ValueError) as error:
        click.echo(f"{title} does not run: {' '.join(str(error).split())[:100]}", err=True)
        return False
    return True


def benchmark(path: Path, google: Path | None, seconds: float, is_fixed: bool) -> Row | None:
    model = load(path)
    main = entries(model)[0]._replace(inputs=dict(enumerate(model.main.inputs)))
    inputs = list(draw(main, GENTLER_STYLES[0], seed=0).calls[0].values())
    versions = {ORIGINAL: path.read_bytes()}
    if not runs(versions[ORIGINAL], inputs, path.name):
        return None
    optimize(model, fixed_shapes=is_fixed)
    versions[OURS] = to_bytes(model)
    if google and (theirs := google / path.name).exists():
        content = theirs.read_bytes()
        if runs(content, inputs, str(theirs)):
            versions[GOOGLE] = content
    return Row(path.stem, measure(versions, inputs, seconds))


def best(rows: list[Row], version: str = OURS) -> list[Row]:
    return sorted(rows, key=lambda row: -row.speedup(version))[:BEST]


def chart(rows: list[Row], versions: list[str]) -> str:
    """Bars that start at the original's speed, for the models that gain most."""
    left, width, top, bar = 250, 420, 56, 13
    pitch = bar * len(versions) + 10
    speedups = [row.speedup(version) for row in rows for version in versions]
    low, high = min(1, *speedups), max(1.1, *speedups)
    height = top + pitch * len(rows) + 8

    def x(speedup: float) -> float:
        return round(left + width * (speedup - low) / (high - low), 1)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{left + width + 60}" height="{height}" '
        'font-family="sans-serif" font-size="12" fill="#1f2937">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="12" y="20" font-size="14" font-weight="bold">'
        "Speed over the original model (LiteRT, default delegate, one thread)</text>",
    ]
    for column, version in enumerate(versions):
        at = left + 140 * column
        parts.append(f'<rect x="{at}" y="32" width="12" height="12" fill="{COLORS[version]}"/>')
        parts.append(f'<text x="{at + 17}" y="42">{version}</text>')
    for number, row in enumerate(rows):
        y = top + number * pitch
        label = html.escape(row.model)
        parts.append(f'<text x="{left - 8}" y="{y + pitch / 2}" text-anchor="end">{label}</text>')
        for version in versions:
            start, end = sorted([x(1), x(row.speedup(version))])
            size = f'width="{end - start:.1f}" height="{bar - 1}"'
            figure = f"{row.speedup(version):.2f}x" if version in row.seconds else "no result"
            parts.append(f'<rect x="{start}" y="{y}" {size} fill="{COLORS[version]}"/>')
            parts.append(f'<text x="{end + 4}" y="{y + bar - 3}" font-size="11">{figure}</text>')
            y += bar
    parts.append(f'<path d="M{x(1)} {top - 4}V{height - 12}" stroke="#1f2937"/>')
    return "\n".join([*parts, "</svg>\n"])


FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command(help=__doc__)
@click.argument("models", type=FOLDER)
@click.option("--google", type=FOLDER, help="Google's results, under the models' file names.")
@click.option("--chart", "chart_path", type=click.Path(path_type=Path), help="Write an SVG chart.")
@click.option("--match", default="*", help="Only the models whose name matches this pattern.")
@click.option("--seconds", default=3.0, show_default=True, help="The least time for each model.")
@click.option("--fixed-shapes", is_flag=True, help="As for optimize.")
def main(
    models: Path,
    google: Path | None,
    chart_path: Path | None,
    match: str,
    seconds: float,
    fixed_shapes: bool,
) -> None:
    versions = [OURS, GOOGLE] if google else [OURS]
    click.echo(f"| model | original, ms | {' | '.join(versions)} |")
    click.echo("|---|" + "--:|" * (1 + len(versions)))
    rows = []
    for path in sorted(models.glob(f"{match}.tflite")):
        if row := benchmark(path, google, seconds, fixed_shapes):
            rows.append(row)
            cells = [f"{row.speedup(v):.2f}x" if v in row.seconds else "none" for v in versions]
            click.echo(f"| {row.model} | {row.seconds[ORIGINAL] * 1e3:.3f} | {' | '.join(cells)} |")
    if not rows:
        raise click.ClickException(f"{models} holds no model that runs")
    mean = statistics.geometric_mean
    summaries = {
        f"geometric mean of all {len(rows)}": lambda v: mean(row.speedup(v) for row in rows),
        f"geometric mean of each tool's best {len(best(rows))}": lambda v: mean(
            row.speedup(v) for row in best(rows, v)
        ),
        "worst": lambda v: min(row.speedup(v) for row in rows),
    }
    for title, summary in summaries.items():
        click.echo(f"| **{title}** | | {' | '.join(f'{summary(v):.2f}x' for v in versions)} |")
    if chart_path:
        chart_path.write_text(chart(best(rows), versions), encoding="utf-8")


if __name__ == "__main__":
    main()
