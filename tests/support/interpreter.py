"""The real interpreter."""

from circle_rewrite.runtime import LiteRT, RunError, Series
from circle_rewrite.verification.subject import Subject
from circle_rewrite.verification.verifier import Verifier


def compare(original, candidate, tolerance=None, sizes_fixed=False, runtime=None):
    """The product's verification of two models or files."""
    runtime = runtime or LiteRT()
    subjects = Subject.of(original, runtime), Subject.of(candidate, runtime)
    return Verifier(*subjects, tolerance, sizes_fixed=sizes_fixed).verify()


def run(model, *arrays, delegate=False):
    """The main graph's outputs for these inputs. Raises RunError if it does not run."""
    one_call = Series(None, [dict(enumerate(arrays))])
    (outcome,) = Subject.of(model, LiteRT()).run([one_call], delegate)
    if isinstance(outcome, str):
        raise RunError(outcome)
    return list(outcome[0].values())
