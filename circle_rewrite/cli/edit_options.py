"""The flags that edit a model's interface. Their parameters are named like the fields of Edits."""

from collections.abc import Iterable
from functools import partial

import click
from click import option

from circle_rewrite.cli.sections import group
from circle_rewrite.edits.request import IO_TYPES


def _pairs(_: click.Context, flag: click.Parameter, words: Iterable[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for word in words:
        name, _equals, given = word.rpartition("=")  # Tensor names may hold "=" themselves.
        if not name:
            raise click.BadParameter(f"{word!r} is not of the form {flag.metavar}")
        if pairs.setdefault(name, given) != given:
            raise click.BadParameter(f"{name!r} is given twice")
    return pairs


def _shapes(
    context: click.Context, flag: click.Parameter, words: Iterable[str]
) -> dict[str, list[int]]:
    return {
        name: [click.INT(size, flag, context) for size in sizes.split(",") if sizes]
        for name, sizes in _pairs(context, flag, words).items()
    }


def _sizes(context: click.Context, flag: click.Parameter, text: str | None) -> tuple[int, ...]:
    if text is None:
        return ()
    return tuple(click.INT(size, flag, context) for size in text.split(","))


_names = partial(option, multiple=True, metavar="NAME")

edit_options = group(
    option("--batch", type=click.IntRange(1), metavar="N", help="Set the inputs' batch size."),
    option(
        "--input-shape",
        "input_shapes",
        multiple=True,
        callback=_shapes,
        metavar="NAME=1,320,320,3",
        help="Set an input's shape; -1 leaves a size to run time. Repeatable.",
    ),
    _names(
        "--follow-size", help="This operator's constants depend on the input's size. Repeatable."
    ),
    _names("--keep-size", help="This operator's constants stay at any input size. Repeatable."),
    _names("--inputs", help="Start at this tensor. Repeatable, in order."),
    _names("--outputs", help="End at this tensor. Repeatable, in order."),
    _names("--add-output", "add_outputs", help="Return this tensor too. Repeatable."),
    option(
        "--rename",
        multiple=True,
        callback=_pairs,
        metavar="OLD=NEW",
        help="Rename a tensor, in signatures too. Repeatable.",
    ),
    option("--signature", metavar="KEY", help="Keep only this signature."),
    option("--channels-last", is_flag=True, help="Make NCHW inputs and outputs NHWC."),
    option(
        "--io-type",
        type=click.Choice(IO_TYPES),
        help="The type of a quantized model's inputs and outputs.",
    ),
    option(
        "--camera",
        callback=_sizes,
        metavar="H,W,C",
        help="Take raw uint8 frames of this size. Needs --pixel-range, or --mean and --std.",
    ),
    option("--strip", is_flag=True, help="Drop inner names and debug data."),
    heading="The interface",
)
