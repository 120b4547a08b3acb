"""What a target's kernel for one operator takes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from circle_rewrite.errors import RewriteError
from circle_rewrite.ir import DType, Node, Value
from circle_rewrite.ops.inference import defect_of
from circle_rewrite.ops.versions import needed_version
from circle_rewrite.targets.checks import NodeCheck

Types = tuple[frozenset[DType], ...]
"""The types allowed at each position. The last entry also covers all later positions."""


class TypeRule(NamedTuple):
    """One combination of types, such as `i8 i8 i32 -> i8`."""

    operands: Types
    results: Types

    def admits(self, node: Node) -> bool:
        indices = node.op.index_positions
        data = [value for i, value in enumerate(node.inputs) if i not in indices]
        return _have_types(data, self.operands) and _have_types(node.outputs, self.results)


def _have_types(values: Sequence[Value | None], types: Types) -> bool:
    return all(
        value is None or value.dtype in types[min(position, len(types) - 1)]
        for position, value in enumerate(values)
    )


@dataclass(frozen=True, eq=False, repr=False)
class Kernel:
    """The fields are the keys of an operator's entry in a target's file. None sets no limit."""

    types: Sequence[TypeRule] | None = None
    index_types: frozenset[DType] | None = None
    min_rank: int | None = None
    max_rank: int | None = None
    max_broadcast_rank: int | None = None
    max_version: int | None = None
    constant: Sequence[str] = ()
    """Operands that have to be constants."""
    options: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """The values that an option may have."""
    checks: Sequence[NodeCheck] = ()

    def unsupported_reason(self, node: Node) -> str | None:
        """Only the first reason, since later checks rely on the earlier ones."""
        try:
            return next(self._reasons(node), None)
        except Exception as error:
            # Checks assume a well-formed node. On such a node, an error is the check's own fault.
            if defect := defect_of(node):
                return f"the operator is malformed: {defect}"
            raise RewriteError(f"a check of the target failed on {node}: {error!r}") from error

    def _reasons(self, node: Node) -> Iterator[str]:
        yield from self._type_reasons(node)
        yield from self._rank_reasons(node)
        if self.max_version and (version := needed_version(node)) > self.max_version:
            yield f"it is version {version}, and the kernel is version {self.max_version}"
        for name, value in zip(node.op.operands, node.inputs, strict=False):
            if name in self.constant and value and not value.is_constant:
                yield f"the kernel needs a constant as its operand {name!r}"
        for name, allowed in self.options.items():
            if name in node.options and node.options[name] not in allowed:
                yield f"the kernel does not take {name} = {node.options[name]}"
        yield from filter(None, (check(node) for check in self.checks))

    def _type_reasons(self, node: Node) -> Iterator[str]:
        if self.types is not None and not any(rule.admits(node) for rule in self.types):
            yield f"the kernel does not take {_listed(node.data)} -> {_listed(node.outputs)}"
        for position in sorted(node.op.index_positions):
            value = node.inputs[position] if position < len(node.inputs) else None
            if value and self.index_types and value.dtype not in self.index_types:
                yield f"the kernel does not take {value.dtype} as {node.op.operands[position]!r}"

    def _rank_reasons(self, node: Node) -> Iterator[str]:
        data = node.data
        rank = max((value.rank or 0 for value in (*data, *node.outputs)), default=0)
        if self.max_rank is not None and rank > self.max_rank:
            yield f"it has rank {rank}, and the kernel stops at {self.max_rank}"
        if self.min_rank and data and data[0].rank is not None and data[0].rank < self.min_rank:
            yield f"it has rank {data[0].rank}, and the kernel starts at {self.min_rank}"
        limit = self.max_broadcast_rank
        broadcasts = node.op.elementwise and any(value.shape != data[0].shape for value in data)
        if limit is not None and broadcasts and rank > limit:
            yield f"it broadcasts at rank {rank}, and the kernel stops at {limit}"


def _listed(values: Sequence[Value]) -> str:
    names = [str(value.dtype) for value in values]
    return ", ".join(names if len(names) <= 4 and len(set(names)) > 1 else dict.fromkeys(names))
