"""Rules, and the named passes that they belong to."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, IntEnum
from functools import cached_property
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, TypeVar

from circle_rewrite.ir import Node
from circle_rewrite.ops import constant
from circle_rewrite.rewrite.match import Match
from circle_rewrite.rewrite.patterns import Const, Either, Labelled, NodePattern, Pattern
from circle_rewrite.rewrite.refusal import refuse

if TYPE_CHECKING:
    from circle_rewrite.rewrite.builder import Builder
    from circle_rewrite.rewrite.rewriter import Rewriter, Session

Function = TypeVar("Function", bound=Callable[..., Any])


class Quantized(Enum):
    """Which quantized values a rule may meet."""

    NEVER = "none"
    WEIGHTS = "constants only"
    SAME_SCALE = "all with the same scale"
    ANY_SCALE = "any"


NEVER, WEIGHTS, SAME_SCALE, ANY_SCALE = Quantized


class Keeps(Enum):
    """What a rewrite keeps of float results. Integer results always stay as they are."""

    BITS = "every bit"
    NUMBERS = "the numbers, but perhaps not the sign of a zero"
    ORDER = "every bit, unless it moves a kernel whose rounding depends on the order of elements"
    NEARLY = "all but the last bits"


class Phase(IntEnum):
    """Each phase runs to a fixed point, and the sequence repeats until nothing changes."""

    RESOLVE = 0
    """Custom operators and calls become builtin operators."""
    SIMPLIFY = 1
    """Folding, clean-up, and canonical forms."""
    RECOGNIZE = 2
    """Decomposed operators become single ones."""
    LAYOUT = 3
    FUSE = 4
    """Neighbours are folded into convolutions and dense layers."""
    LOWER = 5
    """What a target lacks becomes what it has."""
    FINISH = 6
    FIT = 7
    """The model shrinks as a whole. From here on, a phase waits until all before it rest."""
    TUNE = 8
    """Each node takes the form that costs least on the target, and is exact on its kernels."""
    TILE = 9
    """This phase and the next run once, at the end, so that nothing undoes their work."""
    PLAN = 10


class Rule:
    """A pattern, and a function that takes a builder and labels and returns the replacement."""

    def __init__(
        self,
        pattern: Pattern,
        replacement: Callable[..., Any],
        quantized: Quantized = NEVER,
        forms: Sequence[Mapping[str, Any]] = ({},),
    ) -> None:
        self.forms = forms
        self.pattern = pattern
        self.replacement = replacement
        self.quantized = quantized
        self.name = replacement.__name__
        self.roots = list(_roots(pattern, ()))

    def __repr__(self) -> str:
        return f"<Rule {self.name} at {id(self):#x}>"

    @cached_property
    def parameters(self) -> dict[str, bool]:
        """The labels that the function takes, and whether each gets a constant's numbers."""
        code = inspect.unwrap(self.replacement).__code__
        names = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
        parts = self.pattern.walk()
        if unbound := set(names).difference(*self.forms, *(part.own_labels() for part in parts)):
            listed = ", ".join(sorted(unbound))
            raise TypeError(f"the pattern of {self.name} does not bind {listed}")
        constants = {part.label for part in parts if isinstance(part, Const)}
        return {name: name in constants for name in names}

    def __reduce__(self) -> tuple[Any, ...]:
        # `@rule` leaves the rule, not its function, under the function's name.
        return resolve_name, (f"{self.replacement.__module__}:{self.name}",)

    def matches(self, node: Node, max_mismatches: int = 0) -> Iterator[Match]:
        for root, wrappers in self.roots:
            if node.op not in root.ops:
                continue
            for match in root.match_node(node, Match({}, max_mismatches=max_mismatches)):
                found: Match | None = match
                for wrapper in wrappers:
                    found = found and wrapper.bound(node.output, found)
                for form in self.forms if found else ():
                    assert found
                    yield found._replace(bindings={**found.bindings, **form}) if form else found

    def replace(self, builder: Builder, match: Match) -> Any:
        arguments = {name: match.bindings.get(name) for name in self.parameters}
        for name, takes_numbers in self.parameters.items():
            if takes_numbers and (value := arguments[name]) is not None:
                arguments[name] = constant(value)
                if arguments[name] is None:
                    refuse(f"the constant {value.name!r} cannot be read")
        return self.replacement(builder, **arguments)


def rule(pattern: Pattern, *, quantized: Quantized = NEVER) -> Callable[[Callable[..., Any]], Rule]:
    """Make a function a rule, for `optimize(model, rules=[...])`."""

    def make(function: Callable[..., Any]) -> Rule:
        made = Rule(pattern, function, quantized)
        _ = made.parameters  # A misspelled label fails here, and not at the first match.
        return made

    return make


def _roots(
    pattern: Pattern, wrappers: tuple[Labelled, ...]
) -> Iterator[tuple[NodePattern, tuple[Labelled, ...]]]:
    if isinstance(pattern, NodePattern):
        yield pattern, wrappers
    elif isinstance(pattern, Labelled):
        yield from _roots(pattern.pattern, (pattern, *wrappers))
    elif isinstance(pattern, Either):
        for alternative in pattern.alternatives:
            yield from _roots(alternative, wrappers)
    else:
        raise TypeError("the root of a pattern has to be an operator")


@dataclass(eq=False, repr=False)
class Pass:
    """What a user switches on and off by name."""

    name: str
    summary: str
    phase: Phase = Phase.SIMPLIFY
    default: bool = True
    tolerance: float | None = None
    """Set if it changes numerics: the error that verification accepts, as a share of the range."""
    changes_interface: bool = False
    grows_file: bool = False
    only_format: str | None = None
    includes: tuple[str, ...] = ()
    """Other passes that selecting this one selects too."""
    excludes: tuple[str, ...] = ()
    """Passes that would undo this one, and that are therefore off while it is on."""
    notes_refusals: bool = False
    """Whether the user is told of each node that it had to leave."""
    rules: list[Rule] = field(default_factory=list)
    graph_steps: list[Callable[[Rewriter], None]] = field(default_factory=list)
    model_steps: list[Callable[[Session], None]] = field(default_factory=list)
    needs_target: bool = False
    """Whether it only changes what a target cannot run."""
    keeps: Keeps = Keeps.NUMBERS
    """What its rules keep, unless one says otherwise through `b.keeps(...)`."""
    allows_resizing: bool = False
    """Whether it is written for an app that resizes static inputs, and so gets their sizes as
    unknowns unless shapes are fixed. Any other pass gets the numbers that the file stores."""

    def __repr__(self) -> str:
        return f"<Pass {self.name}>"

    def rule(
        self,
        pattern: Pattern,
        *,
        quantized: Quantized = NEVER,
        forms: Sequence[Mapping[str, Any]] = ({},),
    ) -> Callable[[Function], Function]:
        """Add a rule. Stack these to let one function serve several passes or patterns.

        The function is tried with each of the `forms` as further arguments.
        """

        def add(function: Function) -> Function:
            self.rules.append(Rule(pattern, function, quantized, forms))
            return function

        return add

    def graph_step(self, function: Callable[[Rewriter], None]) -> Callable[[Rewriter], None]:
        """Add work that looks at a whole subgraph. It runs after the rules of its phase."""
        self.graph_steps.append(function)
        return function

    def model_step(self, function: Callable[[Session], None]) -> Callable[[Session], None]:
        """Add work that looks at the whole model. It runs at the end of its phase."""
        self.model_steps.append(function)
        return function

    @property
    def marks(self) -> list[str]:
        """How it goes beyond what default passes promise."""
        flags = {
            "changes numerics": self.tolerance is not None,
            "changes the interface": self.changes_interface,
            "grows the file": self.grows_file,
            f".{self.only_format} only": self.only_format,
        }
        return [mark for mark, holds in flags.items() if holds]
