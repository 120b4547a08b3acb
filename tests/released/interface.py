"""Lists all that a program can reach. `interface.txt` has the part that released docs promised.

Add a line there by hand, when a release documents it.
"""

import inspect
import json
from dataclasses import fields
from pathlib import Path

import click

import circle_rewrite
from circle_rewrite import rewrite
from circle_rewrite.cli import main
from circle_rewrite.passes import all_passes
from circle_rewrite.pipeline.options import Options
from circle_rewrite.targets import builtin_targets
from circle_rewrite.targets.checks import all_checks

RECORD = Path(__file__).with_name("interface.txt")
REPORT_SCHEMA = Path(__file__).parents[2] / "schema" / "report.schema.json"
SAMPLE = Path(__file__).parents[2] / "testdata" / "prelu_f32.tflite"


def report_fields(schema, path="report"):
    for name, part in schema.items() if isinstance(schema, dict) else ():
        if name == "properties":
            yield from (f"{path} {key}" for key in part)
        yield from report_fields(part, path if name == "properties" else f"{path}/{name}")


def interface():
    for name in main.list_commands(context := click.Context(main)):
        for parameter in main.get_command(context, name).params:
            yield from (f"flag {name} {flag}" for flag in parameter.opts + parameter.secondary_opts)
    for module in (circle_rewrite, rewrite):
        for name in module.__all__:
            yield f"export {module.__name__}.{name}"
            if inspect.isfunction(member := getattr(module, name)):
                yield from (f"argument {name} {p}" for p in inspect.signature(member).parameters)
    yield from (f"pass {name}" for name in all_passes())
    yield from (f"target {name}" for name in builtin_targets())
    yield from (f"check {name}" for checks in all_checks() for name in checks)
    yield from (f"key {each.name}" for each in fields(Options))
    result = circle_rewrite.optimize(circle_rewrite.load(SAMPLE))
    yield from (f"result {name}" for name in vars(result))
    yield from report_fields(json.loads(REPORT_SCHEMA.read_text()))
