"""Checking on the real interpreter that two models give the same results."""

from pathlib import Path

from circle_rewrite.formats import StrPath
from circle_rewrite.ir import Model
from circle_rewrite.verification.runners import DEFAULT_TIMEOUT, Runner
from circle_rewrite.verification.samples import load_samples
from circle_rewrite.verification.subject import Subject
from circle_rewrite.verification.verdict import Verification
from circle_rewrite.verification.verifier import Verifier

__all__ = ["Verification", "verify"]


def verify(
    original: StrPath | Model,
    candidate: StrPath | Model,
    *,
    data: StrPath | None = None,
    tolerance: float | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> Verification:
    """Run both models on the same seeded inputs and compare every output.

    Integers must be identical and floats within 1e-4 of the output's range, unless `tolerance`
    gives another share of the range. `timeout` is in seconds for each run of the interpreter.
    `data` adds the user's own samples: a .npz file, or a folder of .npy files.
    """
    runner = Runner(timeout)
    first, second = Subject.of(original, runner), Subject.of(candidate, runner)
    samples = load_samples(Path(data), first.model) if data else ()
    return Verifier(
        first, second, tolerance, samples=samples, tolerance_is_firm=tolerance is not None
    ).verify()
