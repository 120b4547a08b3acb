"""Fit finished .tflite and .circle models to a device, as a model or as plain C.

What this module, `circle_rewrite.rewrite` and `circle_rewrite.rewrite.operators` export is public.
"""

import importlib
from typing import TYPE_CHECKING, Any

from circle_rewrite.errors import Error, ModelError, RewriteError, UsageError
from circle_rewrite.version import __version__

__all__ = [
    "Activation", "DType", "Diff", "Editor", "Error", "Evaluation", "Graph", "GraphBuilder",
    "Model", "ModelError", "Node", "Padding", "Quantization", "Result", "RewriteError",
    "UsageError", "Value", "Verification", "__version__", "check", "compile", "convert", "diff",
    "edit", "evaluate", "explain", "inspect", "join", "join_files", "load", "optimize",
    "optimize_all", "optimize_file", "profile", "rule", "save", "verify", "write_report",
]  # fmt: skip

if TYPE_CHECKING:
    from circle_rewrite.batch import optimize_all
    from circle_rewrite.evaluation.evaluate import evaluate
    from circle_rewrite.evaluation.figures import Evaluation
    from circle_rewrite.formats import load
    from circle_rewrite.ir import (
        Activation,
        DType,
        Graph,
        Model,
        Node,
        Padding,
        Quantization,
        Value,
    )
    from circle_rewrite.ops import GraphBuilder
    from circle_rewrite.passes.circle.conversion import convert
    from circle_rewrite.pipeline.join import join, join_files
    from circle_rewrite.pipeline.library import compile, optimize, optimize_file, save
    from circle_rewrite.pipeline.result import Result
    from circle_rewrite.queries.diff import Diff, diff
    from circle_rewrite.queries.explaining import explain
    from circle_rewrite.queries.overview import inspect
    from circle_rewrite.queries.profiling import profile
    from circle_rewrite.queries.target_check import check
    from circle_rewrite.report import write_report
    from circle_rewrite.rewrite import rule
    from circle_rewrite.rewrite.editor import Editor, edit
    from circle_rewrite.verification.verdict import Verification
    from circle_rewrite.verification.verifier import verify
else:
    # The command has to set up NumPy before that loads, and a worker needs one interpreter only.
    _HOMES = {
        "GraphBuilder": "ops", "load": "formats", "rule": "rewrite", "write_report": "report",
        "optimize_all": "batch", "convert": "passes.circle.conversion", "Result": "pipeline.result",
        "inspect": "queries.overview", "check": "queries.target_check",
        "profile": "queries.profiling", "explain": "queries.explaining",
        "evaluate": "evaluation.evaluate", "Evaluation": "evaluation.figures",
        **dict.fromkeys(("diff", "Diff"), "queries.diff"),
        **dict.fromkeys(("join", "join_files"), "pipeline.join"),
        **dict.fromkeys(("edit", "Editor"), "rewrite.editor"),
        **dict.fromkeys(("verify", "Verification"), "verification.verifier"),
        **dict.fromkeys(("compile", "optimize", "optimize_file", "save"), "pipeline.library"),
    }  # fmt: skip

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES.get(name, 'ir')}"), name)

    def __dir__() -> list[str]:
        return __all__
