"""Rewrite finished .tflite and .circle models: fewer operators, the same results, nothing lost.

What this module, `circle_rewrite.rewrite` and `circle_rewrite.rewrite.operators` export is public.
"""

from circle_rewrite.errors import Error, ModelError, RewriteError, UsageError
from circle_rewrite.formats import load, save
from circle_rewrite.ir import Model
from circle_rewrite.overview import inspect
from circle_rewrite.pipeline import explain, optimize, optimize_file
from circle_rewrite.result import Result
from circle_rewrite.rewrite import rule
from circle_rewrite.verification import Verification, verify
from circle_rewrite.version import __version__

__all__ = [
    "Error", "Model", "ModelError", "Result", "RewriteError", "UsageError", "Verification",
    "__version__", "explain", "inspect", "load", "optimize", "optimize_file", "rule", "save",
    "verify",
]  # fmt: skip
