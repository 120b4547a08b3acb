"""Rewrite finished .tflite and .circle models: fewer operators, the same results, nothing lost.

What this module, `circle_rewrite.rewrite` and `circle_rewrite.rewrite.operators` export is public.
"""

import importlib
from typing import TYPE_CHECKING, Any

from circle_rewrite.errors import Error, ModelError, RewriteError, UsageError
from circle_rewrite.version import __version__

__all__ = [
    "Error", "Model", "ModelError", "Result", "RewriteError", "UsageError", "Verification",
    "__version__", "check", "convert", "explain", "inspect", "load", "optimize", "optimize_all",
    "optimize_file", "rule", "save", "verify", "write_report",
]  # fmt: skip

if TYPE_CHECKING:
    from circle_rewrite.batch import optimize_all
    from circle_rewrite.conversion import convert
    from circle_rewrite.formats import load
    from circle_rewrite.ir import Model
    from circle_rewrite.overview import inspect
    from circle_rewrite.pipeline.library import explain, optimize, optimize_file, save
    from circle_rewrite.pipeline.prospects import check
    from circle_rewrite.report import write_report
    from circle_rewrite.result import Result
    from circle_rewrite.rewrite import rule
    from circle_rewrite.verification.verdict import Verification
    from circle_rewrite.verification.verifier import verify
else:
    # The command starts anew for each model of a build, so it loads only what it uses.
    _HOMES = {
        "optimize_all": "batch", "convert": "conversion", "load": "formats", "Model": "ir",
        "inspect": "overview", "write_report": "report", "Result": "result", "rule": "rewrite",
        "Verification": "verification.verdict", "verify": "verification.verifier",
        "check": "pipeline.prospects",
    }  # fmt: skip

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = _HOMES.get(name, "pipeline.library")
        return getattr(importlib.import_module(f"{__name__}.{home}"), name)

    def __dir__() -> list[str]:
        return __all__
