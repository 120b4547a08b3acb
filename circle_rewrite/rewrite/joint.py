"""Rewrites that replace the results of several nodes at once. A rule replaces those of one."""

from collections.abc import Callable

from circle_rewrite.ir import Buffer, Node, Origin, Value
from circle_rewrite.ops import NotInferable, ShapeError, stored_constant
from circle_rewrite.rewrite import safety
from circle_rewrite.rewrite.builder import SMALL_CONSTANT_BYTES, Builder
from circle_rewrite.rewrite.match import Match
from circle_rewrite.rewrite.refusal import Refusal, require
from circle_rewrite.rewrite.rewriter import Rewriter
from circle_rewrite.rewrite.rules import Quantized
from circle_rewrite.rewrite.trace import Sketch


class JointRewrite:
    """Collects new nodes and replacements. The graph gets all of them or none."""

    def __init__(self, rewriter: Rewriter) -> None:
        self._rewriter = rewriter
        self._builders: list[Builder] = []
        self._pairs: list[tuple[Value, Value]] = []

    def builder(
        self, node: Node, *others: Node, quantized: Quantized = Quantized.WEIGHTS
    ) -> Builder:
        """For what takes the place of these nodes. It is put in front of the first."""
        match = Match({}, (node, *others))
        safety.check_quantization(match, quantized)
        self._builders.append(Builder(node, match, self._rewriter.session.objection))
        return self._builders[-1]

    def replace(self, old: Value, new: Value) -> None:
        """`new` has to be the result of a new node."""
        safety.check_result(old, new)
        self._pairs.append((old, new))

    def attempt(self, root: Node, plan: Callable[["JointRewrite"], None]) -> bool:
        """Let `plan` fill in this rewrite, and apply it unless something is refused."""
        session = self._rewriter.session
        try:
            plan(self)
            old = list(dict.fromkeys(node for b in self._builders for node in b.match.nodes))
            new = [node for b in self._builders for node in b.nodes]
            safety.check_kernels(new, old, session.objection)
            _store_once(new)
            _check_growth(old, new)
        except (Refusal, ShapeError, NotInferable) as refusal:
            session.refused(root, str(refusal) or "a shape or an operand is not known")
            return False
        self._commit(root, old, new)
        return True

    def _commit(self, root: Node, old: list[Node], new: list[Node]) -> None:
        rewriter, name, before = self._rewriter, root.name, Sketch.of(old)
        for b in self._builders:
            rewriter.add(b.nodes, b.root, Origin(*(node.origin for node in b.match.nodes)))
        for value, successor in self._pairs:
            rewriter.graph.redefine(value, successor)
        rewriter.graph.remove_dead([*old, *new])
        after = [node for node in new if node.graph]
        rewriter.record(name, before, after, Origin(*(node.origin for node in old)))


def _store_once(new: list[Node]) -> None:
    """Let equal new constants share their bytes."""
    buffers: dict[bytes, Buffer] = {}
    for value in (value for node in new for value in node.operands):
        if (buffer := value.buffer) and not any(held.uses for held in buffer.holders):
            value.buffer = buffers.setdefault(bytes(buffer), buffer)


def _check_growth(old: list[Node], new: list[Node]) -> None:
    before, after = (
        {
            stored.buffer
            for node in nodes
            for stored in map(stored_constant, node.operands)
            if stored
        }
        for nodes in (old, new)
    )
    leaving = set(old)

    def is_freed(value: Value) -> bool:
        return not value.is_output and all(
            user in leaving or (user.kind == "DEQUANTIZE" and is_freed(user.output))
            for user, _ in value.uses
        )

    added = sum(buffer.size for buffer in after - before if buffer)
    freed = sum(b.size for b in before - after if b and all(map(is_freed, b.holders)))
    growth = added - freed - SMALL_CONSTANT_BYTES * max(0, len(old) - len(new))
    require(growth <= SMALL_CONSTANT_BYTES, f"the file would grow by {growth:,} bytes")
