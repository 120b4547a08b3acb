"""What a target cannot run, and whether optimizing for it would help."""

from contextlib import suppress
from typing import NamedTuple

from circle_rewrite.conversion import convert
from circle_rewrite.errors import ModelError
from circle_rewrite.formats import StrPath, from_bytes, to_bytes
from circle_rewrite.ir import Model, Node
from circle_rewrite.options import Options
from circle_rewrite.pipeline.models import rewrite_model
from circle_rewrite.targets import Blocker, blockers, load_target


class Finding(NamedTuple):
    """`operator` and `node` are empty for a fault of the whole file."""

    subgraph: int
    operator: str
    node: str
    reason: str
    fixable: bool

    def __str__(self) -> str:
        return str(Blocker(self.subgraph, self.operator, self.node, self.reason))


def check(model: Model, target: StrPath) -> list[Finding]:
    """Each operator that the target cannot run. The model is not changed."""
    loaded = load_target(target)
    if not blockers(model, loaded):
        return []
    # Really lower a copy. A blocker is fixable if none that remains descends from it.
    trial = from_bytes(to_bytes(model))
    found = [(blocker, _sources(blocker.culprit)) for blocker in blockers(trial, loaded)]
    with suppress(ModelError):  # What cannot be converted remains as a blocker.
        convert(trial, "tflite")
    remaining = rewrite_model(trial, Options(target=str(target))).blockers
    stuck = set().union(*(_sources(blocker.culprit) for blocker in remaining))
    return [
        Finding(
            b.subgraph, b.kind, b.node, b.reason, b not in remaining and stuck.isdisjoint(sources)
        )
        for b, sources in found
    ]


def _sources(node: Node | None) -> set[int]:
    return set(node.origin) if node else set()
