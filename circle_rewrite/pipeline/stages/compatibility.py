"""Keeps a model running where it ran, and tells the user where a rewrite gave that up."""

from collections.abc import Collection, Iterator

from circle_rewrite.formats.runtime_version import Release, needed_release, release_name
from circle_rewrite.ir import Model, Node
from circle_rewrite.rewrite import Session, refuse
from circle_rewrite.rewrite.pricing import Change
from circle_rewrite.targets import Target, blockers
from circle_rewrite.targets.checks.vendor_kernels import vendor_kernels
from circle_rewrite.targets.firmware import firmware_check
from circle_rewrite.targets.gpu import GpuGuard
from circle_rewrite.targets.loading import kernels_of

_OLDEST_IN_USE: Release = (2, 7, 0)
_WORTH_A_NEWER_RUNTIME = 2
"""The operators that a rewrite has to save. Fusing one activation is no real gain."""


class Compatibility:
    """Adds its checks to a session. They hold the default passes that the user did not name."""

    def __init__(self, session: Session, target: Target | None, named: Collection[str]) -> None:
        self._session, self._named, model = session, named, session.model
        self._release = _newest_need(model)[0]
        self._ran_on: Target | None = None
        self._makers: dict[str, str] = {}
        session.kernel_checks.append(firmware_check(model, target))
        # Circle's runtimes and TFLite Micro ignore operator versions.
        self._uses_versions = model.format == "tflite" and (not target or target.uses_versions)
        self._gpu = GpuGuard(session, target, named)
        if not target or target.has_every_kernel:  # A release alone names no runtime.
            runtime = kernels_of("onert" if model.format == "circle" else "tflm")
            self._ran_on = runtime if _has_kernels(runtime, model) else None
        self._is_quantized = any(v.quantization for node in model.nodes() for v in node.outputs)
        self._lacked = {n.kind for n in model.nodes() if self._ran_on and self._lacks(n)}
        session.edit_checks.append(self._check)

    def _lacks(self, node: Node) -> str | None:
        return self._ran_on.unsupported_reason(node) if self._ran_on else None

    def _check(self, change: Change) -> None:
        old, new = change.removed, change.added
        owner, session = self._session.step[0], self._session
        is_held = owner.default and owner.name not in self._named
        before, after = (sum(node.kind != "RESHAPE" for node in nodes) for nodes in (old, new))
        is_gain = max(len(old) - len(new), before - after) >= _WORTH_A_NEWER_RUNTIME
        is_firm = self._is_quantized or session.model.format == "circle"
        lacked = {node.kind for node in old if self._lacks(node)}
        for node in new:
            reason = None if node.kind in lacked else self._lacks(node)
            if reason and is_held and (is_firm or not is_gain):
                if session.model.format == "circle":
                    session.note(
                        f"{owner.name} made no {node.kind} that onert cannot run; "
                        f"--enable {owner.name} lifts that limit"
                    )
                refuse(f"it would need {node.kind}: {reason}")
            is_newer = self._uses_versions and needed_release(node) > self._release
            if is_newer and is_held and not is_gain and needed_release(node) > _OLDEST_IN_USE:
                refuse(f"{node.kind} would need TFLite {release_name(needed_release(node))}")
            if reason or is_newer:
                self._makers[node.kind] = owner.name

    def notes(self) -> Iterator[str]:
        """After the run."""
        yield from self._gpu.notes()
        model = self._session.model
        release, kind = _newest_need(model)
        if self._uses_versions and release > self._release and kind in self._makers:
            yield (
                f"the result needs TFLite {release_name(release)} for {kind}, and the input needed "
                f"{release_name(self._release)}: for an older runtime, give --runtime VERSION or "
                f"--disable {self._makers[kind]}"
            )
        if model.format != "tflite":
            return
        lost = {n.kind for n in model.nodes() if n.kind in self._makers and self._lacks(n)}
        for kind in sorted(lost - self._lacked):
            yield (
                f"the result no longer runs on TFLite Micro, which lacks this {kind}: for that "
                f"runtime, give --target tflm or --disable {self._makers[kind]}"
            )


def _newest_need(model: Model) -> tuple[Release, str]:
    return max(((needed_release(node), node.kind) for node in model.nodes()), default=((), ""))


def _has_kernels(runtime: Target, model: Model) -> bool:
    """Whether the model may have run there. Forms that only some builds reject do not count."""
    if model.format == "circle":
        return not blockers(model, runtime)
    return all(runtime.unsupported_reason(n) in (None, vendor_kernels(n)) for n in model.nodes())
