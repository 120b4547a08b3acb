"""Moving a model between the two formats."""

from pathlib import Path

from circle_rewrite.errors import ModelError, UsageError
from circle_rewrite.formats import FORMATS, Capacity, StrPath
from circle_rewrite.ir import Model
from circle_rewrite.spelling import unknown

_LOSSES_SHOWN = 3


def format_named_by(path: StrPath) -> str | None:
    """The format that a file's extension asks for, in any letter case."""
    extension = Path(path).name.lower().rpartition(".")
    return extension[2] if extension[1] and extension[2] in FORMATS else None


def convert(model: Model, format_name: str) -> list[str]:
    """Make the model one of this format, in place. Returns what the user should be told.

    If the format has no place for something, ModelError names it and the model stays as it was.
    """
    if format_name not in FORMATS:
        raise UsageError(unknown("format", format_name, FORMATS))
    if format_name == model.format:
        return []
    capacity = Capacity(model, format_name)
    losses = list(capacity.lost_outside_operators())
    for node in model.nodes():
        losses += capacity.lost_of_operator(node)
    if losses:
        more = f"; and {len(losses) - _LOSSES_SHOWN} more" if losses[_LOSSES_SHOWN:] else ""
        shown = "; ".join(losses[:_LOSSES_SHOWN])
        raise ModelError(f"a .{format_name} file cannot hold {shown}{more}")
    model.format = format_name
    model.extras = {name: value for name, value in model.extras.items() if name != "version"}
    return []
