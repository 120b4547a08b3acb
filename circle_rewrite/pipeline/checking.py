"""Verifying a rewrite, and finding the rule at fault when it fails."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryDirectory

from circle_rewrite.edits.apply import finish_edits
from circle_rewrite.edits.verifying import verify_edited
from circle_rewrite.formats import load, save
from circle_rewrite.passes.manifest import MANIFEST
from circle_rewrite.pipeline.models import Replay, rewrite_model
from circle_rewrite.pipeline.options import Options
from circle_rewrite.pipeline.result import Result
from circle_rewrite.rewrite.driver import UNTUNED
from circle_rewrite.rewrite.rules import Phase
from circle_rewrite.runtime import LiteRT
from circle_rewrite.verification.on_target import run_on_target, same_bits_on_target
from circle_rewrite.verification.samples import load_samples
from circle_rewrite.verification.subject import Subject
from circle_rewrite.verification.verdict import Fault, Verification
from circle_rewrite.verification.verifier import Verifier


def check_result(
    source: Path, written: Path, format_name: str, options: Options, result: Result
) -> None:
    """Quantization has its own measure. The rewrites on each side of it are held to theirs."""
    if not result.stages:
        return RewriteCheck(source, format_name, options, result).run(written)
    early, late = result.stages
    with TemporaryDirectory() as folder:
        save(early.border, floats := Path(folder, "float"))
        save(late.border, quantized := Path(folder, "quantized"))
        RewriteCheck(source, format_name, early.options, early.result).run(floats)
        RewriteCheck(quantized, format_name, late.options, late.result).run(written)
    result.failures += [*early.result.failures, *late.result.failures]
    first, last = early.result.verification, late.result.verification
    assert first is not None and last is not None
    message = f"before quantization, {first.message}; after it, {last.message}"
    result.verification = replace(last if first.passed or last.failed else first, message=message)
    result.target_verification = late.result.target_verification
    return None


@dataclass
class RewriteCheck:
    """Holds what `options` made of `source` to the source itself."""

    source: Path
    format_name: str
    options: Options
    result: Result

    def __post_init__(self) -> None:
        options = self.options
        self._runtime = LiteRT(options.timeout)
        self._original = Subject.of(self.source, self._runtime)
        self._tolerance = self.result.tolerance if options.tolerance is None else options.tolerance
        if options.exact and options.tolerance is None:
            self._tolerance = 0
        data = options.verify_data
        self._samples = load_samples(Path(data), self._original.model) if data else ()

    def run(self, written: Path) -> None:
        """Put the verdicts, and a failure if there is one, into the result."""
        result = self.result
        if any(map(_is_tuning, result.rewrites_by_pass)):
            last = self._verify_tuned(written)
        else:
            last = self._verify_whole(written)
        if last.failed:
            result.failures.append(f"verification {last}")
        elif self.options.strict and not (result.verification or result.target_verification):
            result.failures.append(f"strict: {result.verification}")

    def _verify_tuned(self, written: Path) -> Verification:
        """Tuning is exact on the target's kernels, so LiteRT can only judge what came before."""
        result, untuned = self.result, self.result.checkpoints[UNTUNED]
        if self.options.asks_for_edits:
            finish_edits(untuned, self.options)
        with TemporaryDirectory() as folder:
            save(untuned, before := Path(folder, "model"))
            if (earlier := self._verify_whole(before)).failed:
                return earlier
            target, runner = self.options.loaded_target(), self.options.runner
            found = same_bits_on_target(target, before, written, self.options.timeout, runner)
        if found is None:
            reason = "the tuned operators need a run on TFLite Micro: install tflite-micro"
            result.verification = found = Verification("unverified", reason)
        else:
            result.target_verification = found
        return found

    def _verify_whole(self, written: Path) -> Verification:
        result = self.result
        result.verification = last = self._verify(written)
        # A partial result is not expected to run on the target.
        if not last.failed and (self.options.runner or not result.blockers):
            result.target_verification = self._verify_on_target(written)
            last = last if result.target_verification is None else result.target_verification
        return last

    def _verify(self, written: Path) -> Verification:
        verification = self._on_litert(written)
        if verification.failed and not verification.interpreter_died:
            with TemporaryDirectory() as folder:
                return replace(verification, fault=self._bisect(Path(folder, "model")))
        return verification

    def _verify_on_target(self, written: Path) -> Verification | None:
        """None without a target whose runtime is installed."""
        # Across an edit, LiteRT has just vouched for the written model, which can then stand in.
        expected = (
            Subject.of(written, self._runtime) if self.options.changes_interface else self._original
        )
        target, runner = self.options.loaded_target(), self.options.runner
        return run_on_target(target, expected, written, self._tolerance, runner)

    def _on_litert(self, candidate: Path) -> Verification:
        if not self.options.changes_interface:
            return self._verifier(candidate).verify()
        return verify_edited(
            self.source,
            candidate,
            self.options,
            self._tolerance,
            self._runtime,
            samples=self._samples,
            sizes_fixed=self.result.changes_interface,
            tolerance_is_firm=self.options.tolerance is not None or self.options.exact,
        )

    def _verifier(self, candidate: Path) -> Verifier:
        return Verifier(
            self._original,
            Subject.of(candidate, self._runtime),
            self._tolerance,
            samples=self._samples,
            tolerance_is_firm=self.options.tolerance is not None or self.options.exact,
            sizes_fixed=self.result.changes_interface,
        )

    def _bisect(self, scratch: Path) -> Fault | None:
        """The first rewrite after which the model fails."""

        def replayed(rewrites: int) -> Path:
            model, named = load(self.source), replace(self.options, strip=False)
            rewrite_model(
                model,
                named,
                format_name=self.format_name,
                replay=Replay(rewrites, self.result.terms),
            )
            save(model, scratch)
            return scratch

        rewrites = list(takewhile(lambda r: not _is_tuning(r.pass_name), self.result.rewrites))
        count = bisect_left(
            range(len(rewrites)), True, key=lambda n: self._on_litert(replayed(n)).failed
        )
        if count == 0:
            return None
        culprit, tensor = rewrites[count - 1], None
        if not self.options.changes_interface:
            tensor = self._verifier(replayed(count)).first_differing_tensor()
        return Fault(culprit.pass_name, culprit.rule, culprit.node, tensor)


def _is_tuning(name: str) -> bool:
    return any(entry.name == name for entry in MANIFEST[Phase.TUNE])
