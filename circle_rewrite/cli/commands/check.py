import json
from collections import Counter
from contextlib import suppress

import click

from circle_rewrite.cli.terminal import EXIT_FAILED, say
from circle_rewrite.conversion import convert
from circle_rewrite.errors import ModelError
from circle_rewrite.formats import load
from circle_rewrite.formats.files import naming
from circle_rewrite.ir import Model, Node
from circle_rewrite.options import Options
from circle_rewrite.pipeline import rewrite_model
from circle_rewrite.targets import Blocker, Target, blockers, load_target


@click.command()
@click.argument("path", metavar="MODEL")
@click.option(
    "--target", "name", required=True, metavar="T", help="A built-in target, or a TOML file."
)
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
def command(path: str, name: str, as_json: bool) -> None:
    """List each operator that a target cannot run, why, and whether optimize can fix it.

    The exit status is 1 if there is any.
    """
    target, model = load_target(name), load(path)
    found = blockers(model, target)
    with naming(path):
        findings = _with_prospects(found, model, target, name) if found else []
    if as_json:
        records = [
            {"subgraph": b.subgraph, "operator": b.kind, "node": b.node, "reason": b.reason}
            | {"fixable": is_fixable}
            for b, is_fixable in findings
        ]
        click.echo(json.dumps({"target": target.name, "blockers": records}, indent=2))
    else:
        _show(findings, path, target, name)
    if found:
        raise SystemExit(EXIT_FAILED)


def _with_prospects(
    found: list[Blocker], model: Model, target: Target, name: str
) -> list[tuple[Blocker, bool]]:
    """Really lower the model. A blocker is fixable if none that remains descends from it."""
    sources = {blocker: _sources(blocker.culprit) for blocker in found}
    with suppress(ModelError):  # What cannot be converted remains as a blocker.
        convert(model, "tflite")
    rewrite_model(model, Options(target=name))
    remaining = blockers(model, target)
    stuck = set().union(*(_sources(blocker.culprit) for blocker in remaining))
    return [(b, b not in remaining and stuck.isdisjoint(sources[b])) for b in found]


def _sources(node: Node | None) -> set[int]:
    return set(node.origin) if node else set()


def _show(findings: list[tuple[Blocker, bool]], path: str, target: Target, name: str) -> None:
    for blocker, is_fixable in findings:
        say(f"{'fixable' if is_fixable else 'stays  '}  {blocker}")
    if not findings:
        say(f"{path}: {target.name} can run every operator")
        return
    kinds = Counter(blocker.kind or "the file" for blocker, _ in findings)
    listed = ", ".join(f"{kind} ({count})" for kind, count in kinds.most_common())
    fixable = sum(is_fixable for _, is_fixable in findings)
    say(f"{path}: {target.name} cannot run {listed}")
    say(f"optimize --target {name} fixes {fixable} of {len(findings)}")
