"""Verifying a rewrite, and finding the rule at fault when it fails."""

from bisect import bisect_left
from dataclasses import replace
from pathlib import Path

from circle_rewrite.formats import load
from circle_rewrite.ir import Model
from circle_rewrite.options import Options
from circle_rewrite.pipeline.models import rewrite_model
from circle_rewrite.result import Result
from circle_rewrite.verification.runners import Runner
from circle_rewrite.verification.samples import load_samples
from circle_rewrite.verification.subject import Subject
from circle_rewrite.verification.verdict import Fault, Verification
from circle_rewrite.verification.verifier import Verifier


def verify_rewrite(
    source: Path, written: Path, format_name: str, options: Options, result: Result
) -> Verification:
    runner = Runner(options.timeout)
    original = Subject.of(source, runner)
    tolerance = result.tolerance if options.tolerance is None else options.tolerance
    data = options.verify_data
    samples = load_samples(Path(data), original.model) if data else ()

    def verifier(candidate: Path | Model) -> Verifier:
        subject, fixed = Subject.of(candidate, runner), result.changes_interface
        return Verifier(original, subject, tolerance, samples=samples, sizes_fixed=fixed)

    def after(rewrites: int) -> Verifier:
        model = load(source)
        rewrite_model(model, options, format_name=format_name, limit=rewrites)
        return verifier(model)

    verification = verifier(written).verify()
    if not verification.failed or verification.interpreter_died:
        return verification
    # Rewriting is deterministic, so any prefix of it can be replayed.
    count = bisect_left(range(len(result.rewrites)), True, key=lambda n: after(n).verify().failed)
    if count == 0:
        return verification
    rewrite = result.rewrites[count - 1]
    tensor = after(count).first_differing_tensor()
    return replace(verification, fault=Fault(rewrite.pass_name, rewrite.rule, rewrite.node, tensor))
