"""Gives a model another state, in which the references that a caller holds stay good."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from typing import Any

from circle_rewrite.ir.graph import Graph
from circle_rewrite.ir.model import Model
from circle_rewrite.ir.node import Node
from circle_rewrite.ir.value import Value


class Snapshot:
    """Nodes and values keep their identity, so references that the caller holds stay good."""

    def __init__(self, model: Model) -> None:
        self._saved = [(part, name, _detached(content)) for part, name, content in _state(model)]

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


def adopt(model: Model, descendant: Model, clonings: Sequence[Mapping[Any, Any]]) -> None:
    """Make a model what has become of its clone. `clonings` has the twins of each generation."""
    if descendant is model:
        return
    own = {twin: part for part, twin in clonings[0].items()}
    for twins in clonings[1:]:
        own = {twins[part]: first for part, first in own.items() if part in twins}
    own[descendant] = model
    for value in descendant.values():
        if value.quantization and value.quantization.scheme:  # It is frozen, so it keeps its own.
            own |= {tensor: tensor for tensor in value.quantization.scheme.tensors}

    def renamed(item: Any) -> Any:
        if type(item) is dict:
            return {renamed(key): renamed(each) for key, each in item.items()}
        if type(item) in (list, tuple):
            return type(item)(map(renamed, item))
        return own.get(item, item) if isinstance(item, Model | Graph | Node | Value) else item

    for node in model.nodes():
        node.graph = None
    for holder in (model, *model.graphs, descendant, *descendant.graphs):
        vars(holder).pop("_facts", None)  # What `by_revision` holds refers to the former parts.
    for part, name, content in list(_state(descendant)):
        setattr(renamed(part), name, renamed(content))


def _state(model: Model) -> Iterator[tuple[Any, str, Any]]:
    values = model.values()
    buffers = {value.buffer for value in values if value.buffer}
    for part in (model, *model.graphs, *model.signatures, *model.nodes(), *values, *buffers):
        for name in getattr(part, "__slots__", ()) or vars(part):
            yield part, name, getattr(part, name)


def _detached(content: Any) -> Any:
    return copy(content) if isinstance(content, list | dict) else content
