"""Samsung's runtime for .circle files."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from circle_rewrite.runtime.base import PLAIN, Outcome, RunOptions, Runtime, Series, content_of
from circle_rewrite.runtime.worker import in_worker


class Onert(Runtime):
    """It runs the main graph only, and exits on a model that it does not take."""

    def run(
        self, model: str | bytes, series: Sequence[Series], options: RunOptions = PLAIN
    ) -> list[Outcome]:
        with TemporaryDirectory() as folder:
            path = Path(folder, "model.circle")  # It goes by the extension.
            path.write_bytes(content_of(model))
            return [in_worker("onert", self.timeout, _run, str(path), each) for each in series]


def _run(path: str, series: Series) -> Outcome:
    from onert import infer

    session = infer.session(path)
    results = (session.infer(list(call.values())) for call in series.calls)
    return [{i: output.copy() for i, output in enumerate(outputs)} for outputs in results]
