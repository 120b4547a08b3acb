"""Converters give every node of a kind the highest version that one of them needs."""

from circle_rewrite.formats.runtime_version import unversioned_need
from circle_rewrite.ops.inference import defect_of
from circle_rewrite.rewrite import Pass, Rewriter

restate_versions = Pass(
    "restate_versions",
    "An operator that uses nothing that its version brought gets the version that it needs.",
    needs_target=True,
)


@restate_versions.graph_step
def state_needed_version(rewriter: Rewriter) -> None:
    """Only past versions whose cause is known, and only as far as the target needs it."""
    unsupported = rewriter.session.unsupported_reason
    for node in [node for node in rewriter.graph if node.version > 1 and unsupported(node)]:
        # A need that no version states may be why the converter chose this one.
        if defect_of(node) or unversioned_need(node)[0]:
            continue
        twin, needed = node.copy(node.inputs), node.op.version(node)
        twin.outputs = node.outputs
        explained = {version for version in node.op.known_versions if version > needed}
        while twin.version in explained and unsupported(twin):
            twin.version -= 1
        if not unsupported(twin):
            with rewriter.transaction(node) as edit:
                edit.update(node, version=twin.version)
