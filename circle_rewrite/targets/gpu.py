"""Keeps a model that is right on LiteRT's GPU accelerator right there."""

from collections import defaultdict
from collections.abc import Iterator

from circle_rewrite.ir import Node, Value
from circle_rewrite.rewrite import Session, refuse
from circle_rewrite.rewrite.pricing import Change
from circle_rewrite.rewrite.resizing import at_stored_sizes
from circle_rewrite.targets.checks.gpu_faults import gpu_faults
from circle_rewrite.targets.checks.gpu_fusions import gpu_fusions, wrong_fusion
from circle_rewrite.targets.target import GPU_RUNTIME, Target


def guard_for_gpu(session: Session, target: Target | None) -> None:
    """Without a target, any app may turn the accelerator on, so no edit creates one of its faults.

    A model that came with a fault is not for the GPU, and may get more of that kind. The GPU's own
    target lowers them all, and only has to keep the MAXIMUM that `lower_for_shaders` put between.
    """
    model = session.model
    is_for_gpu = bool(target and target.runtime == GPU_RUNTIME)
    if model.format != "tflite" or (target and not (is_for_gpu or target.has_every_kernel)):
        return
    known: set[str | None] = {None}
    if not is_for_gpu:
        known.update(map(gpu_faults, model.nodes()), (fault for _, fault in gpu_fusions(model)))
        session.kernel_checks.append(lambda n: None if (f := gpu_faults(n)) in known else f)

    def check(change: Change) -> None:
        if not is_for_gpu or any(node.kind == "MAXIMUM" for node in change.removed):
            for node, fault in _faults_around(change):
                if fault not in known:
                    refuse(f"it would affect {node.kind}: {fault}")

    session.edit_checks.append(check)


def _faults_around(change: Change) -> Iterator[tuple[Node, str | None]]:
    """Of the nodes that get another operand, and of the tensors that get other readers."""
    removed, replacements = set(change.removed), change.replacements
    twins = {}
    for reader in dict.fromkeys(user for old in replacements for user in old.users):
        if reader not in removed and reader.op.pure:
            twin = twins[reader] = reader.copy(
                [v and replacements.get(v, v) for v in reader.inputs]
            )
            twin.outputs, twin.pinned = reader.outputs, reader.pinned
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
            if found := wrong_fusion(value, staying, any(v.is_output for v in names)):
                yield found
