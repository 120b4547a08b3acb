"""Rewriting one file into another."""

from pathlib import Path

from circle_rewrite.atomic import refuse_to_replace, staging
from circle_rewrite.errors import UsageError
from circle_rewrite.formats.files import format_named_by, naming, write_new
from circle_rewrite.options import Options
from circle_rewrite.pipeline.budgets import overruns
from circle_rewrite.pipeline.models import Attempt, attempt
from circle_rewrite.result import Result


def rewrite_file(source: Path, destination: Path, options: Options) -> Result:
    """The destination is only replaced once the new file is whole and has passed every check."""
    if c_array := options.c_array_for(destination):
        for path in (c_array, c_array.with_suffix(".h")):
            refuse_to_replace([source, destination], path)
    wanted = format_named_by(destination)
    format_name = None if wanted == format_named_by(source) else wanted
    model, result, options = _rewritten(source, options, format_name)
    result.source, result.bytes_before = source, model.source.size if model.source else None
    if c_array and model.format != "tflite":
        raise UsageError(f"{source}: a C array is for TFLite Micro, which reads only .tflite")
    with naming(destination), staging(destination) as staged:
        write_new(model, staged)
        result.bytes_after = staged.stat().st_size
        result.failures += overruns(result, options)
        if (options.verify or options.verify_data) and not result.failures:
            from circle_rewrite.pipeline.checking import RewriteCheck

            RewriteCheck(source, model.format, options, result).run(staged)
        if result.failures:
            staged.unlink()
        else:
            if c_array:
                from circle_rewrite.targets.c_source import write_c_source

                result.notes += write_c_source(staged, c_array)
            result.destination = destination
    return result


def _rewritten(source: Path, options: Options, format_name: str | None) -> Attempt:
    if not options.target:
        return attempt(source, options, format_name)
    from circle_rewrite.pipeline.frugal import rewrite_frugally

    return rewrite_frugally(source, options, format_name)
