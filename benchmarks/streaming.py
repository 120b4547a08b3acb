"""What a hop costs beside a window, and whether it gives the window's results.

    python -m benchmarks.streaming MODEL:HOP... [--hops 500] [--max-ram SIZE]

The streamed file runs on TFLite Micro and its C on QEMU's Cortex-M4, and both are compared with
the original on TFLite Micro at every hop. Instructions are counted on QEMU.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np

import circle_rewrite as cr
from circle_rewrite.codegen.qemu import BOARDS, measure, run_on_qemu
from circle_rewrite.ir import Array
from circle_rewrite.runtime import Micro
from circle_rewrite.targets import load_target
from tests.streaming.oracle import hops_and_windows

_TARGET = "cortex-m4"
_TIMEOUT = 1200


def agreement(expected: list[list[Array]], actual: list[list[Array]]) -> str:
    wanted, got = (
        np.concatenate([np.ravel(each) for call in calls for each in call]).astype(float)
        for calls in (expected, actual)
    )
    gap = np.abs(wanted - got).max() / np.ptp(wanted)
    return f"{gap:.0e} of the range" if gap else "same bits"


def row(path: Path, hop: int, count: int, max_ram: str | None) -> list[str]:
    original, streamed = cr.load(path), cr.load(path)
    cr.optimize(original, target="tflm", passes=[])
    result = cr.optimize(streamed, stream=hop, target="tflm", max_ram=max_ram)
    with TemporaryDirectory() as folder:
        whole = cr.compile(path, Path(folder, "net.c"), target=_TARGET).program
        program = cr.compile(
            path, Path(folder, "net.c"), target=_TARGET, stream=hop, max_ram=max_ram
        ).program
    assert whole and program
    board, micro = BOARDS[load_target(_TARGET).generated_kernels], Micro(_TIMEOUT)
    hops, windows = hops_and_windows(original, streamed, count)
    expected = micro.outputs(original, windows)
    ((in_c,),) = run_on_qemu([(program, [hops])], board, timeout=_TIMEOUT)
    return [
        path.stem,
        str(hop),
        f"{result.before.macs:,}",
        f"{result.before.macs / result.after.macs:.1f}x",
        f"{result.before.cost / result.after.cost:.1f}x",
        f"{result.before.ram_bytes:,} / {result.after.ram_bytes:,}",
        f"{measure(whole, board).instructions:,}",
        f"{measure(program, board).instructions:,}",
        f"{program.arena:,} + {program.state:,}",
        agreement(expected, micro.outputs(streamed, hops)),
        agreement(expected, in_c),
    ]


@click.command(help=__doc__)
@click.argument("cases", metavar="MODEL:HOP...", nargs=-1, required=True)
@click.option("--hops", default=500)
@click.option("--max-ram")
def main(cases: tuple[str, ...], hops: int, max_ram: str | None) -> None:
    click.echo(
        "| model | hop | window's MACs | fewer MACs | file: estimated gain | file: RAM "
        "| C: window | C: hop | C: arena + state | file | C |\n|---|" + "--:|" * 8 + "---|---|"
    )
    for case in cases:
        path, _, hop = case.rpartition(":")
        click.echo(f"| {' | '.join(row(Path(path), int(hop), hops, max_ram))} |")


if __name__ == "__main__":
    main()
