"""Groups of flags, which `--help` lists under their headings."""

from collections import defaultdict
from collections.abc import Callable
from functools import reduce
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])

_HEADINGS: dict[click.Parameter, str] = {}


def group(*options: Callable[[Any], Any], heading: str = "") -> Callable[[Command], Command]:
    def add(command: Any) -> Any:
        earlier = len(getattr(command, "__click_params__", ()))
        command = reduce(lambda decorated, each: each(decorated), reversed(options), command)
        if heading:
            _HEADINGS.update(dict.fromkeys(command.__click_params__[earlier:], heading))
        return command

    return add


class SectionedCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections = defaultdict(list)
        for each in self.get_params(ctx):
            if isinstance(each, click.Option) and (record := each.get_help_record(ctx)):
                sections[_HEADINGS.get(each, "Options")].append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)
