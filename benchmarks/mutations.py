"""The share of small changes to a model that `verify` catches.

    python benchmarks/mutations.py MODELS [--each COUNT]

A mutant has one row of weights, one constant, one option or one activation changed. It counts if
`verify` fails it, or if fresh inputs move an output by more than the promised 1e-4 of its range.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import click
import numpy as np

from circle_rewrite import load
from circle_rewrite.evaluation.entries import entries
from circle_rewrite.ir import Model, Node, Value
from circle_rewrite.ops import mac_count
from circle_rewrite.runtime import LiteRT, RunError, completed
from circle_rewrite.verification.inputs import DATA_STYLES, SIGNED_STYLES, draw
from circle_rewrite.verification.subject import Subject
from circle_rewrite.verification.verifier import Verifier

_MOST_MACS = 2e8
_OTHER_OPTIONS: dict[str, Callable[[float], float]] = {
    "activation": lambda now: 0 if now else 1,
    "alpha": lambda now: now * 1.5,
    "beta": lambda now: now * 1.1,
    "half_pixel_centers": lambda now: not now,
}


def change_row(node: Node, position: int, chance: np.random.Generator) -> None:
    value = node.inputs[position]
    numbers = value.array.copy()
    row = chance.integers(len(numbers)) if numbers.ndim else ...
    numbers[row] = numbers[row] * 1.25 + 0.01 if value.dtype.is_float else numbers[row] ^ 16
    node.graph.set_input(node, position, Value.constant(numbers, value.quantization, "mutated"))


def change_option(node: Node, name: str, chance: np.random.Generator) -> None:
    node.options = {**node.options, name: _OTHER_OPTIONS[name](node.options[name])}
    node.graph.touch()


def mutations(model: Model) -> Iterator[Callable[[np.random.Generator], None]]:
    for node in (node for node in model.nodes() if not node.op.is_opaque and not node.subgraphs):
        yield from (partial(change_option, node, n) for n in _OTHER_OPTIONS if n in node.options)
        for position, value in enumerate(node.inputs):
            is_real = value and (value.dtype.is_float or value.quantization)
            if is_real and value.array is not None and value.array.size and value.dtype.bits >= 8:
                yield partial(change_row, node, position)


def differs(original: Subject, mutant: Subject) -> bool:
    for entry in entries(original.model):
        series = [draw(entry, s, seed) for s in (*SIGNED_STYLES, *DATA_STYLES) for seed in (7, 8)]
        runs = [completed(each.run(series)) or [] for each in (original, mutant)]
        for key in entry.outputs:
            for first, second in zip(*runs, strict=False):
                a, b = (
                    np.concatenate([c[key].ravel() for c in run]).astype(float)
                    for run in (first, second)
                )
                if a.shape != b.shape or np.abs(a - b).max(initial=0) > 1e-4 * np.ptp(a):
                    return True
    return False


def outcomes(path: Path, count: int) -> Iterator[str]:
    runtime, chance = LiteRT(30), np.random.default_rng(0)
    original = Subject.of(path, runtime)
    if sum(map(mac_count, original.model.nodes())) > _MOST_MACS or len(original.model.graphs) > 2:
        return
    for _ in range(count if Verifier(original, original, None).verify().passed else 0):
        model = load(path)
        if not (choices := list(mutations(model))):
            return
        choices[chance.integers(len(choices))](chance)
        mutant = Subject.of(model, runtime)
        try:
            is_caught = Verifier(original, mutant, None).verify().failed
            yield "caught" if is_caught else "missed" if differs(original, mutant) else "no effect"
        except RunError:
            yield "no effect"


@click.command(help=__doc__)
@click.argument("models", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--each", default=20)
def main(models: Path, each: int) -> None:
    total: Counter[str] = Counter()
    for path in sorted(models.glob("*.tflite")):
        if found := Counter(outcomes(path, each)):
            click.echo(f"{path.stem}: {dict(found)}")
            total += found
    share = total["caught"] / (total["caught"] + total["missed"])
    click.echo(f"{dict(total)}: {share:.1%} of those with an effect are caught")


if __name__ == "__main__":
    main()
