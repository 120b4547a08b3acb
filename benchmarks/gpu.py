"""What the GPU delegate leaves on the CPU, before and after `optimize --target gpu`.

python benchmarks/gpu.py MODELS --python ENV/bin/python

ENV needs tensorflow-cpu 2.14. The analyzer in 2.19 and later calls every model compatible.
"""

import subprocess
import tempfile
from pathlib import Path

import click

from circle_rewrite import load, optimize_file
from circle_rewrite.targets import blockers, load_target

ANALYZE = """
import sys, tensorflow as tf
for path in sys.argv[1:]:
    tf.lite.experimental.Analyzer.analyze(model_path=path, gpu_compatibility=True)
    print("\\0")
"""


def analyzer_warnings(python: str, models: list[Path]) -> list[int]:
    """For each model, the operators that TensorFlow's analyzer objects to."""
    run = subprocess.run([python, "-c", ANALYZE, *models], capture_output=True, check=True)
    warning = b"GPU COMPATIBILITY WARNING: "
    reports = run.stdout.split(b"\0")[:-1]
    return [report.count(warning) - report.count(warning + b"Subgraph#") for report in reports]


@click.command(help=__doc__)
@click.argument("models", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--python", required=True, help="A Python that has TensorFlow 2.14.")
def main(models: Path, python: str) -> None:
    sources, target = sorted(models.glob("*.tflite")), load_target("gpu")
    with tempfile.TemporaryDirectory() as folder:
        results = [Path(folder, source.name) for source in sources]
        for source, result in zip(sources, results, strict=True):
            optimize_file(source, result, target="gpu")
        sides = (sources, results)
        listed = [[len(blockers(load(path), target)) for path in side] for side in sides]
        warned = [analyzer_warnings(python, side) for side in sides]
    columns = [*listed, *warned]
    click.echo("| model | `check` before | after | analyzer before | after |")
    click.echo("|---|--:|--:|--:|--:|")
    for row in zip((source.stem for source in sources), *columns, strict=True):
        click.echo(f"| {' | '.join(map(str, row))} |")
    click.echo(f"| models with none | {' | '.join(str(each.count(0)) for each in columns)} |")


if __name__ == "__main__":
    main()
