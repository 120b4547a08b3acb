import json
from collections import Counter

import click

from circle_rewrite.cli.terminal import EXIT_FAILED, say
from circle_rewrite.formats import load
from circle_rewrite.formats.files import naming
from circle_rewrite.pipeline.prospects import Finding, check


@click.command()
@click.argument("path", metavar="MODEL")
@click.option("--target", required=True, metavar="T", help="A built-in target, or a TOML file.")
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
def command(path: str, target: str, as_json: bool) -> None:
    """List each operator that a target cannot run, why, and whether optimize can fix it.

    The exit status is 1 if there is any.
    """
    model = load(path)
    with naming(path):
        findings = check(model, target)
    if as_json:
        records = [finding._asdict() for finding in findings]
        click.echo(json.dumps({"target": target, "blockers": records}, indent=2))
    elif findings:
        _show(findings, path, target)
    else:
        say(f"{path}: {target} can run every operator")
    if findings:
        raise SystemExit(EXIT_FAILED)


def _show(findings: list[Finding], path: str, target: str) -> None:
    for finding in findings:
        say(f"{'fixable' if finding.fixable else 'stays  '}  {finding}")
    kinds = Counter(finding.operator or "the file" for finding in findings)
    listed = ", ".join(f"{kind} ({count})" for kind, count in kinds.most_common())
    fixable = sum(finding.fixable for finding in findings)
    say(f"{path}: {target} cannot run {listed}")
    say(f"optimize --target {target} fixes {fixable} of {len(findings)}")
