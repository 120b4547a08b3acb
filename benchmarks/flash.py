"""What `--target tflm --max-flash min` leaves of each file, and whether the bits stay."""

from pathlib import Path
from statistics import geometric_mean, median
from tempfile import TemporaryDirectory

import click
import numpy as np

import circle_rewrite as cr
from circle_rewrite.runtime import Micro


def has_same_bits(source: Path, written: Path) -> bool:
    rng = np.random.default_rng(0)
    inputs = cr.load(written).main.inputs  # Its sizes are fixed.
    call = [rng.integers(-128, 128, value.shape).astype(value.dtype.numpy) for value in inputs]
    wanted, found = (Micro().outputs(path.read_bytes(), [call])[0] for path in (source, written))
    return all(map(np.array_equal, wanted, found))


@click.command(help=__doc__)
@click.argument("models", nargs=-1, required=True, type=click.Path(path_type=Path))
def main(models: tuple[Path, ...]) -> None:
    shares = []
    print("model\tbytes\tshare\tRAM\tinstructions\tpacked\tsame bits")
    with TemporaryDirectory() as folder:
        for source in models:
            written = Path(folder, source.name)
            result = cr.optimize_file(source, written, target="tflm", max_flash="min")
            if result.failures:
                raise click.ClickException(f"{source}: {result.failures[0]}")
            before, after, size = result.before, result.after, written.stat().st_size
            shares.append(size / source.stat().st_size)
            ratios = shares[-1], after.ram_bytes / before.ram_bytes, after.cost / before.cost
            packed, is_same = result.operators_after["TFLM_DECODE"], has_same_bits(source, written)
            figures = (f"{each:.3f}" for each in ratios)
            print(source.stem, size, *figures, packed, is_same, sep="\t", flush=True)
    print(f"geometric mean {geometric_mean(shares):.3f}, median {median(shares):.3f}")


if __name__ == "__main__":
    main()
