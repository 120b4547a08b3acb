"""Runs a model on a real interpreter, in a process of its own that may crash or hang."""

from circle_rewrite.runtime.base import Outcome, RunError, Runtime, Series, Tensors, completed
from circle_rewrite.runtime.gpu import Gpu
from circle_rewrite.runtime.litert import LiteRT
from circle_rewrite.runtime.micro import Micro
from circle_rewrite.runtime.onert import Onert
from circle_rewrite.runtime.runner import Runner
from circle_rewrite.runtime.worker import InterpreterDied

__all__ = [
    "Gpu", "InterpreterDied", "LiteRT", "Micro", "Onert", "Outcome", "RunError", "Runner",
    "Runtime", "Series", "Tensors", "completed",
]  # fmt: skip
