"""The `circle-rewrite` command. Each subcommand is the `command` of a module in `commands`."""

import importlib
import signal
from collections import UserDict
from typing import Any

import click

from circle_rewrite.cli.terminal import EXIT_UNUSABLE, complain
from circle_rewrite.errors import OUT_OF_MEMORY, Error
from circle_rewrite.version import __version__


class _Subcommands(UserDict[str, Any]):
    """Loads only the one that runs, since some need every pass to list their options."""

    def __getitem__(self, name: str) -> click.Command:
        command = importlib.import_module(f"{__name__}.commands.{self.data[name]}").command
        command.name = name
        return command


_NAMES = (
    "check circle2circle compile convert diff evaluate explain inspect join optimize passes "
    "profile verify"
)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Error as error:
            complain(str(error))
            ctx.exit(EXIT_UNUSABLE)
        except MemoryError:
            complain(OUT_OF_MEMORY)
            ctx.exit(EXIT_UNUSABLE)
        except BrokenPipeError:
            raise
        except OSError as error:
            complain(f"{error.filename or 'standard output'}: {error.strerror}")
            ctx.exit(EXIT_UNUSABLE)
        except KeyboardInterrupt:
            complain("interrupted; no model was left half written")
            ctx.exit(128 + signal.SIGINT)


@click.group(
    cls=_Commands,
    commands=_Subcommands({name: name for name in _NAMES.split()}),
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="circle-rewrite")
def main() -> None:
    """Fit finished .tflite and .circle models to a device, as a model or as plain C.

    Exit status: 0 done, 1 a check or some files failed, 2 a wrong call or an unusable input.
    """
