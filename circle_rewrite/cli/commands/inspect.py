import json
from collections.abc import Iterator
from typing import Any

import click

from circle_rewrite.cli.terminal import say, show_table
from circle_rewrite.formats import load
from circle_rewrite.ir import model_text
from circle_rewrite.queries.overview import inspect


@click.command()
@click.argument("path", metavar="MODEL")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option("--graph", is_flag=True, help="Print every node, with its inferred shapes.")
def command(path: str, as_json: bool, graph: bool) -> None:
    """Show a model's interface, operators and metadata."""
    model = load(path)
    facts = inspect(model)
    if graph:
        facts["graph"] = model_text(model, indices=True)
    if as_json:
        click.echo(json.dumps(facts, indent=2))
    elif graph:
        for line in facts["graph"].split("\n"):
            say(line)
    else:
        _show(path, facts)


def _show(path: str, facts: dict[str, Any]) -> None:
    total, graphs = sum(facts["operators"].values()), len(facts["subgraphs"])
    say(f"{path}: {facts['bytes']:,} bytes, {total:,} operators, {graphs} subgraph(s)")
    say()
    show_table(["interface", "name", "type", "shape", "scale, zero point"], _interface(facts))
    say()
    show_table(["operator", "count"], facts["operators"].items(), numeric=1)
    for title, key in (("metadata", "metadata"), ("associated file", "associated_files")):
        if facts[key]:
            say()
            show_table([title, "bytes"], facts[key].items(), numeric=1)


def _interface(facts: dict[str, Any]) -> Iterator[tuple[object, ...]]:
    for side in ("input", "output"):
        for tensor in facts[side + "s"]:
            yield side, tensor["name"], *_cells(tensor)
    for key, signature in facts["signatures"].items():
        for side in ("input", "output"):
            for name, tensor in signature[side + "s"].items():
                yield f"{key} {side}", name, *_cells(tensor)


def _cells(tensor: dict[str, Any]) -> tuple[str, str, str]:
    pairs = list(zip(tensor.get("scale", ()), tensor.get("zero_point", ()), strict=False))
    quantization = "per channel" if len(pairs) > 1 else "".join(f"{s:.9g}, {z}" for s, z in pairs)
    shape = "unknown" if tensor["shape"] is None else str(tensor["shape"])
    return tensor["type"], shape, quantization
