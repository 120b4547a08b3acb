"""Rewrites that replace the results of several nodes at once. A rule replaces those of one."""

from collections.abc import Callable

from circle_rewrite.ir import Buffer, Node, Origin, Value
from circle_rewrite.rewrite import safety
from circle_rewrite.rewrite.builder import Builder
from circle_rewrite.rewrite.match import Match
from circle_rewrite.rewrite.refusal import REFUSALS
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
            if not session.step[0].grows_file:
                roots = [value.producer for value, _ in self._pairs if value.producer]
                safety.check_growth(roots, new, [])
        except REFUSALS as refusal:
            session.refused(root, str(refusal))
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
