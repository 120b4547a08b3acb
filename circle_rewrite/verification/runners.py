"""The ways to run a model for verification."""

import pickle
import signal
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from circle_rewrite.ir import Array
from circle_rewrite.limits import DEFAULT_TIMEOUT
from circle_rewrite.verification import isolated, worker
from circle_rewrite.verification.worker import Series

Tensors = dict[Any, Array]
Outcome = list[Tensors] | str
"""The outputs of each call of a series, or why it did not run."""


def completed(outcomes: Sequence[Outcome]) -> list[list[Tensors]] | None:
    """The outputs of every series, or None if one did not run."""
    runs = [outcome for outcome in outcomes if not isinstance(outcome, str)]
    return runs if len(runs) == len(outcomes) else None


class InterpreterDied(Exception):
    def __init__(self, what: str, hung: bool = False) -> None:
        super().__init__(f"the interpreter {what}")
        self.hung = hung


@dataclass(frozen=True)
class Runner:
    """LiteRT in a process of its own, so that a crash or an endless loop is only a result."""

    timeout: float = DEFAULT_TIMEOUT
    reference_kernels: bool = False
    """Use the plain kernels that TFLite Micro shares, and not the optimized ones."""
    script: ClassVar[str] = worker.__file__

    def run(
        self,
        model: str | bytes,
        series: Sequence[Series],
        delegate: bool = False,
        inner: Sequence[str] = (),
    ) -> list[Outcome]:
        plain = [tuple(each) for each in series]  # Unpickling a Series would import the package.
        request = pickle.dumps((model, plain, delegate, list(inner), self.reference_kernels))
        command = [sys.executable, isolated.__file__, self.script]
        try:
            done = subprocess.run(
                command, input=request, capture_output=True, timeout=self.timeout, check=False
            )
        except subprocess.TimeoutExpired:
            raise InterpreterDied(f"did not finish within {self.timeout:g} s", hung=True) from None
        if done.returncode < 0:
            raise InterpreterDied(f"crashed ({signal.strsignal(-done.returncode)})")
        if done.returncode:
            last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise InterpreterDied(f"exited with status {done.returncode} ({last_words})")
        return pickle.loads(done.stdout)
