"""Time and memory of whole processes, beside another optimizer's in the same run.

python benchmarks/speed.py FOLDER --peer "PYTHON google_optimizer.py"
"""

import compileall
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

import click

# This process imports no NumPy and makes no model, since a child's peak memory includes its own.
OURS = [sys.executable, "-m", "circle_rewrite"]
ROUNDS = 3
Row = tuple[str, str, str, bool]


class Cost(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.3g} s, {self.megabytes:,.0f} MB"


def measure(*command: object, check: bool = True) -> Cost:
    start = time.perf_counter()
    process = subprocess.Popen(
        list(map(str, command)),
        stdout=subprocess.DEVNULL,
        stderr=None if check else subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if check and status:
        raise click.ClickException(f"{shlex.join(map(str, command))} failed")
    return Cost(time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6)


def typical(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(median, zip(*costs, strict=True)))


def in_turns(*runs: Callable[[], Cost]) -> list[Cost]:
    """The median of each. They take turns, so that a slow minute of the machine hits them all."""
    rounds = [[run() for run in runs] for _ in range(ROUNDS)]
    return list(map(typical, zip(*rounds, strict=True)))


@dataclass
class Benchmark:
    models: list[Path]
    peer: list[str]
    scratch: Path

    def ours(self, *arguments: object, output: str = "out.tflite") -> Cost:
        self.clear(output)
        return measure(*OURS, "optimize", *arguments, "-o", f"{self.scratch}/{output}")

    def theirs(self, model: Path) -> Cost:
        self.clear("peer.tflite")
        return measure(*self.peer, model, self.scratch / "peer.tflite", check=False)

    def clear(self, output: str) -> None:
        """No run pays for replacing a file, or for writing out what an earlier one left."""
        if (path := self.scratch / output).is_file():
            path.unlink()
        os.sync()

    def synthetic(self, kind: str, size: int) -> Path:
        path = self.scratch / f"{kind}_{size}.tflite"
        measure(sys.executable, Path(__file__).with_name("synthetic.py"), kind, size, path)
        return path

    def corpus(self) -> Iterator[Row]:
        pairs = [in_turns(partial(self.ours, m), partial(self.theirs, m)) for m in self.models]
        ours, theirs = map(typical, zip(*pairs, strict=True))
        yield (
            "one model, median",
            f"{ours} (peer: {theirs})",
            "at most 1.35x",
            ours.seconds <= 1.35 * theirs.seconds,
        )
        total = sum(cost.seconds for _, cost in pairs)
        batch = self.ours(*self.models, "--force", output="all/").seconds
        work = f"all {len(self.models)} in one call"
        yield work, f"{batch:.1f} s (peer: {total:.1f} s)", "at most half", batch <= total / 2

    def jobs(self) -> Iterator[Row]:
        batch = partial(self.ours, *self.models, "--force", "--jobs", output="all/")
        one, two = (cost.seconds for cost in in_turns(partial(batch, 1), partial(batch, 2)))
        measured = f"{one / two:.2f}x ({two:.1f} s against {one:.1f} s)"
        yield "2 jobs against 1", measured, "at least 1.6x", one / two >= 1.6
        again = self.ours(*self.models, output="all/").seconds
        yield "a second run", f"{again:.2f} s", "", True

    def weights(self) -> Iterator[Row]:
        model = self.synthetic("weights", 500)
        ours, theirs = in_turns(partial(self.ours, model), partial(self.theirs, model))
        holds = ours.seconds <= theirs.seconds / 3 and ours.megabytes < 300
        yield (
            "500 MB of weights",
            f"{ours} (peer: {theirs})",
            "a third of the time, under 300 MB",
            holds,
        )
        model = self.synthetic("weights", 2300)
        ours = self.ours(model)
        measure(*OURS, "verify", model, self.scratch / "out.tflite")
        yield (
            "2.3 GB of weights",
            f"{ours}, verified",
            "under 300 MB, and runs",
            ours.megabytes < 300,
        )

    def operators(self) -> Iterator[Row]:
        counts = (3_000, 30_000, 300_000)
        runs = (partial(self.ours, self.synthetic("operators", count)) for count in counts)
        costs = dict(zip(counts, in_turns(*runs), strict=True))
        yield "3,000 operators", str(costs[3_000]), "", True
        for (_, small), (count, large) in pairwise(costs.items()):
            steps = [b / a for a, b in zip(small, large, strict=True)]
            measured = f"{large} ({steps[0]:.1f}x, {steps[1]:.1f}x)"
            yield f"{count:,} operators", measured, "at most 12x", max(steps) <= 12


PARTS = ["corpus", "jobs", "weights", "operators"]


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--peer", required=True, help="A command that takes IN and OUT.")
@click.option("--only", type=click.Choice(PARTS), multiple=True)
def main(folder: Path, peer: str, only: tuple[str, ...]) -> None:
    # As pip does when it installs a wheel.
    compileall.compile_dir(Path(find_spec("circle_rewrite").origin).parent, quiet=1)
    misses = 0
    click.echo("| work | measured | goal | holds |\n|---|---|---|---|")
    with TemporaryDirectory() as scratch:
        benchmark = Benchmark(sorted(folder.glob("*.tflite")), shlex.split(peer), Path(scratch))
        for part in only or PARTS:
            for *cells, holds in getattr(benchmark, part)():
                click.echo(f"| {' | '.join(cells)} | {'yes' if holds else 'NO'} |")
                misses += not holds
    sys.exit(bool(misses))


if __name__ == "__main__":
    main()
