"""A model as verification holds it: the graph to look at, and something the interpreter opens."""

from collections.abc import Sequence
from dataclasses import dataclass

from circle_rewrite.formats import StrPath, load, to_bytes
from circle_rewrite.ir import Model
from circle_rewrite.verification.runners import Outcome, Runner
from circle_rewrite.verification.worker import Series


@dataclass(frozen=True)
class Subject:
    model: Model
    content: str | bytes
    runner: Runner

    @staticmethod
    def of(source: StrPath | Model, runner: Runner) -> "Subject":
        if isinstance(source, Model):
            return Subject(source, to_bytes(source), runner)
        return Subject(load(source), str(source), runner)

    def run(
        self, series: Sequence[Series], delegate: bool = False, inner: Sequence[str] = ()
    ) -> list[Outcome]:
        return self.runner.run(self.content, series, delegate, inner)
