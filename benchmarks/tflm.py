"""Which models of a folder run on TFLite Micro, how exactly and in how large an arena.

    python benchmarks/tflm.py FOLDER [NAME_PREFIX...]

Each model is optimized with `--target tflm`. The error is the largest difference from the
original, as a share of an output's range. Arenas are the runtime's own figures.
"""

import argparse
import tempfile
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from circle_rewrite import optimize_file
from circle_rewrite.targets import blockers, load_target, run_on_target
from circle_rewrite.targets.micro import measured_arena
from circle_rewrite.verification.runners import Runner
from circle_rewrite.verification.subject import Subject

TARGET = load_target("tflm")


class Row(NamedTuple):
    arena_before: int | None
    """None if the original does not run."""
    arena_after: int | None = None
    error: float | None = None
    bound: float | None = None
    """The tolerance that the passes state, if they changed numerics."""
    problem: str = ""


def measure(path: Path, output: Path, timeout: float) -> Row:
    original = Subject.of(path, Runner(timeout))
    runs_before = path.suffix == ".tflite" and not blockers(original.model, TARGET)
    before = measured_arena(path) if runs_before else None
    result = optimize_file(path, output, target="tflm")
    if result.failures:
        return Row(before, problem=result.failures[0])
    verification = run_on_target(TARGET, original, output, result.tolerance)
    if verification is None:
        raise SystemExit("this needs the tflite-micro package")
    problem = "" if verification.passed else str(verification)
    return Row(before, measured_arena(output), verification.error, result.tolerance, problem)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("prefixes", nargs="*", default=[""])
    parser.add_argument("--timeout", type=float, default=900, help="seconds for each run")
    arguments = parser.parse_args()
    paths = [
        path
        for path in sorted(arguments.folder.iterdir())
        if path.suffix in (".tflite", ".circle") and path.name.startswith(tuple(arguments.prefixes))
    ]
    print(f"{'model':<48}{'arena before':>14}{'arena after':>14}{'error':>10}{'bound':>8}")
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for path in paths:
            rows.append(row := measure(path, Path(scratch, "out.tflite"), arguments.timeout))
            before, after = (f"{size:,}" if size else "-" for size in row[:2])
            error, bound = ("-" if share is None else f"{share:.2g}" for share in row[2:4])
            figures = f"{before:>14}{after:>14}{error:>10}{bound:>8}"
            print(f"{path.stem:<48}{figures}  {row.problem[:200]}".rstrip(), flush=True)
    before = sum(row.arena_before is not None for row in rows)
    after = sum(not row.problem for row in rows)
    print(f"\nof {len(rows)} models, {before} ran before and {after} run with the same results now")
    ratios = [r.arena_after / r.arena_before for r in rows if r.arena_before and r.arena_after]
    if ratios:
        print(f"arena after / before: geometric mean {geometric_mean(ratios):.3f}", end="")
        print(f", highest {max(ratios):.3f}")


if __name__ == "__main__":
    main()
