"""Finds the operators that `keep_float` names."""

from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase

from circle_rewrite.errors import UsageError
from circle_rewrite.ir import Model, Node
from circle_rewrite.support.spelling import unknown


def named_by(patterns: Sequence[str], model: Model) -> Callable[[Node], bool]:
    """By its kind, its name, or the name of an operator of the file that was fused into it."""
    patterns, sources = [patterns] if isinstance(patterns, str) else patterns, model.source_names

    def names_of(node: Node) -> list[str]:
        fused = (sources[number] for number in node.origin if number < len(sources))
        return [node.kind, *(value.name for value in node.outputs), *fused]

    def matches(pattern: str, node: Node) -> bool:
        return any(name == pattern or fnmatchcase(name, pattern) for name in names_of(node))

    for pattern in patterns:
        if not any(matches(pattern, node) for node in model.nodes()):
            known = dict.fromkeys(name for node in model.nodes() for name in names_of(node))
            raise UsageError(f"keep_float: {unknown('operator', pattern, known)}")
    return lambda node: any(matches(pattern, node) for pattern in patterns)
