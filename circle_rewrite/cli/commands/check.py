import json
from collections import Counter

import click

from circle_rewrite.cli.terminal import EXIT_FAILED, say
from circle_rewrite.formats import load
from circle_rewrite.formats.files import naming
from circle_rewrite.pipeline.advice import SINGLE_BATCH, is_cured_by_single_batch
from circle_rewrite.pipeline.options import Options
from circle_rewrite.queries.target_check import Finding, check, is_cured_by_quantizing


@click.command()
@click.argument("path", metavar="MODEL")
@click.option("--target", metavar="T", help="A built-in target, or a TOML file.")
@click.option("--runtime", metavar="VERSION", help="A release of TFLite, as in 2.7.")
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
def command(path: str, target: str | None, runtime: str | None, as_json: bool) -> None:
    """List the operators that a target cannot run.

    It says why, and whether optimize can fix that. The exit status is 1 if there is any.
    """
    model = load(path)
    with naming(path):
        findings = check(model, target, runtime=runtime)
    name = target or f"TFLite {runtime}"
    if as_json:
        records = [finding._asdict() for finding in findings]
        click.echo(json.dumps({"target": name, "blockers": records}, indent=2))
    elif findings:
        given = {"--target": target, "--runtime": runtime}
        flags = " ".join(f"{flag} {word}" for flag, word in given.items() if word)
        _show(findings, path, name, flags)
        if target and is_cured_by_quantizing(model, target):
            say("the target wants integers: add --quantize int8 --calibrate SAMPLES --io-type int8")
        stays = not all(finding.fixable for finding in findings)
        if stays and is_cured_by_single_batch(model, Options(target=target, runtime=runtime)):
            say(SINGLE_BATCH)
    else:
        say(f"{path}: {name} can run every operator")
    if findings:
        raise SystemExit(EXIT_FAILED)


def _show(findings: list[Finding], path: str, target: str, flags: str) -> None:
    for finding in findings:
        say(f"{'fixable' if finding.fixable else 'stays  '}  {finding}")
    kinds = Counter(finding.operator or "the file" for finding in findings)
    listed = ", ".join(f"{kind} ({count})" for kind, count in kinds.most_common())
    fixable = sum(finding.fixable for finding in findings)
    say(f"{path}: {target} cannot run {listed}")
    say(f"optimize {flags} fixes {fixable} of {len(findings)}")
