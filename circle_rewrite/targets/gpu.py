"""Keeps a model that is right on LiteRT's GPU accelerator right there."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from circle_rewrite.ir import Model, Node, Value
from circle_rewrite.ops import SPLITS
from circle_rewrite.rewrite import Phase, Session, refuse
from circle_rewrite.rewrite.pricing import Change
from circle_rewrite.rewrite.resizing import at_stored_sizes
from circle_rewrite.targets.checks.gpu_faults import gpu_faults
from circle_rewrite.targets.checks.gpu_fusions import gpu_fusions, wrong_fusion
from circle_rewrite.targets.target import GPU_RUNTIME, Target


class GpuGuard:
    """Without a target, any app may turn the accelerator on, so no default pass creates its faults.

    A model that came with a fault is not for the GPU, and may get more of that kind. The GPU's own
    target lowers them all, and only has to keep the barriers and slices of `lower_for_shaders`.
    """

    def __init__(self, session: Session, target: Target | None, named: Collection[str]) -> None:
        self._session, self._named = session, named
        self._known: set[str | None] = {None}
        is_tflite = session.model.format == "tflite"
        self._runs_anywhere = is_tflite and (not target or target.has_every_kernel)
        if self._runs_anywhere:
            self._known.update(fault for _, fault in _faults_of(session.model))
            session.kernel_checks.append(self._new_fault)
            session.edit_checks.append(self._check)
        elif target and target.runtime == GPU_RUNTIME:
            session.edit_checks.append(self._keep_barriers)

    def _is_held(self) -> bool:
        """A user who names a pass wants it, and a model with a custom operator did not run."""
        owner = self._session.step[0]
        return owner.default and owner.name not in self._named and owner.phase is not Phase.RESOLVE

    def _new_fault(self, node: Node) -> str | None:
        fault = gpu_faults(node)
        return fault if fault not in self._known and self._is_held() else None

    def _check(self, change: Change) -> None:
        if self._is_held():
            self._refuse_faults(change)

    def _keep_barriers(self, change: Change) -> None:
        adds_split = any(node.kind in SPLITS for node in change.added)
        if adds_split or any(node.kind == "MAXIMUM" for node in change.removed):
            self._refuse_faults(change)

    def _refuse_faults(self, change: Change) -> None:
        for node, fault in _faults_around(change):
            if fault not in self._known:
                refuse(f"it would affect {node.kind}: {fault}")

    def notes(self) -> Iterator[str]:
        """After the run."""
        if self._runs_anywhere and self._session.rewrites:
            found = {fault: node.kind for node, fault in _faults_of(self._session.model) if node}
            for fault, kind in found.items():
                if fault not in self._known:
                    yield f"for the GPU, give --target gpu: the result has a {kind}, and {fault}"


def _faults_of(model: Model) -> Iterator[tuple[Node | None, str]]:
    yield from ((node, fault) for node in model.nodes() if (fault := gpu_faults(node)))
    yield from gpu_fusions(model)


def _faults_around(change: Change) -> Iterator[tuple[Node, str | None]]:
    """Of the nodes that get another operand, and of the tensors that get other readers."""
    removed, replacements = set(change.removed), change.replacements
    twins = {}
    for reader in dict.fromkeys(user for old in replacements for user in old.users):
        if reader not in removed and reader.op.pure:
            twin = twins[reader] = reader.copy(v and replacements.get(v, v) for v in reader.inputs)
            twin.outputs = reader.outputs
            with at_stored_sizes([reader, twin]):
                fault = None if gpu_faults(reader) else gpu_faults(twin)
            yield reader, fault
    roles: dict[Value, list[Value]] = defaultdict(list)
    for old, new in replacements.items():
        roles[new].append(old)
    new_readers: dict[Value, list[Node]] = defaultdict(list)
    for node in change.added:
        for value in node.operands:
            new_readers[value].append(node)
    read_before = (value for node in (*change.removed, *twins) for value in node.operands)
    for value in dict.fromkeys([*roles, *new_readers, *read_before]):
        if value not in replacements and value.producer not in removed:
            names = [value, *roles[value]]
            readers = [node for v in names for node in (*v.users, *new_readers.get(v, ()))]
            staying = dict.fromkeys(twins.get(n, n) for n in readers if n not in removed)
            if found := wrong_fusion(value, staying, any(v.is_output for v in names), replacements):
                yield found
