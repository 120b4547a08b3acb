"""The interface that every runtime has."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from circle_rewrite.errors import Error
from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import Array, Model
from circle_rewrite.support.limits import DEFAULT_TIMEOUT

Tensors = dict[Any, Array]
Outcome = list[Tensors] | str
"""The outputs of each call of a series, or why it did not run."""


class Series(NamedTuple):
    """Calls in a row on one fresh interpreter, so that state carries from one to the next."""

    signature: Any
    """None runs the main graph, whose inputs and outputs then go by position. With a tuple, a
    call runs those signatures in turn, and tensors go by (signature, name)."""
    calls: list[Tensors]


class RunOptions(NamedTuple):
    """What only LiteRT heeds."""

    delegate: bool = False
    """Turns XNNPACK on."""
    inner: Sequence[str] = ()
    """Tensors of the main graph to return too, as ("inner", name). "#index" stands for no name."""


PLAIN = RunOptions()


class RunError(Error):
    """A runtime did not run a model."""


@dataclass(frozen=True)
class Runtime(ABC):
    timeout: float = DEFAULT_TIMEOUT

    @abstractmethod
    def run(
        self, model: str | bytes, series: Sequence[Series], options: RunOptions = PLAIN
    ) -> list[Outcome]:
        """Run a model's path or bytes. Raises InterpreterDied on a crash or a timeout."""

    def outputs(
        self, model: Model | str | bytes, calls: Iterable[Sequence[Array]]
    ) -> list[list[Array]]:
        """The main graph's outputs for the inputs of each call in a row. Raises RunError."""
        series = Series(None, [dict(enumerate(inputs)) for inputs in calls])
        (outcome,) = self.run(to_bytes(model) if isinstance(model, Model) else model, [series])
        if isinstance(outcome, str):
            raise RunError(outcome)
        return [list(call.values()) for call in outcome]


def completed(outcomes: Sequence[Outcome]) -> list[list[Tensors]] | None:
    """The outputs of every series, or None if one did not run."""
    runs = [outcome for outcome in outcomes if not isinstance(outcome, str)]
    return runs if len(runs) == len(outcomes) else None


def content_of(model: str | bytes) -> bytes:
    return Path(model).read_bytes() if isinstance(model, str) else model
