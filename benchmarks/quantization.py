"""The signal-to-noise ratio of `--quantize int8`, beside that of Google's quantizer.

    python benchmarks/quantization.py SHARED [PREFIX...]

SHARED holds `data/quantization.tsv`, `data/cifar10.npz`, `models/` and `tools/photo_samples.py`.
"""

import csv
import subprocess
import sys
from pathlib import Path
from statistics import mean, median
from tempfile import TemporaryDirectory
from time import perf_counter

import click
import numpy as np

from circle_rewrite import DType, load, optimize
from circle_rewrite.evaluation.noise import OutputQuality, compare
from circle_rewrite.runtime import LiteRT


def measured(
    source: Path, calibration: Path, images: np.ndarray
) -> tuple[list[OutputQuality], float, int]:
    model, start = load(source), perf_counter()
    assert not optimize(model, quantize="int8", calibrate=calibration).failures
    seconds, calls = perf_counter() - start, [[image[None].astype(np.float32)] for image in images]
    wanted, got = (LiteRT().outputs(each, calls) for each in (str(source), model))
    wider = sum(node.x.dtype is not DType.INT8 for node in model.nodes() if node.op.macs)
    return compare(model.main.outputs, wanted, got), seconds, wider


def photos(shared: Path, row: dict[str, str], count: int, seed: int, folder: str) -> Path:
    path = Path(folder, f"{seed}.npz")
    arguments = [
        shared / "models" / row["file"],
        path,
        row["low"],
        row["high"],
        str(count),
        str(seed),
    ]
    tool = [sys.executable, shared / "tools/photo_samples.py"]
    subprocess.run([*tool, *arguments], check=True, capture_output=True)
    return path


@click.command(help=__doc__)
@click.argument("shared", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("prefixes", nargs=-1)
def main(shared: Path, prefixes: tuple[str, ...]) -> None:
    rows = csv.DictReader(
        (shared / "data/quantization.tsv").read_text().splitlines(), delimiter="\t"
    )
    click.echo(
        "| model | Google, dB | ours, dB | layers above 8 bits | seconds |\n|---|--:|--:|--:|--:|"
    )
    gains = []
    with TemporaryDirectory() as folder:
        for row in (row for row in rows if row["file"].startswith(prefixes or "")):
            calibration, test = (
                photos(shared, row, 48, 0, folder),
                photos(shared, row, 24, 1, folder),
            )
            outputs, seconds, wider = measured(
                shared / "models" / row["file"], calibration, np.load(test)["x"]
            )
            snr, peer = mean(each.snr_db for each in outputs), row["google_snr_db"]
            gains += [snr - float(peer)] if peer != "-" else []
            click.echo(
                f"| {Path(row['file']).stem} | {peer} | {snr:.1f} | {wider} | {seconds:.0f} |"
            )
        cifar = np.load(shared / "data/cifar10.npz")
        np.save(calibration := Path(folder, "cifar.npy"), cifar["calibration"])
        (scores,), *_ = measured(
            shared / "models/mlperf_resnet8_f32.tflite", calibration, cifar["images"]
        )
    click.echo(f"\nGain: mean {mean(gains or [0]):.1f} dB, median {median(gains or [0]):.1f} dB.")
    click.echo(f"On CIFAR-10: {scores.top1_agreement:.1%}.")


if __name__ == "__main__":
    main()
