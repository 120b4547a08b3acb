import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import click

from circle_rewrite.cli.options import clock_option
from circle_rewrite.cli.terminal import say, show_table
from circle_rewrite.formats import load
from circle_rewrite.formats.files import naming
from circle_rewrite.queries.profiling import profile
from circle_rewrite.report.entries import grouped

_LONGEST_NAME = 36
_COLUMNS = "#", "operator", "name", "MACs", "weight bytes", "live bytes", "cost", "share"
_TOTALS = {
    "ram_bytes": "RAM bytes",
    "tensor_arena_bytes": "  of which tensors",
    "flash_bytes": "flash bytes",
    "macs": "MACs",
}


@click.command()
@click.argument("path", metavar="MODEL")
@click.option(
    "--target", metavar="T", help="cortex-m4, cortex-m55, tflm, ... Default: LiteRT here."
)
@clock_option
@click.option("--runner", metavar="COMMAND", help="Measure on your own board or simulator too.")
@click.option(
    "--compiled/--no-compiled",
    default=True,
    help="For a Cortex-M, profile the C of `compile` too, on QEMU if that is installed.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(path: str, as_json: bool, **options: Any) -> None:
    """Show what each operator costs in time, RAM and flash."""
    model = load(path)
    with naming(path):
        facts = profile(model, **options)
    if as_json:
        return click.echo(json.dumps(facts, indent=2))
    operators = facts["operators"]
    measured = ["ticks"] * any("ticks" in each for each in operators)
    rows = (_row(each, measured) for each in operators)
    show_table([*_COLUMNS, *measured], rows, numeric=5 + len(measured))
    if slow := list(_slow_paths(operators)):
        say()
        show_table(["slow path", "operators", "share"], slow, numeric=2)
    say()
    show_table(["total", ""], _totals(facts), numeric=1)
    if "compiled" in facts:
        _show_compiled(facts["compiled"])
    for note in grouped(facts["notes"]):
        say(f"note: {note}")
    return None


def _show_compiled(compiled: dict[str, Any]) -> None:
    layers, measured = compiled["layers"], compiled.get("measured")
    counts = {"estimated": "instructions"}
    if measured:
        counts["on QEMU"] = "measured_instructions"
    shown = list(counts.values())[-1]
    total = sum(layer[shown] for layer in layers) or 1
    rows = (
        [
            index,
            layer["operator"],
            layer["name"][-_LONGEST_NAME:],
            "portable" if layer["is_portable"] else "tuned",
            *(layer[key] for key in counts.values()),
            f"{layer[shown] / total:.1%}",
        ]
        for index, layer in enumerate(layers)
    )
    say()
    show_table(["as C", "layer", "name", "kernel", *counts, "share"], rows, numeric=len(counts) + 1)
    totals = [
        ("RAM bytes", compiled["ram_bytes"]),
        ("estimated flash bytes", compiled["flash_bytes"]),
        ("estimated instructions", compiled["instructions"]),
    ]
    if measured:
        keys = "flash_bytes", "stack_bytes", "instructions"
        place = f"on QEMU's {measured['machine']}"
        totals += [(f"{key.replace('_', ' ')} {place}", measured[key]) for key in keys]
    say()
    show_table(["total as C", ""], totals, numeric=1)


def _place(operator: dict[str, Any]) -> str:
    return f"{operator['subgraph']}:" * bool(operator["subgraph"]) + str(operator["index"])


def _row(operator: dict[str, Any], measured: list[str]) -> list[object]:
    return [
        _place(operator),
        operator["operator"] + " *" * bool(operator["slow_path"]),
        operator["name"][-_LONGEST_NAME:],
        operator["macs"],
        operator["weight_bytes"],
        "peak " * operator["is_peak"] + f"{operator['live_bytes']:,}",
        operator["cost"],
        f"{operator['share']:.1%}",
        *(operator.get(key, "") for key in measured),
    ]


def _slow_paths(operators: list[dict[str, Any]]) -> Iterator[tuple[str, int, str]]:
    shares = defaultdict(list)
    for operator in operators:
        shares[operator["slow_path"]].append(operator["share"])
    for reason, each in sorted(shares.items(), key=lambda item: -sum(item[1])):
        if reason:
            yield f"* {reason}", len(each), f"{sum(each):.1%}"


def _totals(facts: dict[str, Any]) -> Iterator[tuple[str, object]]:
    yield from ((title, facts[key]) for key, title in _TOTALS.items() if key in facts)
    if facts.get("loading_bytes", 0) > facts["ram_bytes"]:
        yield "RAM bytes while it loads", facts["loading_bytes"]
    yield f"estimated {facts['cost_unit']}", facts["cost"]
    if "latency_ms" in facts:
        yield "measured milliseconds", facts["latency_ms"]
        yield "operators that XNNPACK leaves out", sum(facts["left_out_by_xnnpack"].values())
    for key, figure in facts.get("measured", {}).items():
        if figure is not None:
            yield f"measured {key.replace('_', ' ')}", figure
