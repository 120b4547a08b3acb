"""A model as verification holds it: the graph to look at, and something the interpreter opens."""

from collections.abc import Sequence
from dataclasses import dataclass

from circle_rewrite.errors import ModelError
from circle_rewrite.formats import StrPath, load, to_bytes
from circle_rewrite.ir import Model, Node
from circle_rewrite.passes.circle.conversion import convert
from circle_rewrite.runtime import Outcome, RunError, Runtime, Series, Tensors
from circle_rewrite.runtime.base import RunOptions

_RANDOM = ("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL")


@dataclass(frozen=True)
class Subject:
    model: Model
    content: str | bytes
    runtime: Runtime
    obstacle: str | None = None
    """Why it cannot be given to the interpreter at all."""

    @staticmethod
    def of(source: StrPath | Model, runtime: Runtime) -> "Subject":
        """LiteRT opens only .tflite files, so any other model is converted in memory.

        Random operators get fixed seeds, without which no two runs would agree.
        """
        model = source if isinstance(source, Model) else load(source)
        if model.format == "tflite" and not _unseeded(model):
            return Subject(model, to_bytes(model) if model is source else str(source), runtime)
        if model is source:
            model = model.clone()
        for seed, node in enumerate(_unseeded(model), 1):
            node.options = {**node.options, "seed": seed, "seed2": seed}
            node.options_table = "RandomOptions"
        try:
            convert(model, "tflite")
        except ModelError as error:
            return Subject(model, b"", runtime, f"LiteRT runs only .tflite files, and {error}")
        return Subject(model, to_bytes(model), runtime)

    def run(
        self, series: Sequence[Series], delegate: bool = False, inner: Sequence[str] = ()
    ) -> list[Outcome]:
        if self.obstacle:
            return [self.obstacle] * len(series)
        return self.runtime.run(self.content, series, RunOptions(delegate, inner))

    def outputs(self, calls: list[Tensors]) -> list[Tensors]:
        """Those of the main graph, for calls in a row. Raises RunError."""
        (outcome,) = self.run([Series(None, calls)])
        if isinstance(outcome, str):
            raise RunError(outcome)
        return outcome


def _unseeded(model: Model) -> list[Node]:
    random = (node for node in model.nodes() if node.kind in _RANDOM)
    return [node for node in random if not (node.options.get("seed") or node.options.get("seed2"))]
