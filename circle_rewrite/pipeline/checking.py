"""Verifying a rewrite, and finding the rule at fault when it fails."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from circle_rewrite.edits.verifying import verify_edited
from circle_rewrite.formats import load, save
from circle_rewrite.options import Options
from circle_rewrite.pipeline.models import rewrite_model
from circle_rewrite.result import Result
from circle_rewrite.targets.micro import run_on_target
from circle_rewrite.verification.runners import Runner
from circle_rewrite.verification.samples import load_samples
from circle_rewrite.verification.subject import Subject
from circle_rewrite.verification.verdict import Fault, Verification
from circle_rewrite.verification.verifier import Verifier


@dataclass
class RewriteCheck:
    """Holds what `options` made of `source` to the source itself."""

    source: Path
    format_name: str
    options: Options
    result: Result

    def __post_init__(self) -> None:
        options = self.options
        self._runner = Runner(options.timeout)
        self._original = Subject.of(self.source, self._runner)
        self._tolerance = self.result.tolerance if options.tolerance is None else options.tolerance
        data = options.verify_data
        self._samples = load_samples(Path(data), self._original.model) if data else ()

    def run(self, written: Path) -> None:
        """Put the verdicts, and a failure if there is one, into the result."""
        result = self.result
        result.verification = last = self._verify(written)
        # A partial result is not expected to run on the target.
        if not last.failed and not result.blockers:
            result.target_verification = self._verify_on_target(written)
            last = last if result.target_verification is None else result.target_verification
        if last.failed:
            result.failures.append(f"verification {last}")

    def _verify(self, written: Path) -> Verification:
        verification = self._on_litert(written)
        if verification.failed and not verification.interpreter_died:
            with TemporaryDirectory() as folder:
                return replace(verification, fault=self._bisect(Path(folder, "model")))
        return verification

    def _verify_on_target(self, written: Path) -> Verification | None:
        """None without a target whose runtime is installed."""
        if not (target := self.options.loaded_target()):
            return None
        # Across an edit, LiteRT has just vouched for the written model, which can then stand in.
        expected = (
            Subject.of(written, self._runner) if self.options.changes_interface else self._original
        )
        return run_on_target(target, expected, written, self._tolerance)

    def _on_litert(self, candidate: Path) -> Verification:
        if not self.options.changes_interface:
            return self._verifier(candidate).verify()
        return verify_edited(
            self.source,
            candidate,
            self.options,
            self._tolerance,
            self._runner,
            samples=self._samples,
            sizes_fixed=self.result.changes_interface,
            tolerance_is_firm=self.options.tolerance is not None,
        )

    def _verifier(self, candidate: Path) -> Verifier:
        return Verifier(
            self._original,
            Subject.of(candidate, self._runner),
            self._tolerance,
            samples=self._samples,
            tolerance_is_firm=self.options.tolerance is not None,
            sizes_fixed=self.result.changes_interface,
        )

    def _bisect(self, scratch: Path) -> Fault | None:
        """Rewriting is deterministic, so it can be replayed up to any point."""

        def replayed(rewrites: int) -> Path:
            model, named = load(self.source), replace(self.options, strip=False)
            rewrite_model(model, named, format_name=self.format_name, limit=rewrites)
            save(model, scratch)
            return scratch

        rewrites = self.result.rewrites
        count = bisect_left(
            range(len(rewrites)), True, key=lambda n: self._on_litert(replayed(n)).failed
        )
        if count == 0:
            return None
        culprit, tensor = rewrites[count - 1], None
        if not self.options.changes_interface:
            tensor = self._verifier(replayed(count)).first_differing_tensor()
        return Fault(culprit.pass_name, culprit.rule, culprit.node, tensor)
