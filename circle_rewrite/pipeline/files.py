"""Rewriting one file into another."""

from pathlib import Path

from circle_rewrite.errors import Error, UsageError
from circle_rewrite.formats import load
from circle_rewrite.formats.files import format_named_by, naming, write_new
from circle_rewrite.pipeline.budgets import overruns
from circle_rewrite.pipeline.checking import check_result
from circle_rewrite.pipeline.footprint import compare_compiled
from circle_rewrite.pipeline.options import Options
from circle_rewrite.pipeline.result import Result
from circle_rewrite.pipeline.stages import run_stages
from circle_rewrite.support.atomic import refuse_to_replace, staging
from circle_rewrite.targets.c_source import write_c_source


def rewrite_file(source: Path, destination: Path, options: Options) -> Result:
    """The destination is only replaced once the new file is whole and has passed every check."""
    c_array = options.c_array_for(destination)
    for path in options.files_for(destination)[1:]:
        refuse_to_replace([source, destination], path)
    wanted = format_named_by(destination)
    format_name = None if wanted == format_named_by(source) else wanted
    model = load(source)
    try:
        result = run_stages(model, options, format_name)
    except Error as error:
        raise type(error)(f"{source}: {error}") from error
    result.source, result.bytes_before = source, model.source.size if model.source else None
    if c_array and model.format != "tflite":
        raise UsageError(f"{source}: a C array is for TFLite Micro, which reads only .tflite")
    with naming(destination), staging(destination) as staged:
        write_new(model, staged)
        result.bytes_after = staged.stat().st_size
        result.failures += overruns(result, options)
        if (target := options.loaded_target()) and target.compiler:
            result.notes += compare_compiled(source, staged, options.timeout)
        if options.verifies and not result.failures:
            check_result(source, staged, model.format, options, result)
        if result.failures:
            staged.unlink()
        else:
            if c_array:
                result.notes += write_c_source(staged, c_array, options.loaded_target())
            result.destination = destination
    return result
