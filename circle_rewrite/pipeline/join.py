"""Takes two models through the pipeline as one."""

from __future__ import annotations

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from circle_rewrite import formats
from circle_rewrite.edits.joining.links import Connections
from circle_rewrite.edits.joining.merging import Joined, joined
from circle_rewrite.errors import Error
from circle_rewrite.formats import StrPath
from circle_rewrite.ir import Model
from circle_rewrite.pipeline.compile_options import CompileOptions
from circle_rewrite.pipeline.options import C_EXTENSIONS, Options
from circle_rewrite.pipeline.result import Result
from circle_rewrite.pipeline.run import rewrite_file
from circle_rewrite.rewrite.editor import require_model
from circle_rewrite.support.atomic import refuse_to_replace

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from circle_rewrite.pipeline.keywords import FileKeywords
    from circle_rewrite.verification.verdict import Verification


def join(first: Model, second: Model, connect: Connections = ()) -> Model:
    """A new model, in which outputs of the first feed inputs of the second.

    `connect` pairs their names. Without it they are paired in order.
    """
    for each in (first, second):
        require_model(each, "join")
    return formats.from_bytes(formats.to_bytes(joined(first, second, connect).model))


def join_files(
    first: StrPath,
    second: StrPath,
    destination: StrPath,
    connect: Connections = (),
    **options: Unpack[FileKeywords],
) -> Result:
    """Join, and go on as `optimize_file` does, or as `compile` if the destination is C."""
    given = options_for(destination)(**options).checked()
    return rewrite_joined(Path(second), connect, Path(first), Path(destination), given)


def options_for(destination: StrPath) -> type[Options]:
    return CompileOptions if Path(destination).suffix in C_EXTENSIONS else Options


def rewrite_joined(
    second: Path, connect: Connections, first: Path, destination: Path, options: Options
) -> Result:
    """With its first two arguments given, it stands in for `rewrite_file`."""
    for path in options.files_for(destination):
        refuse_to_replace([first, second], path)
    parts, called = (formats.load(first), formats.load(second)), f"{first} + {second}"
    with TemporaryDirectory() as folder:
        path = Path(folder, f"joined.{parts[0].format}")
        try:
            whole = joined(*parts, connect)
            formats.save(whole.model, path)
            verdict = _verdict(*parts, whole, options) if options.verifies else None
            result = rewrite_file(path, destination, options, verdict)
        except Error as error:
            raise type(error)(f"{called}: {str(error).removeprefix(f'{path}: ')}") from error
    result.source, result.notes = first, [*whole.notes, *result.notes]
    result.bytes_before = sum(each.source.size for each in parts if each.source)
    return result


def _verdict(first: Model, second: Model, whole: Joined, options: Options) -> Verification:
    from circle_rewrite.edits.joining.verifying import verify_joined
    from circle_rewrite.pipeline.checking import samples_by_position
    from circle_rewrite.runtime import LiteRT

    samples = [] if options.camera else samples_by_position(options, whole.model)
    return verify_joined(first, second, whole, LiteRT(options.timeout), samples)
