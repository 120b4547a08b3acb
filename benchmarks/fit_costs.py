"""Measures single operators, and fits the prices and record sizes that the package ships.

    python benchmarks/fit_costs.py cortex-m4 --runner COMMAND
    python benchmarks/fit_costs.py cortex-m55 --runner COMMAND
    python benchmarks/fit_costs.py xnnpack
    python benchmarks/fit_costs.py arena --runner COMMAND
    python benchmarks/fit_costs.py cortex-m4 --runner COMMAND --counts

With `--counts` it fits nothing, and measures the graphs that the tests hold the prices to.
The runner's ticks have to be instructions. Prices minimize the relative error, and need SciPy.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import click
import numpy as np
from kernel_samples import Sample, joined_model, samples
from scipy.optimize import nnls

from circle_rewrite.analysis.cost import ANY_KERNEL, Steps, Work
from circle_rewrite.analysis.memory import records
from circle_rewrite.analysis.memory.model import REFERENCE
from circle_rewrite.analysis.memory.ram import ram_bytes
from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import Model
from circle_rewrite.runtime import InterpreterDied, LiteRT, Micro, RunError, Runner
from circle_rewrite.targets import costs, load_target
from circle_rewrite.targets.costs import xnnpack
from tests.costs import examples as tested

Measured = Iterator[tuple[Work, float]]
OPERATORS_IN_A_RUN = 40
COPIES = 16
"""So many of any size fill whole units of the arena's alignment."""


def on_firmware(count: int) -> list[Sample]:
    tflm = load_target("tflm")
    found = samples(count, largest=12_000, most_macs=1_500_000)
    return [g for g in found if not any(map(tflm.unsupported_reason, g.nodes))]


def instructions(name: str, runner: Runner, parts: list[Sample]) -> Measured:
    model, feeds = joined_model(parts)
    try:
        ticks = runner.measure(to_bytes(model), [dict(enumerate(feeds))] * 2)[1].operator_ticks
    except RunError as error:
        if len(parts) == 1:
            return click.echo(f"left out {parts[0].nodes[-1].kind}: {error}")
        for half in (parts[::2], parts[1::2]):
            yield from instructions(name, runner, half)
    else:
        yield from zip(map(costs.cost_model(name).work, model.main), ticks, strict=True)


def nanoseconds(delegated: set[str]) -> Measured:
    """The time of a model that does nothing is taken off."""
    timings = []
    for part in samples(8, largest=100_000, most_macs=20_000_000):
        model, feeds = joined_model([part])
        with suppress(RunError, InterpreterDied):
            timing = LiteRT(20).time(to_bytes(model), dict(enumerate(feeds)), seconds=0.004)
            timings.append((work := xnnpack.work(list(model.main)[-1]), timing.fastest * 1e9))
            delegated.update([work.kernel] * (not timing.left_out))
    idle = 0.9 * min(time for _, time in timings)
    return ((work, time - idle) for work, time in timings)


def fitted(measured: Measured) -> dict[str, Steps]:
    by_kernel = defaultdict(list)
    for work, cost in measured:
        by_kernel[work.kernel].append((work.steps | {"call": 1}, cost))
    prices = {}
    for kernel, rows in sorted(by_kernel.items()):
        names = sorted({name for steps, _ in rows for name in steps} - {xnnpack.HANDOVER})
        shares = np.array([[steps.get(name, 0) / cost for name in names] for steps, cost in rows])
        scale = np.maximum(shares.max(0), 1e-12)
        found = nnls(shares / scale, np.ones(len(rows)), maxiter=10_000)[0] / scale
        errors = np.abs(shares @ found - 1)
        click.echo(
            f"{kernel}: {len(rows)} samples, off by {errors.mean():.1%}, at most {errors.max():.0%}"
        )
        prices[kernel] = {
            n: float(f"{p:.4g}") for n, p in zip(names, found, strict=True) if p > 1e-6
        }
    return prices


def kernel_states(runner: Runner) -> dict[str, list[int]]:
    """What one more node of a kind adds to the arena beyond all that the estimate knows of."""
    examples = {(n.kind, g.dtype): (g, i) for g in on_firmware(1) for i, n in enumerate(g.nodes)}
    builds = (runner, costs.cost_model("cortex-m4").memory), (None, REFERENCE)
    found = defaultdict(lambda: [0, 0], CALL_ONCE=[32, 32], IF=[32, 32], WHILE=[32, 32])
    for (kind, _), (part, position) in examples.items():
        model, feeds = joined_model([part])
        longer = model.clone()
        for _ in range(COPIES):
            node = list(longer.main)[position]
            twin = node.copy(node.inputs)
            for value in node.outputs:
                twin.add_output(value.copy())
            longer.main.insert(twin, node.next)
        for column, (device, memory) in enumerate(builds):
            with suppress(RunError):
                few, many = (
                    arena(device, m, feeds) - ram_bytes(m, memory) for m in (model, longer)
                )
                state = (many - few) // COPIES + memory.records.kernel_state(kind)
                found[kind][column] = max(found[kind][column], state)
    return dict(sorted(found.items()))


def arena(runner: Runner | None, model: Model, feeds: list) -> int:
    if not runner:
        return Micro().arena(to_bytes(model))
    return runner.measure(to_bytes(model), [dict(enumerate(feeds))])[1].arena_bytes


def write_counts(name: str, runner: Runner) -> None:
    table = json.loads(tested.COUNTS.read_bytes())
    for example in tested.EXAMPLES:
        model = tested.example(example)
        call = dict(enumerate(map(tested.feed, model.main.inputs)))
        ticks = runner.measure(to_bytes(model), [call])[1].operator_ticks
        table.setdefault(example, {})[name] = sum(ticks)
    write_table(tested.COUNTS, {example: table[example] for example in tested.EXAMPLES})


def write_table(path: Path, table: dict) -> None:
    lines = (f"{json.dumps(key)}: {json.dumps(row)}" for key, row in table.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


@click.command(help=__doc__)
@click.argument("name", type=click.Choice(["cortex-m4", "cortex-m55", "xnnpack", "arena"]))
@click.option("--runner", "command", help="Runs a model on the simulator or board.")
@click.option("--counts", is_flag=True, help="Renew the tests' counts for this core.")
def main(name: str, command: str, counts: bool) -> None:
    runner = Runner(command=command)
    if counts:
        return write_counts(name, runner)
    if name == "arena":
        return write_table(records.KERNEL_STATES, kernel_states(runner))
    if name == "xnnpack":
        delegated: set[str] = set()
        prices = fitted(nanoseconds(delegated))
        for kernel in prices.keys() - delegated:
            prices[kernel][xnnpack.HANDOVER] = xnnpack.HANDOVER_NANOSECONDS
    else:
        parts, size = on_firmware(8), OPERATORS_IN_A_RUN
        runs = (parts[start : start + size] for start in range(0, len(parts), size))
        prices = fitted(each for run in runs for each in instructions(name, runner, run))
    prices[ANY_KERNEL] = costs.prices_of(name)[ANY_KERNEL]
    write_table(costs.PRICES / f"{name}.json", prices)
    return None


if __name__ == "__main__":
    main()
