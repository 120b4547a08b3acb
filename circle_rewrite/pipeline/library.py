"""The library's way into the pipeline, as `cli` is the command's."""

from __future__ import annotations

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from circle_rewrite import formats
from circle_rewrite.errors import ModelError, UsageError
from circle_rewrite.formats import StrPath
from circle_rewrite.formats.files import format_named_by, naming
from circle_rewrite.ir import Model
from circle_rewrite.ir.rollback import restored_on_error
from circle_rewrite.ops.validation import first_problem
from circle_rewrite.pipeline.compile_options import CompileOptions
from circle_rewrite.pipeline.options import FILE_OPTIONS, Options
from circle_rewrite.pipeline.result import Result
from circle_rewrite.pipeline.run import rewrite_file, rewrite_model
from circle_rewrite.rewrite.editor import require_model

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from circle_rewrite.pipeline.keywords import FileKeywords, Keywords


def optimize(model: Model, **options: Unpack[Keywords]) -> Result:
    """Rewrite a model in place. `docs/usage.md` lists the options."""
    require_model(model, "optimize")
    given, defaults = Options(**options).checked(), Options()
    for name in FILE_OPTIONS:
        if getattr(given, name) not in (None, getattr(defaults, name)):
            raise UsageError(f"{name} is about a written file: use optimize_file")
    with restored_on_error(model):
        return rewrite_model(model, given)


def optimize_file(source: StrPath, destination: StrPath, **options: Unpack[FileKeywords]) -> Result:
    """Load, optimize and save. If the result has `failures`, nothing was written."""
    return rewrite_file(Path(source), Path(destination), Options(**options).checked())


def compile(
    source: StrPath | Model, destination: StrPath, **options: Unpack[FileKeywords]
) -> Result:
    """Write a model as C, with a header beside it. With `failures`, nothing was written."""
    given = CompileOptions(**options).checked()
    if not isinstance(source, Model):
        return rewrite_file(Path(source), Path(destination), given)
    with TemporaryDirectory() as folder:
        save(source, path := Path(folder, f"model.{source.format}"))
        result = rewrite_file(path, Path(destination), given)
    result.source = None
    return result


def save(model: Model, path: StrPath) -> None:
    """Write a model, after converting it if the name ends in the other format's extension.

    A broken graph is refused. After any failure, whatever was at `path` is still there.
    """
    from circle_rewrite.passes.circle.conversion import convert

    require_model(model, "save")
    with naming(path):
        if problem := first_problem(model):
            raise ModelError(f"the graph is broken: {problem}")
        convert(model, format_named_by(path) or model.format)
    formats.save(model, path)
