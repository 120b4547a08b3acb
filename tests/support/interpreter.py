"""The real interpreter, quickly and safely enough for thousands of small graphs."""

import faulthandler
import os
import pickle

import ai_edge_litert.interpreter  # noqa: F401 - loaded once, not in every child.

from circle_rewrite.verification import worker
from circle_rewrite.verification.runners import InterpreterDied, Runner
from circle_rewrite.verification.subject import Subject
from circle_rewrite.verification.verifier import Verifier
from circle_rewrite.verification.worker import Series


class InProcessRunner(Runner):
    def run(self, model, series, delegate=False, inner=()):
        return worker.run(model, list(series), delegate, list(inner), self.reference_kernels)


class ForkRunner(InProcessRunner):
    """Kernels abort on some bad parameters, and that must not end the test run."""

    def run(self, model, series, delegate=False, inner=()):
        read_end, write_end = os.pipe()
        if not (child := os.fork()):
            try:
                faulthandler.disable()
                os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
                with open(write_end, "wb") as answers:
                    pickle.dump(super().run(model, series, delegate, inner), answers)
            finally:
                os._exit(0)
        os.close(write_end)
        with open(read_end, "rb") as answers:
            answer = answers.read()
        os.waitpid(child, 0)
        if not answer:
            raise InterpreterDied("crashed")
        return pickle.loads(answer)


def compare(original, candidate, tolerance=None, sizes_fixed=False, runner=None):
    """The product's verification of two models or files."""
    runner = runner or ForkRunner()
    subjects = Subject.of(original, runner), Subject.of(candidate, runner)
    return Verifier(*subjects, tolerance, sizes_fixed=sizes_fixed).verify()


def run(model, *arrays, delegate=False):
    """The main graph's outputs for these inputs. Raises RuntimeError if it does not run."""
    one_call = Series(None, [dict(enumerate(arrays))])
    (outcome,) = Subject.of(model, ForkRunner()).run([one_call], delegate)
    if isinstance(outcome, str):
        raise RuntimeError(outcome)
    return list(outcome[0].values())
