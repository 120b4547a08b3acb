"""The ways into a model: its signatures, and its main graph."""

from typing import Any, NamedTuple

from circle_rewrite.ir import Graph, Model, Value
from circle_rewrite.ops import declare


class Entry(NamedTuple):
    """A signature, or the main graph of a model whose signatures do not cover it."""

    signature: Any
    inputs: dict[Any, Value]
    outputs: dict[Any, Value]

    @property
    def title(self) -> str:
        return "the main graph" if self.signature is None else f"signature {self.signature!r}"

    @property
    def is_dynamic(self) -> bool:
        return any(map(_is_dynamic, self.inputs.values()))

    def graph_in(self, model: Model) -> Graph:
        return next((s.graph for s in model.signatures if s.key == self.signature), model.main)


def entries(model: Model) -> list[Entry]:
    # Older converters left signatures that name inner tensors, and LiteRT cannot run those.
    whole = (each for each in model.signatures if not each.inner_tensors())
    found = [Entry(s.key, dict(s.inputs), dict(s.outputs)) for s in whole]
    main = model.main
    interface = {*main.inputs, *main.outputs}
    if not any(interface <= {*e.inputs.values(), *e.outputs.values()} for e in found):
        found.append(Entry(None, dict(enumerate(main.inputs)), dict(enumerate(main.outputs))))
    return found


def _is_dynamic(value: Value) -> bool:
    stored, signature, _ = value.declared or declare(value)
    marks = signature if signature and len(signature) == len(stored or ()) else ()
    return any(size < 0 for size in (*(stored or ()), *marks))
