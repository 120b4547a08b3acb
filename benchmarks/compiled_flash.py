"""What `compile --max-flash min` leaves of the flash, and what it costs on QEMU and in accuracy.

    python benchmarks/compiled_flash.py MODEL... [--data CHOICE.npz --test TEST.npz]

Without data the bits stay, within the default slowdown and RAM. With data, filters may lose a point
of accuracy, within 64 KB and a slowdown of 150%. The test samples run on LiteRT, through the
model that the C was generated from. On noise, the C has the bits of that model on TFLite Micro.
"""

from pathlib import Path
from typing import Any

import click
import numpy as np

import circle_rewrite as cr
from circle_rewrite.codegen.qemu import BOARDS, CORTEX_M4, Measurement, measure, noise_for
from circle_rewrite.ir import Model
from circle_rewrite.pipeline.compile_options import CompileOptions
from circle_rewrite.pipeline.plan import plan_for
from circle_rewrite.pipeline.search import Search
from circle_rewrite.runtime import Micro

_PIXELS = (0, 1)


def compiled(path: Path, **given: Any) -> tuple[Model, int, Measurement]:
    """The lowered model, and the RAM and the counts of its C."""
    model, options = cr.load(path), CompileOptions(**given).checked()
    best = Search(plan_for(model, options, None, "net"), model).best(options.budget)
    program, target = best.trace.program, options.loaded_target()
    assert program and target
    inputs = noise_for(program)
    found = measure(program, BOARDS.get(target.generated_kernels, CORTEX_M4), inputs)
    if not all(map(np.array_equal, found.outputs, Micro().outputs(best.model, [inputs])[0])):
        raise click.ClickException(f"{path.name}: the outputs differ")
    return best.model, program.ram, found


@click.command(help=__doc__)
@click.argument("models", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--target", "targets", multiple=True, default=["cortex-m4", "cortex-m55", "tflm"])
@click.option("--data")
@click.option("--test")
def main(models: list[Path], targets: list[str], data: str | None, test: str | None) -> None:
    budget: dict[str, Any] = {"max_flash": "min"}
    if data:
        budget |= {"max_ram": "64KB", "max_slowdown": 150, "max_accuracy_loss": 1}
        budget |= {"data": data, "pixel_range": _PIXELS}
    click.echo(
        "| model | target | flash | with `min` | of the file | RAM | instructions | accuracy |"
    )
    for path in models:
        for target in targets:
            _, ram_before, before = compiled(path, target=target)
            model, ram, after = compiled(path, target=target, **budget)
            accuracy = "the same bits"
            if test:
                found = cr.evaluate(path, model, data=test, pixel_range=_PIXELS)
                accuracy = " to ".join(f"{each:.2%}" for each in found.accuracy)
            click.echo(
                f"| {path.stem} | `{target}` | {before.flash:,} | {after.flash:,} "
                f"| {after.flash / path.stat().st_size:.2f} | {ram_before:,} to {ram:,} "
                f"| {after.instructions / before.instructions:.2f}x | {accuracy} |"
            )


if __name__ == "__main__":
    main()
