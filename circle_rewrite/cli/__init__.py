"""The `circle-rewrite` command. Each subcommand is the `command` of a module in `commands`."""

import importlib
import signal
from typing import Any

import click

from circle_rewrite.cli import commands
from circle_rewrite.cli.terminal import EXIT_UNUSABLE, complain
from circle_rewrite.errors import Error
from circle_rewrite.version import __version__

_COMMANDS = [
    "check",
    "circle2circle",
    "convert",
    "explain",
    "inspect",
    "optimize",
    "passes",
    "verify",
]


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return _COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        return importlib.import_module(f"{commands.__name__}.{cmd_name}").command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Error as error:
            complain(str(error))
            ctx.exit(EXIT_UNUSABLE)
        except BrokenPipeError:
            raise
        except OSError as error:
            complain(f"{error.filename or 'standard output'}: {error.strerror}")
            ctx.exit(EXIT_UNUSABLE)
        except KeyboardInterrupt:
            complain("interrupted; no model was left half written")
            ctx.exit(128 + signal.SIGINT)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="circle-rewrite")
def main() -> None:
    """Rewrite finished .tflite and .circle models: fewer operators, the same results.

    Exit status: 0 done, 1 a check or some files failed, 2 a wrong call or an unusable input.
    """
