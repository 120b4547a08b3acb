"""Brings a model back to an earlier state."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any

from circle_rewrite.ir.model import Model


class Snapshot:
    """Nodes and values keep their identity, so references that the caller holds stay good."""

    def __init__(self, model: Model) -> None:
        values = [value for graph in model.graphs for value in graph.values()]
        buffers = {value.buffer for value in values if value.buffer}
        parts = (model, *model.graphs, *model.signatures, *model.nodes(), *values, *buffers)
        self._saved = [
            (part, name, _detached(getattr(part, name)))
            for part in parts
            for name in getattr(part, "__slots__", ()) or vars(part)
        ]

    def restore(self) -> None:
        for part, name, content in self._saved:
            setattr(part, name, _detached(content))


@contextmanager
def restored_on_error(model: Model) -> Iterator[None]:
    snapshot = Snapshot(model)
    try:
        yield
    except BaseException:
        snapshot.restore()
        raise


def _detached(content: Any) -> Any:
    return copy(content) if isinstance(content, list | dict) else content
